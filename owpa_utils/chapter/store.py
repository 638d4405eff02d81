"""Stored functions: each result is computed once, kept whole, and found again by its key."""

import inspect
import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import update_wrapper
from pathlib import Path
from typing import Any

lazy import cloudpickle

from owpa_utils.chapter.keys import Describer, digest
from owpa_utils.chapter.units import read_result, write_result
from owpa_utils.chapter.workers import run_all
from owpa_utils.errors import OwpaError
from owpa_utils.locations import DATA, user_folder

PUBLISHED = DATA / "units"
Job = Mapping[str, Any]  # a stored function's arguments, by name


class Stored:
    """A function whose results are kept. Calling it gives one, loaded or computed here."""

    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any]) -> None:
        update_wrapper(self, function)

    def __call__(self, *values: Any, **named: Any) -> Any:
        job, store = _bound(self.__wrapped__, *values, **named), current.get(None) or Store()
        return store.map(self, [job], here=True)[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return Stored, (self.__wrapped__,)


def stored(function: Callable[..., Any]) -> Stored:
    """Keep this function's results, under its code, its arguments and the variables that it reads.

    It returns a table, a dict of numbers (one row), or a dict of tables and arrays.
    """
    return Stored(function)


def _bound(function: Callable[..., Any], /, *values: Any, **named: Any) -> dict[str, Any]:
    try:
        bound = inspect.signature(function).bind(*values, **named)
    except TypeError as error:
        raise OwpaError(f"{function.__name__}: {error}") from error
    bound.apply_defaults()
    return bound.arguments


@dataclass(frozen=True)
class Results(Sequence[Any]):
    """Stored results, each read when it is asked for, so that memory need not hold them all."""

    paths: tuple[Path, ...]

    @property
    def key(self) -> list[str]:
        return [path.stem for path in self.paths]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: Any) -> Any:
        found = self.paths[index]
        return Results(found) if isinstance(index, slice) else read_result(found)

    def __iter__(self) -> Iterator[Any]:
        return map(read_result, self.paths)


@dataclass(frozen=True)
class Store:
    """The user's folder first, then the published units. Neither counts if older than `since`."""

    folder: Path = field(default_factory=lambda: user_folder() / "units")
    since: float | None = None  # seconds since the epoch
    scheduler: str | None = None  # address of a Dask scheduler; None uses this machine's cores
    used: dict[Path, None] = field(default_factory=dict, compare=False)

    def find(self, name: Path) -> Path | None:
        own, published = self.folder / name, PUBLISHED / name
        if own.is_file() and own.stat().st_mtime >= (self.since or 0):
            return own
        return published if self.since is None and published.is_file() else None

    def map(
        self, function: Any, jobs: Sequence[Job], here: bool = False, alone: bool = False
    ) -> Results:
        """The function's result for each job, computing those that are missing.

        `here` keeps to this process. So does `alone`, which also gives the work all its threads.
        """
        function = getattr(function, "__wrapped__", function)
        names, models = unit_names(function, jobs)
        missing = {name: job for name, job in zip(names, jobs, strict=True) if not self.find(name)}
        if missing:
            for model in dict.fromkeys(models):
                model.check()
            # Even here the work gets copies, so that no job can leave a mark on the next.
            bare, code = Store(self.folder, self.since), cloudpickle.dumps(function)
            tasks = [(bare, name, code, cloudpickle.dumps(job)) for name, job in missing.items()]
            if here:
                list(itertools.starmap(_compute, tasks))
            else:
                run_all(_compute, tasks, function.__name__, models, self.scheduler, alone)
            # A model's files can be replaced while the work runs.
            if unit_names(function, jobs)[0] != names:
                for name in missing:
                    (self.folder / name).unlink(missing_ok=True)
                raise OwpaError(
                    f"a file that {function.__name__} uses changed as it ran: run again"
                )
        paths = tuple(path for name in names if (path := self.find(name)))
        if len(paths) < len(jobs):
            raise OwpaError(f"the workers' results are not in {self.folder}: they must share it")
        self.used.update(dict.fromkeys(paths))
        return Results(paths)


current: ContextVar[Store] = ContextVar("store")


def unit_names(function: Callable[..., Any], jobs: Sequence[Job]) -> tuple[list[Path], list[Any]]:
    """The file of each job's unit, and the models that the work uses."""
    describe = Describer()
    code, names = digest(describe(function, function.__name__)), []
    height, seen = describe.height, dict[int, tuple[Any, str, int]]()
    for job in jobs:
        arguments, reached = {}, height
        for name, value in _bound(function, **job).items():
            if id(value) not in seen:  # jobs share most of their arguments
                describe.height = 0
                seen[id(value)] = value, digest(describe(value, name)), describe.height
            arguments[name], reached = seen[id(value)][1], max(reached, seen[id(value)][2])
        describe.height = reached
        key = digest([code, arguments, describe.versions()])
        names.append(Path(function.__name__.strip("<>"), f"{key}.zip"))
    return names, describe.models


def _compute(store: Store, name: Path, code: bytes, arguments: bytes) -> None:
    function, job, started = cloudpickle.loads(code), cloudpickle.loads(arguments), time.time()
    shown = {argument: repr(value)[:200] for argument, value in job.items() if _short(value)}
    with current.set(store):
        result = function(**job)
    write_result(
        store.folder / name, result, {"arguments": shown, "seconds": time.time() - started}
    )


def _short(value: Any) -> bool:
    """Worth showing in a unit's record, and free of any path on this machine."""
    return isinstance(value, int | float) or type(value).__name__ == "Kitchen"
