"""The `owpa` command. What a subcommand needs is imported lazily, so that errors come at once."""

import argparse
import json
import shlex
import signal
import sys
import time
from contextlib import nullcontext
from pathlib import Path
from typing import Any

lazy from tqdm import tqdm

from owpa_utils.cli.arguments import Parser
from owpa_utils.errors import OwpaError, whole
from owpa_utils.files import delivering
from owpa_utils.latent.hub import DEFAULT_ENCODER, DEFAULT_WRITER, model_folder
lazy from owpa_utils.bench.suite import run_benchmarks
lazy from owpa_utils.chapter.keys import record_layers
lazy from owpa_utils.chapter.store import Store
lazy from owpa_utils.cli.doctor import examine
lazy from owpa_utils.cli.scenes import bring_scene, outside_scenes
lazy from owpa_utils.latent.models import named_encoder
lazy from owpa_utils.publishing.book import build_book
lazy from owpa_utils.publishing.chapters import chapters, find_chapter
lazy from owpa_utils.publishing.running import run_chapter
lazy from owpa_utils.publishing.students import copy_notebooks
lazy from owpa_utils.sim.exporter import export
lazy from owpa_utils.sim.kitchens import Kitchen, load_kitchen
lazy from owpa_utils.sim.seeds import parse_seeds
lazy from owpa_utils.training.collect import episodes
lazy from owpa_utils.training.lerobot import write_dataset
lazy from owpa_utils.training.pipeline import BUDGETS, train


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
    results = run_chapter(find_chapter(args.chapter), _parameters(args), args.out)
    print(json.dumps(results, indent=2))
    print(f"wrote these, the notebook, its page, tables and figures to {args.out}", file=sys.stderr)


def _book(args: argparse.Namespace) -> None:
    if args.notebooks and not chapters(args.notebooks).keys() & chapters().keys():
        raise OwpaError(f"{args.notebooks} holds no copy of a chapter: see `owpa notebooks`")
    copies = args.notebooks or Path("notebooks")
    print(build_book(args.out, _parameters(args), args.publish, copies))


def _unchanged(args: argparse.Namespace) -> None:
    record_layers(unchanged=args.layers)


def _notebooks(args: argparse.Namespace) -> None:
    print(*copy_notebooks(args.out, args.student), sep="\n")


def _train(args: argparse.Namespace) -> None:
    if (args.kitchens is None) != (args.seed is None):
        raise OwpaError("to train on exported kitchens, give both --kitchens DIR and --seed")
    exports = [Kitchen(s, args.kitchens) for s in parse_seeds(args.seed)] if args.kitchens else []
    if args.budget == "full":
        print(
            "with the default encoder: 1 to 3 hours on two cores, 10 GB of memory", file=sys.stderr
        )
    store = Store(since=time.time() if args.fresh else None, scheduler=args.scheduler)
    with delivering(args.out) as draft:
        record = train(store, draft, named_encoder(args.encoder), BUDGETS[args.budget], exports)
    print(json.dumps(record, indent=2))
    options = ["-p", "predictor", str(args.out), "-p", "encoder", args.encoder]
    print(f"use them with: {shlex.join(options)}", file=sys.stderr)


def _collect(args: argparse.Namespace) -> None:
    seeds = parse_seeds(args.seed)
    repeats, moves = (
        whole("--repeats", args.repeats, 1, 10_000),
        whole("--moves", args.moves, 1, 1000),
    )
    if any(whole("--size", side, 32, 1024) % 2 for side in args.size):
        raise OwpaError("--size takes an even height and width, as video needs")
    kitchens = [Kitchen(seed, args.kitchens, task=args.task) for seed in reversed(seeds)]
    # Popped, so that each built kitchen is freed once it has been filmed.
    recorded = (
        episode
        for _ in tqdm(seeds, "kitchens")
        for episode in episodes(kitchens.pop(), repeats, moves, args.size)
    )
    with delivering(args.out) as draft:
        write_dataset(draft, recorded, fps=1, robot="panda")
    print(f"wrote a LeRobot data set to {args.out}", file=sys.stderr)


def _bench(args: argparse.Namespace) -> None:
    seeds = parse_seeds(args.seed)
    if args.json and args.json.is_dir():
        raise OwpaError(f"--json needs a file's name, and {args.json} is a folder")
    with delivering(args.json.parent) if args.json else nullcontext() as draft:
        text = json.dumps(run_benchmarks(seeds, args.only, args.peers), indent=2)
        print(text)
        if draft:
            (draft / args.json.name).write_text(text + "\n")


def _doctor(args: argparse.Namespace) -> None:
    if problems := examine(args.encoder, args.predictor):
        raise OwpaError(f"{problems} of the checks above failed")


def _prefetch(args: argparse.Namespace) -> None:
    for name in [DEFAULT_ENCODER, *[DEFAULT_WRITER] * args.writer]:
        print(f"{name}: {model_folder(name)}")


def _export(args: argparse.Namespace) -> None:
    seeds, unusable = parse_seeds(args.seed), 0
    for seed in seeds:  # one at a time, so that an interruption keeps those that are finished
        with delivering(args.out) as draft:
            reason = export(args.python, [seed], draft)[seed]
            try:
                if not reason:
                    load_kitchen(seed, str(draft))  # written, but does it hold a task?
            except OwpaError as error:
                reason = str(error).replace(str(draft), str(args.out))
            if reason:
                unusable += 1
                for path in draft.iterdir():
                    path.unlink()
        print(f"seed {seed}: {f'unusable: {reason}' if reason else 'written'}", flush=True)
    if unusable:
        raise OwpaError(
            f"{unusable} of {len(seeds)} seeds are unusable; the others are in {args.out}"
        )


def _import_scene(args: argparse.Namespace) -> None:
    bring_scene(args)


def _outside_scenes(args: argparse.Namespace) -> None:
    outside_scenes(args.seed, args.out)


def _parser() -> argparse.ArgumentParser:
    parser = Parser(prog="owpa", description="Run and build the book on latent planning.")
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
    run.add_argument("chapter", help="its name or number, or the path of an edited copy")
    run.add_argument("--seed", help="kitchens to evaluate: 4, 0,1,4 or 100-149")
    book = command("book", _book, "execute every chapter and build the site in DIR/html", "_build")
    book.add_argument("--publish", action="store_true", help="copy the units used into data/units")
    book.add_argument(
        "--notebooks", type=_path, metavar="DIR", help="your edited copies (default: notebooks)"
    )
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

    collect = command("collect", _collect, "write rollouts as a LeRobot v3.0 data set", "dataset")
    collect.add_argument("--seed", default="10000-10049", help="default: 10000-10049")
    collect.add_argument("--task", default="reach", help="default: reach")
    collect.add_argument("--kitchens", default="builtin", metavar="DIR", help="exported kitchens")
    collect.add_argument("--repeats", type=int, default=1, help="sets of rollouts in each kitchen")
    collect.add_argument("--moves", type=int, default=6, help="in each rollout (default: 6)")
    collect.add_argument(
        "--size",
        type=int,
        nargs=2,
        default=(168, 224),
        metavar=("HEIGHT", "WIDTH"),
        help="of frames",
    )

    bench = command("bench", _bench, "time the stepper, a search round, the planner or chapters")
    bench.add_argument("--json", type=_path, metavar="FILE", help="also write the results here")
    bench.add_argument("--only", choices=("step", "round", "planner", "chapters"), action="append")
    bench.add_argument("--seed", default="200-249", help="kitchens to time on (default: 200-249)")
    bench.add_argument("--peers", type=_path, metavar="DIR", help="where `make peers` installed")

    doctor = command("doctor", _doctor, "check the renderer, device, models and writers")
    doctor.add_argument(
        "--predictor", default="builtin", help="a folder of weights, or module:factory"
    )
    for each in (train, doctor):
        each.add_argument("--encoder", default=DEFAULT_ENCODER, help=f"default: {DEFAULT_ENCODER}")

    notebooks = command("notebooks", _notebooks, "copy the notebooks, to edit them", "notebooks")
    notebooks.add_argument("--student", action="store_true", help="leave out the solutions")
    prefetch = command("prefetch", _prefetch, "download the encoder, to work offline afterwards")
    prefetch.add_argument("--writer", action="store_true", help="also the language model (3.4 GB)")
    export = command("export-robocasa", _export, "write kitchens from your RoboCasa", "kitchens")
    export.add_argument("--python", type=_path, required=True, metavar="PATH", help="has RoboCasa")
    export.add_argument("--seed", default="0-9", help="default: 0-9")
    scene = command("import-scene", _import_scene, "stand our arm in your MJCF scene", "kitchens")
    scene.add_argument("file", type=_path, metavar="FILE.xml")
    scene.add_argument("--obstacle", required=True, metavar="BODY", help="what the hand goes round")
    scene.add_argument(
        "--base",
        nargs=4,
        required=True,
        metavar=("X", "Y", "Z", "YAW"),
        help="the foot of the arm's pedestal in the scene's frame, in metres and radians",
    )
    scene.add_argument("--seed", default="0", help="names the archive and draws its task")
    scene.add_argument(
        "--without", nargs="+", action="extend", default=[], metavar="BODY", help="leave these out"
    )
    scene.add_argument(
        "--move",
        nargs=4,
        action="append",
        default=[],
        metavar=("BODY", "DX", "DY", "DZ"),
        help="shift a body, in the scene's frame",
    )
    scene.add_argument(
        "--groups",
        type=int,
        nargs="+",
        choices=range(6),
        default=(0, 1, 2),
        help="the geom groups to draw (default: 0 1 2)",
    )
    outside = command(
        "outside-scenes", _outside_scenes, "fetch and import the outside test set", "outside"
    )
    outside.add_argument("--seed", help="default: all of them")
    unchanged = command(
        "unchanged", _unchanged, "say that edits to these layers change no stored result"
    )
    unchanged.add_argument("layers", nargs="+", metavar="LAYER")
    return parser


def _path(text: str) -> Path:
    return Path(text).expanduser()


def main(argv: list[str] | None = None) -> int:
    # Exiting by an exception ends the kernels and removes the drafts. `nohup` is left in force.
    signals = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) == signal.SIG_DFL]
    for number in signals:
        signal.signal(number, lambda number, _frame: sys.exit(128 + number))
    try:
        sys.path.append(str(Path.cwd()))  # for `module:factory`; last, so that it hides no library
        args = _parser().parse_args(argv)
        args.action(args)
    except (OwpaError, OSError) as error:
        print(f"owpa: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("owpa: interrupted; run the same command to resume", file=sys.stderr)
        return 130
    finally:
        for number in signals:
            signal.signal(number, signal.SIG_DFL)
    return 0
