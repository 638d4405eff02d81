"""Stages: functions whose results are stored under everything that decides them."""

import hashlib
import inspect
import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, is_dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

from owpa_utils.errors import OwpaError
from owpa_utils.locations import DATA, user_folder
from owpa_utils.store.parallel import local_workers, run_all
from owpa_utils.store.units import Unit, read_unit, write_unit

PUBLISHED = DATA / "units"
# Raise a part's version when a change alters what it computes. Stages name the parts they use.
PARTS = {"sim": 1, "render": 1, "encode": 1, "predict": 2, "probe": 2, "declare": 1, "plan": 2}
Arguments = Mapping[str, Any]


@dataclass(frozen=True)
class Store:
    """The user's folder first, then the published units. Neither counts if older than `since`."""

    folder: Path = field(default_factory=lambda: user_folder() / "units")
    since: float | None = None  # seconds since the epoch
    scheduler: str | None = None  # address of a Dask scheduler; None uses this machine's cores
    checks: list[Callable[[], None]] = field(default_factory=list)  # run before the first work
    used: dict[Path, None] = field(default_factory=dict, compare=False)

    def find(self, stage: Stage, arguments: Arguments) -> Path | None:
        own, published = (root / stage.file(arguments) for root in (self.folder, PUBLISHED))
        if own.is_file() and own.stat().st_mtime >= (self.since or 0):
            return own
        return published if self.since is None and published.is_file() else None

    def ensure(self, stage: Stage, jobs: Sequence[Arguments]) -> list[Path]:
        """The file of each job, computing those that are missing."""
        missing = [job for job in jobs if self.find(stage, job) is None]
        if missing:
            while self.checks:
                self.checks.pop()()
            for value in missing[0].values():
                getattr(value, "check", lambda: None)()
            bare = Store(self.folder, self.since)
            size = stage.batch or 1
            tasks = [(bare, stage, missing[at : at + size]) for at in range(0, len(missing), size)]
            run_all(_compute, tasks, stage.name, self.scheduler, stage.workers(missing[0]))
        paths = [path for job in jobs if (path := self.find(stage, job))]
        if len(paths) < len(jobs):
            raise OwpaError(f"the workers' results are not in {self.folder}: they must share it")
        self.used.update(dict.fromkeys(paths))
        return paths

    def units(self, stage: Stage, jobs: Sequence[Arguments]) -> Iterator[Unit]:
        """Read one at a time, so that memory does not grow with the number of jobs."""
        return map(read_unit, self.ensure(stage, jobs))

    def table(self, stage: Stage, jobs: Sequence[Arguments], name: str = "rows") -> pd.DataFrame:
        return pd.concat([unit[name] for unit in self.units(stage, jobs)], ignore_index=True)


_store: ContextVar[Store] = ContextVar("store")


@dataclass(frozen=True)
class Stage:
    function: Callable[..., Any]
    versions: dict[str, int]
    parallel: bool
    batch: int | None

    @property
    def name(self) -> str:
        return self.function.__name__

    def workers(self, arguments: Arguments) -> int | None:
        """How many of its units to compute at once here. Each worker loads its own models."""
        most = max((getattr(value, "worker_bytes", 0) for value in arguments.values()), default=0)
        return local_workers("encode" in self.versions, most) if self.parallel else None

    def key(self, arguments: Arguments) -> dict[str, Any]:
        bound = inspect.signature(self.function).bind(**arguments)
        bound.apply_defaults()
        return json.loads(
            json.dumps({**bound.arguments, "versions": self.versions}, default=_plain)
        )

    def file(self, arguments: Arguments) -> Path:
        text = json.dumps(self.key(arguments), sort_keys=True)
        return Path(self.name) / f"{hashlib.sha256(text.encode()).hexdigest()[:20]}.zip"

    def __call__(self, **arguments: Any) -> Unit:
        """One unit, loaded or computed here. This is how a stage uses another."""
        store = _store.get(Store())
        return read_unit(store.find(self, arguments) or _compute(store, self, [arguments])[0])

    def __reduce__(self) -> tuple[Any, ...]:
        return _lookup, (self.function.__module__, self.name)


def stage(
    version: int, uses: Sequence[str | Stage], parallel: bool = True, batch: int | None = None
) -> Callable[[Callable[..., Any]], Stage]:
    """Declare a stage. Its arguments are plain values, or references that have a `key`.

    With `batch`, the function takes a list of up to that many of each, and yields their units.
    """

    def declare(function: Callable[..., Any]) -> Stage:
        versions = {function.__name__: version}
        for part in uses:
            versions |= part.versions if isinstance(part, Stage) else {part: PARTS[part]}
        return Stage(function, versions, parallel, batch)

    return declare


def _compute(store: Store, stage: Stage, jobs: Sequence[Arguments]) -> list[Path]:
    paths, start = [store.folder / stage.file(job) for job in jobs], time.perf_counter()
    with _current(store):
        if stage.batch:
            units = stage.function(**{name: [job[name] for job in jobs] for name in jobs[0]})
        else:
            units = [stage.function(**jobs[0])]
        for path, job, unit in zip(paths, jobs, units, strict=True):
            write_unit(path, unit, {"key": stage.key(job), "seconds": time.perf_counter() - start})
    return paths


@contextmanager
def _current(store: Store) -> Iterator[None]:
    token = _store.set(store)
    try:
        yield
    finally:
        _store.reset(token)


def _lookup(module: str, name: str) -> Stage:
    return getattr(import_module(module), name)


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, BaseModel):
        return value.model_dump()
    if hasattr(value, "key"):
        return value.key
    if is_dataclass(value) and type(value).__module__.startswith("owpa_utils."):
        return {"class": type(value).__name__, **vars(value)}
    # A user's function has no version, so nothing could tell when its results go stale.
    raise OwpaError(f"cannot store work that depends on {value!r}: call the experiment directly")
