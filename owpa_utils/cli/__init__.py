"""The `owpa` command. Each subcommand imports what it needs, so that errors come at once."""

import argparse
import json
import sys
import time
from pathlib import Path
from typing import Any, NoReturn

from owpa_utils.errors import OwpaError
from owpa_utils.latent.hub import DEFAULT_ENCODER, DEFAULT_WRITER


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise OwpaError(f"{message} (see `{self.prog} --help`)")


def _parameters(args: argparse.Namespace) -> dict[str, Any]:
    flags = [
        (name, value)
        for name in ("seed", "fresh", "scheduler")
        if (value := vars(args).get(name)) not in (None, False)
    ]
    given: dict[str, Any] = {}
    for name, value in [*args.parameter, *flags]:
        if given.setdefault(name, value) != value:
            raise OwpaError(f"{name} is given twice, as {given[name]!r} and {value!r}")
    return given


def _run(args: argparse.Namespace) -> None:
    from owpa_utils.publishing.chapters import find_chapter
    from owpa_utils.publishing.running import run_chapter

    numbers = run_chapter(find_chapter(args.chapter), _parameters(args), args.out)
    print(json.dumps(numbers, indent=2))
    print(f"wrote the notebook, its page and these numbers to {args.out}", file=sys.stderr)


def _book(args: argparse.Namespace) -> None:
    from owpa_utils.chapter.parameters import checked, defaults
    from owpa_utils.publishing.book import build_book
    from owpa_utils.publishing.chapters import chapters

    known = {name: value for path in chapters().values() for name, value in defaults(path).items()}
    print(build_book(args.out, checked(_parameters(args), known), args.publish))


def _notebooks(args: argparse.Namespace) -> None:
    from owpa_utils.publishing.students import copy_notebooks

    print(*copy_notebooks(args.out, args.student), sep="\n")


def _train(args: argparse.Namespace) -> None:
    from owpa_utils.measurements.references import EncoderRef, KitchenRef
    from owpa_utils.measurements.training import BUDGETS, train
    from owpa_utils.sim.seeds import parse_seeds
    from owpa_utils.store.stages import Store

    if (args.kitchens is None) != (args.seed is None):
        raise OwpaError("to train on exported kitchens, give both --kitchens DIR and --seed")
    exports = (
        [KitchenRef(seed, args.kitchens) for seed in parse_seeds(args.seed)]
        if args.kitchens
        else []
    )
    args.out.mkdir(parents=True, exist_ok=True)
    if args.budget == "full":
        print(
            "with the default encoder: 1 to 3 hours on two cores, 10 GB of memory", file=sys.stderr
        )
    store = Store(since=time.time() if args.fresh else None, scheduler=args.scheduler)
    record = train(store, args.out, EncoderRef.parse(args.encoder), BUDGETS[args.budget], exports)
    print(json.dumps(record, indent=2))
    print(f"use them with: -p predictor {args.out} -p encoder {args.encoder}", file=sys.stderr)


def _bench(args: argparse.Namespace) -> None:
    from owpa_utils.bench.suite import run_benchmarks
    from owpa_utils.files import replacing
    from owpa_utils.sim.seeds import parse_seeds

    if args.json:
        args.json.parent.mkdir(parents=True, exist_ok=True)
    text = json.dumps(run_benchmarks(parse_seeds(args.seed), args.only, args.peers), indent=2)
    print(text)
    if args.json:
        with replacing(args.json) as scratch:
            scratch.write_text(text + "\n")


def _doctor(args: argparse.Namespace) -> None:
    from owpa_utils.cli.doctor import examine

    if problems := examine(args.encoder, args.predictor):
        raise OwpaError(f"{problems} of the checks above failed")


def _prefetch(args: argparse.Namespace) -> None:
    from owpa_utils.latent.hub import model_folder

    for name in [DEFAULT_ENCODER, *[DEFAULT_WRITER] * args.writer]:
        print(f"{name}: {model_folder(name)}")


def _export(args: argparse.Namespace) -> None:
    from owpa_utils.sim.seeds import parse_seeds

    seeds = parse_seeds(args.seed)
    from owpa_utils.sim.exporter import export
    from owpa_utils.sim.kitchens import load_kitchen

    reasons = export(args.python, seeds, args.out)
    for seed in seeds:
        try:
            if not reasons[seed]:
                load_kitchen(seed, str(args.out))  # written, but does it hold a task?
        except OwpaError as error:
            reasons[seed] = str(error)
        print(f"seed {seed}: {f'unusable: {reasons[seed]}' if reasons[seed] else 'written'}")
    if unusable := sum(reason is not None for reason in reasons.values()):
        raise OwpaError(
            f"{unusable} of {len(seeds)} seeds are unusable; the others are in {args.out}"
        )


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="owpa", description="Run and build the book on latent planning.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, action: Any, text: str, out: str | None = None) -> Any:
        added = commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        added.set_defaults(action=action)
        if out:
            added.add_argument(
                "--out", type=_path, default=Path(out), metavar="DIR", help=f"default: {out}"
            )
        return added

    run = command("run", _run, "execute one chapter: write its notebook, page and numbers", "runs")
    run.add_argument("chapter", help="its name, such as scene, or the path of an edited copy")
    run.add_argument("--seed", help="kitchens to evaluate: 4, 0,1,4 or 100-149")
    book = command("book", _book, "execute every chapter and build the site in DIR/html", "_build")
    book.add_argument("--publish", action="store_true", help="copy the units used into data/units")
    for each in (run, book):
        each.add_argument(
            "-p", "--parameter", nargs=2, action="append", default=[], metavar=("NAME", "VALUE")
        )

    train = command(
        "train", _train, "collect frames, and train the predictor and the probe", "weights"
    )
    train.add_argument("--budget", choices=("full", "small", "tiny"), default="full")
    train.add_argument("--kitchens", metavar="DIR", help="train on these exported kitchens")
    train.add_argument("--seed", help="which of the exported kitchens")
    for each in (run, book, train):
        each.add_argument("--fresh", action="store_true", help="recompute, whatever is stored")
        each.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")

    bench = command("bench", _bench, "time the stepper, a search round, the planner or chapters")
    bench.add_argument("--json", type=_path, metavar="FILE", help="also write the results here")
    bench.add_argument("--only", choices=("step", "round", "planner", "chapters"), action="append")
    bench.add_argument("--seed", default="200-211", help="kitchens to time on (default: 200-211)")
    bench.add_argument("--peers", type=_path, metavar="DIR", help="holds stable-worldmodel")

    doctor = command("doctor", _doctor, "check the renderer, device, models and writers")
    doctor.add_argument("--predictor", default="builtin", help="a folder of weights to test")
    for each in (train, doctor):
        each.add_argument("--encoder", default=DEFAULT_ENCODER, help=f"default: {DEFAULT_ENCODER}")

    notebooks = command("notebooks", _notebooks, "copy the notebooks, to edit them", "notebooks")
    notebooks.add_argument("--student", action="store_true", help="leave out the solutions")
    prefetch = command("prefetch", _prefetch, "download the encoder, to work offline afterwards")
    prefetch.add_argument("--writer", action="store_true", help="also the language model (3.4 GB)")
    export = command("export-robocasa", _export, "write kitchens from your RoboCasa", "kitchens")
    export.add_argument("--python", type=_path, required=True, metavar="PATH", help="has RoboCasa")
    export.add_argument("--seed", default="0-9", help="default: 0-9")
    return parser


def _path(text: str) -> Path:
    return Path(text).expanduser()


def main(argv: list[str] | None = None) -> int:
    try:
        args = _parser().parse_args(argv)
        args.action(args)
    except (OwpaError, OSError) as error:
        print(f"owpa: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("owpa: interrupted; run the same command to resume", file=sys.stderr)
        return 130
    return 0
