"""One run of a chapter: its checked parameters, its measurements, and the numbers it reports."""

import inspect
import itertools
import json
import math
import time
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from owpa_utils.chapter import kernel, show
from owpa_utils.chapter.parameters import RESULTS, in_kernel
from owpa_utils.chapter.store import Job, Results, Store, current
from owpa_utils.chapter.units import read_record, versions
from owpa_utils.errors import OwpaError
from owpa_utils.latent.models import Model, TrainedProbe, TrainedWorld, named_encoder, named_world
from owpa_utils.locations import DATA
from owpa_utils.sim.kitchens import BUILTIN, Kitchen
from owpa_utils.sim.seeds import group_of, parse_seeds
lazy from owpa_utils.declared.writers import named_writer
lazy from owpa_utils.training.pipeline import BUDGETS, fit_probe

_PAPER = json.loads((DATA / "paper.json").read_bytes())
paper: dict[str, Any] = _PAPER["values"]
VERDICTS = {None: "not tested", True: "holds on our stack", False: "does not hold"}


class Run:
    """Made from a notebook's `globals()`, after its parameters cell. Refuses bad values at once."""

    def __init__(
        self, namespace: dict[str, Any], least_kitchens: int = 1, task: str = "reach"
    ) -> None:
        self._task = task
        self.parameters = given = in_kernel(namespace["In"], namespace)

        def changed() -> bool:
            try:
                return in_kernel(namespace["In"], namespace) != given
            except OwpaError:
                return True

        kernel.Watch(given, changed)
        namespace.update(given)
        self.seeds = parse_seeds(given["seed"])
        if len(self.seeds) < least_kitchens:
            raise OwpaError(
                f"this chapter leaves one kitchen out, so it needs {least_kitchens} or more seeds, "
                "such as 0,1,4"
            )
        self._source = Kitchen(self.seeds[0], given.get("kitchens", BUILTIN)).source
        since = time.time() if given.get("fresh") else None
        self.store = Store(since=since, scheduler=given.get("scheduler") or None)
        current.set(self.store)
        self.numbers: dict[str, Any] = {}
        self._claims: dict[str, dict[str, str]] = {}
        self._groups = {str(kitchen.seed): self._group(kitchen) for kitchen in self.kitchens}
        show.begin()
        used = ", ".join(f"{name} = {value}" for name, value in given.items() if value != "")
        show.note(f"Run with {used}.")
        if seen := [seed for seed, group in self._groups.items() if group != "unseen"]:
            show.note(f"Kitchen {seen[0]} is for training or validation, and is not a fair test.")

    def _group(self, kitchen: Kitchen) -> str:
        if kitchen.source == BUILTIN:
            return group_of(kitchen.seed)
        own = "predictor" in self.parameters and isinstance(self._world, TrainedWorld)
        exports = TrainedProbe(self._world.folder).record["exports"] if own else []
        return "training" if kitchen.key[:2] in exports else "unseen"

    def kitchen(self, seed: int) -> Kitchen:
        """A kitchen from this run's source."""
        return Kitchen(int(seed), self._source, task=self._task)

    @property
    def kitchens(self) -> list[Kitchen]:
        """One for each seed: new ones each time, at their start."""
        return [self.kitchen(seed) for seed in self.seeds]

    @cached_property
    def _world(self) -> Model:
        return named_world(self.parameters["predictor"], self.parameters["encoder"])

    @cached_property
    def world(self) -> Model:
        """The world model. One of the user's own must first keep the contract."""
        if self._world.key and not isinstance(self._world, TrainedWorld):
            self._world.check()
        return self._world

    @property
    def encoder(self) -> Model:
        """What gives full features. A world model that is not ours brings its own."""
        ours = isinstance(self._world, TrainedWorld)
        return named_encoder(self.parameters["encoder"]) if ours else self.world

    @cached_property
    def probe(self) -> TrainedProbe:
        """The world model's probe. One that has none gets one, fitted to its own features."""
        if isinstance(self.world, TrainedWorld):
            return TrainedProbe(self.world.folder)
        return fit_probe(self.store, self.world, BUDGETS[self.parameters.get("budget", "small")])

    @cached_property
    def writer(self) -> Any:
        """The language model."""
        writer = named_writer(self.parameters["writer"])
        if writer.kind == "claude":
            writer.check()
        return writer

    def jobs(self, function: Any, **arguments: Any) -> list[Job]:
        """A job for each kitchen, and for each value of any argument given as a list or range."""
        if "kitchen" in inspect.signature(function).parameters:
            arguments = {"kitchen": self.kitchens} | arguments
        values = [v if isinstance(v, list | range) else [v] for v in arguments.values()]
        return [dict(zip(arguments, job, strict=True)) for job in itertools.product(*values)]

    def units(self, function: Any, **arguments: Any) -> Results:
        """Each job's result as the stored function returned it, computing any that are missing."""
        return self.store.map(function, self.jobs(function, **arguments))

    def one(self, function: Any, alone: bool = False, **arguments: Any) -> Any:
        """The one result for exactly these arguments. `alone` gives the work all the threads."""
        return self.store.map(function, [arguments], alone=alone)[0]

    def ask(self, function: Any, requests: Sequence[Any]) -> list[str]:
        """The writer's text for each request, from a stored `function(writer, requests)`."""
        chunks = itertools.batched(requests, self.writer.batch, strict=False)
        jobs = [{"writer": self.writer, "requests": chunk} for chunk in chunks]
        return [text for t in self.store.map(function, jobs, alone=True) for text in t["text"]]

    def each(self, function: Any, **arguments: Any) -> Any:
        """All the jobs' results as one: tables end to end, and arrays along their first axis.

        Tables gain a column for the seed, and one for each argument given as a list or range.
        """
        jobs = self.jobs(function, **arguments)
        if not jobs:
            raise OwpaError(f"{function.__name__} was given an empty list, so it has no work")
        swept = [n for n, v in arguments.items() if isinstance(v, list | range) and n != "kitchen"]
        labels = [
            ({"seed": job["kitchen"].seed} if "kitchen" in job else {}) | {n: job[n] for n in swept}
            for job in jobs
        ]
        return _joined(list(self.store.map(function, jobs)), labels)

    def report(self, **numbers: Any) -> None:
        """Keep numbers for the chapter's JSON, from which the other pages quote them."""
        for name, value in numbers.items():
            value = value.item() if isinstance(value, np.generic) else value
            unmeasured = isinstance(value, float) and not math.isfinite(value)
            self.numbers[name] = None if unmeasured else value

    def claim(self, key: str, holds: Any, ours: str, depends_on: str = "") -> None:
        """Show and keep the verdict on one of the paper's claims. `holds=None`: not tested."""
        verdict = VERDICTS[None if holds is None else bool(holds)]
        verdict = f"depends on {depends_on}" if depends_on else verdict
        self._claims[key] = {"verdict": verdict, "ours": ours}
        show.say(
            f"> **The paper:** {_PAPER['claims'][key]['text']}.\n>\n"
            f"> **Here:** {ours}. Verdict: **{verdict}**."
        )

    def finish(self) -> None:
        """Say what made the measurements, and leave the record for `owpa run` to collect."""
        made = {json.dumps(read_record(path)["machine"]): None for path in self.store.used}
        machines = [json.loads(text) for text in made]
        text = " | ".join(", ".join(f"{k} {v}" for k, v in each.items()) for each in machines)
        record = {
            "numbers": self.numbers,
            "claims": self._claims,
            "units": list(map(str, self.store.used)),
            "parameters": self.parameters,
            "versions": versions() | {"measured_with": machines},
            "seed_groups": self._groups,
        }
        kernel.put(show.small(f"Measured with: {text}."), metadata={RESULTS: record})


def _joined(parts: Sequence[Any], labels: Sequence[dict[str, Any]]) -> Any:
    if isinstance(parts[0], dict):
        return {name: _joined([part[name] for part in parts], labels) for name in parts[0]}
    if isinstance(parts[0], np.ndarray):
        return np.concatenate([np.atleast_1d(part) for part in parts])
    table, counts = pd.concat(parts, ignore_index=True), [len(part) for part in parts]
    keys = pd.DataFrame(labels, index=range(len(parts))).loc[np.arange(len(parts)).repeat(counts)]
    return pd.concat(
        [keys.drop(columns=table.columns, errors="ignore").reset_index(drop=True), table], axis=1
    )
