"""`owpa import-scene` and `owpa outside-scenes`."""

import argparse
import math
import sys
from collections.abc import Sequence
from pathlib import Path

from owpa_utils.errors import OwpaError
from owpa_utils.files import delivering
from owpa_utils.sim.seeds import parse_seeds
lazy from owpa_utils.sim.import_mjcf import Room
lazy from owpa_utils.sim.importing import Imported, import_scene
lazy from owpa_utils.sim.outside import frozen_set, rooms

FURTHEST = 1000.0  # m


def _numbers(option: str, words: Sequence[str]) -> list[float]:
    try:
        numbers = [float(word.replace("−", "-")) for word in words]
    except ValueError:
        numbers = [math.nan]
    if not all(abs(number) <= FURTHEST for number in numbers):
        raise OwpaError(
            f"{option} takes numbers such as -0.25, up to {FURTHEST:g}, with spaces between them: "
            f"not {' '.join(words)!r}"
        )
    return numbers


def _deliver(room: Room, seed: int, out: Path) -> Imported:
    with delivering(out) as draft:
        result = import_scene(room, seed, draft)
    if result.problem:
        raise OwpaError(f"{result.problem}. See {out / result.picture.name}")
    print(f"wrote {out / f'{seed}.zip'} and {out / result.picture.name}", flush=True)
    return result


def bring_scene(args: argparse.Namespace) -> None:
    seed, *others = parse_seeds(args.seed)
    if others:
        raise OwpaError("give one --seed: it names the archive")
    base = _numbers("--base", args.base)
    if abs(base[3]) > math.tau + 0.01:
        raise OwpaError(f"YAW is in radians: for {base[3]:g}°, give {math.radians(base[3]):.4f}")
    move = {body: _numbers("--move", by) for body, *by in args.move}
    if len(move) < len(args.move):
        raise OwpaError("--move names the same body twice")
    room = Room(args.file, args.obstacle, base, args.without, move, args.groups)
    result = _deliver(room, seed, args.out)
    print(f"places: {', '.join(['target', *result.places])}\nobjects: {', '.join(result.boxes)}")
    for note in result.notes:
        print(f"note: {note}", file=sys.stderr)


def outside_scenes(seeds: str | None, out: Path) -> None:
    listed = frozen_set()
    for seed, room in rooms(listed, None if seeds is None else parse_seeds(seeds)):
        _deliver(room, seed, out)
    print("These scenes are for testing only, and are made from:")
    for name, source in listed["sources"].items():
        print(f"  {name} {source['version']}: {source['credit']} ({source['licence']})")
