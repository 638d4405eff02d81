"""A chapter's plumbing: its checked parameters, its measurements, and the numbers it reports."""

import ast
import json
import math
import time
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from IPython.display import display

from owpa_utils.chapter import show
from owpa_utils.chapter.parameters import assignments, refuse_unknown, typed
from owpa_utils.errors import OwpaError
from owpa_utils.locations import DATA
from owpa_utils.measurements.references import (
    EncoderRef,
    FeaturesRef,
    KitchenRef,
    ProbeRef,
    RoboJepaRef,
    SeerRef,
    WeightsRef,
    WorldRef,
    world_ref,
)
from owpa_utils.measurements.writing import WriterRef
from owpa_utils.publishing.running import RESULTS
from owpa_utils.sim.kitchens import BUILTIN
from owpa_utils.sim.seeds import group_of, parse_seeds
from owpa_utils.store.stages import Arguments, Stage, Store
from owpa_utils.store.units import Unit, read_record

PARAMETERS_CELL = "seed ="  # how every chapter's parameters cell begins
_PAPER = json.loads((DATA / "paper.json").read_bytes())
paper: dict[str, Any] = _PAPER["values"]


class Run:
    """Made from a notebook's `globals()`, straight after its parameters cell.

    `needs` names what must be usable before any work starts: "world", "probe" or "encoder".
    """

    def __init__(
        self, namespace: dict[str, Any], needs: Sequence[str] = (), least_kitchens: int = 1
    ) -> None:
        self.parameters = _parameters(namespace)
        namespace.update(self.parameters)
        self.seeds = parse_seeds(self.parameters["seed"])
        if len(self.seeds) < least_kitchens:
            raise OwpaError(
                f"this chapter leaves one kitchen out, so it needs {least_kitchens} or more seeds, "
                "such as 0,1,4"
            )
        self.kitchens = [self.kitchen(seed) for seed in self.seeds]
        fresh, scheduler = self.parameters["fresh"], self.parameters["scheduler"]
        self.store = Store(since=time.time() if fresh else None, scheduler=scheduler or None)
        self.require(*needs)
        self.numbers: dict[str, Any] = {}
        self._claims: dict[str, dict[str, str]] = {}
        show.set_style()
        used = ", ".join(
            f"{name} = {value}" for name, value in self.parameters.items() if value != ""
        )
        show.note(f"Run with {used}.")
        if seen := [kitchen.seed for kitchen in self.kitchens if self._trained_on(kitchen)]:
            show.note(f"Kitchen {seen[0]} is for training or validation, and is not a fair test.")

    def _trained_on(self, kitchen: KitchenRef) -> bool:
        if kitchen.source == BUILTIN:
            return group_of(kitchen.seed) != "unseen"
        own = "predictor" in self.parameters and isinstance(self.world, WeightsRef)
        return own and kitchen.key in self.probe.record["exports"]

    def require(self, *needs: str) -> None:
        """Refuse now, before any work, whatever is missing or mismatched."""
        for reference in (*self.kitchens, *(getattr(self, name) for name in needs)):
            _ = reference.key
            # Models and the renderer are needed only if something has to be computed.
            if hasattr(reference, "check"):
                self.store.checks.append(reference.check)
        if "writer" in self.parameters and self.writer.kind == "claude" and "writer" in needs:
            self.writer.check()

    def kitchen(self, seed: int) -> KitchenRef:
        return KitchenRef(seed, self.parameters["kitchens"])

    @cached_property
    def world(self) -> WorldRef:
        return world_ref(self.parameters["predictor"], EncoderRef.parse(self.parameters["encoder"]))

    @property
    def encoder(self) -> SeerRef:
        """What gives full features. RoboJEPA brings an encoder of its own."""
        return self.world if isinstance(self.world, RoboJepaRef) else self.world.encoder

    @property
    def has_probe(self) -> bool:
        return isinstance(self.world, WeightsRef)

    @cached_property
    def features(self) -> FeaturesRef:
        if not isinstance(self.world, WeightsRef):
            raise OwpaError("this chapter needs the patch probe: use a predictor from `owpa train`")
        return FeaturesRef(self.world)

    @property
    def probe(self) -> ProbeRef:
        return ProbeRef(self.features.world.folder)

    @property
    def writer(self) -> WriterRef:
        return WriterRef.parse(self.parameters["writer"])

    def jobs(self, **arguments: Any) -> list[Arguments]:
        """A job for each kitchen, and for each value of any argument that is given as a list."""
        jobs: list[dict[str, Any]] = [{}]
        for name, value in {"kitchen": self.kitchens, **arguments}.items():
            values = value if isinstance(value, list) else [value]
            jobs = [job | {name: one} for job in jobs for one in values]
        return list(jobs)

    def units(self, stage: Stage, **arguments: Any) -> Iterator[Unit]:
        """The stage's stored units for `jobs(**arguments)`, computing any that are missing."""
        return self.store.units(stage, self.jobs(**arguments))

    def table(self, stage: Stage, name: str = "rows", **arguments: Any) -> pd.DataFrame:
        return self.store.table(stage, self.jobs(**arguments), name)

    def stacked(self, stage: Stage, **arguments: Any) -> Unit:
        """All the units as one: their tables, and their arrays along the first axis."""
        units = list(self.units(stage, **arguments))
        return {
            name: np.concatenate(parts)
            if isinstance(parts[0], np.ndarray)
            else pd.concat(parts, ignore_index=True)
            for name in units[0]
            for parts in [[unit[name] for unit in units]]
        }

    def unit(self, stage: Stage, **arguments: Any) -> Unit:
        """The one unit with exactly these arguments."""
        return next(self.store.units(stage, [arguments]))

    def report(self, **numbers: Any) -> None:
        """Keep numbers for the chapter's JSON, from which the other pages quote them."""
        for name, value in numbers.items():
            value = value.item() if isinstance(value, np.generic) else value
            self.numbers[name] = (
                None if isinstance(value, float) and not math.isfinite(value) else value
            )

    def claim(self, key: str, holds: Any, ours: str) -> None:
        """Show and keep the verdict on one of the paper's claims. `holds=None`: not tested."""
        verdict = (
            "not tested" if holds is None else "holds on our stack" if holds else "does not hold"
        )
        self._claims[key] = {"verdict": verdict, "ours": ours}
        show.say(
            f"> **The paper:** {_PAPER['claims'][key]['text']}.\n>\n"
            f"> **Here:** {ours}. Verdict: **{verdict}**."
        )

    def finish(self) -> None:
        """Say what made the measurements, and leave the numbers for `owpa run` to collect."""
        machines = {json.dumps(read_record(path)["machine"]) for path in self.store.used}
        made = " | ".join(
            ", ".join(f"{k} {v}" for k, v in json.loads(m).items()) for m in sorted(machines)
        )
        record = {
            "numbers": self.numbers,
            "claims": self._claims,
            "units": list(map(str, self.store.used)),
        }
        display(show.small(f"Measured with: {made}."), metadata={RESULTS: record})


def _parameters(namespace: dict[str, Any]) -> dict[str, Any]:
    """The parameters cell's names, with their present values. papermill only warns of a misspelt
    name, and then runs the default; so the cell that it injects is checked here.
    """
    cells = namespace["In"]
    start = max(index for index, cell in enumerate(cells) if cell.startswith(PARAMETERS_CELL))
    declared = assignments(cells[start])
    for cell in cells[start:]:
        if cell.startswith("# Parameters\n"):
            refuse_unknown(assignments(cell), declared)
    return {
        name: typed(name, namespace[name], _plain(default)) for name, default in declared.items()
    }


def _plain(default: ast.expr) -> Any:
    return default.value if isinstance(default, ast.Constant) else None
