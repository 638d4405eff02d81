"""Chooses each side's settings for `planner_speedup`: `python -m owpa_utils.bench.tuning`."""

import json
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

from owpa_utils.bench.peers import FAN, FANS, SOLVERS, TUNING, Timed, import_solvers, planner_of
from owpa_utils.files import replacing
from owpa_utils.latent.models import load_models
from owpa_utils.latent.world import observe
from owpa_utils.locations import ROOT
from owpa_utils.planning.costs import look, score
from owpa_utils.planning.declared_cost import declared_cost
from owpa_utils.planning.problem import Problem
from owpa_utils.sim.kitchens import Kitchen, load_kitchen
from owpa_utils.sim.rollout import execute
from owpa_utils.sim.seeds import VALIDATION

SEEDS, CONTACTS = VALIDATION[:200], 4  # a setting passes with no more contacts than this
RETIMED = 30  # kitchens on which the settings that passed are timed side by side
Setting = tuple[str, dict[str, Any]]  # a side, and its planner's arguments

_FANS = (4, 8, 12, 16, 20, 24, 32, 48)
_SAMPLED = [{"samples": n, "spread": s} for n, s in ((3, 0.02), (6, 0.03), (6, 0.06))]
_DESCENDED = [{"samples": 1, "spread": s} for s in (0.005, 0.01, 0.02)]
# Each is of rising budgets.
LADDERS: list[list[Setting]] = [
    *([(FANS, {"first_arcs": n, "enough": e}) for e in (4.0, 3.0, 2.0, 1.5)] for n in (4, 6, 8)),
    [(FAN, {"first_arcs": n}) for n in _FANS],
    *(
        [(solver, {"first_arcs": n, **rest}) for n in _FANS]
        for solver in SOLVERS
        for rest in (_DESCENDED if solver == "Gradient" else _SAMPLED)
    ),
]


class Trials:
    """Executes each setting's first plan blind, and counts the contacts.

    Every side searches only at the first move, so whole episodes would add little but encoding.
    """

    def __init__(self) -> None:
        self.world, self.probe = load_models()
        self._seen: dict[int, Any] = {}

    def _problem(self, kitchen: Kitchen) -> Problem:
        if kitchen.seed not in self._seen:
            cost, context = declared_cost(kitchen, self.probe), observe(kitchen, self.world)
            look(self.world, context, cost)
            self._seen[kitchen.seed] = partial(score, self.world, context, cost), cost.routes()
        evaluate, routes = self._seen[kitchen.seed]
        return Problem(evaluate, kitchen.rng("planner"), kitchen.task.steps, routes=routes)

    def __call__(self, settings: list[Setting], seeds: Sequence[int]) -> list[dict[str, Any]]:
        """A row for each setting. One is dropped as soon as it can no longer pass."""
        planners = [Timed(planner_of(*setting)) for setting in settings]
        rows: list[dict[str, Any]] = [
            {"side": side, "settings": given, "kitchens": 0, "contacts": 0}
            for side, given in settings
        ]
        for seed in seeds:
            live = [(r, p) for r, p in zip(rows, planners, strict=True) if passing(r)]
            if not live:
                break
            kitchen = load_kitchen(seed)
            kitchen.reset()
            for row, planner in live:
                plan = planner(self._problem(kitchen))
                row["contacts"] += bool(execute(kitchen, plan).touched().any())
                row["kitchens"] += 1
                row["seconds"] = round(planner.seconds / row["kitchens"], 5)
        return rows


def passing(row: dict[str, Any]) -> bool:
    return row["contacts"] <= CONTACTS


def tune(ladders: list[list[Setting]], seeds: Sequence[int]) -> dict[str, Any]:
    """Climb each ladder until a setting passes, and choose each side's fastest that did.

    `chosen` holds the sides in order of speed.
    """
    attempt, trials = Trials(), []
    while ladders:
        rows = attempt([ladder[0] for ladder in ladders], seeds)
        print(*rows, sep="\n", file=sys.stderr, flush=True)
        trials += rows
        failed = (ladder for ladder, row in zip(ladders, rows, strict=True) if not passing(row))
        ladders = [ladder[1:] for ladder in failed if ladder[1:]]
    # The rungs were timed minutes apart, and the machine's speed drifts.
    passed = attempt([(t["side"], t["settings"]) for t in trials if passing(t)], seeds[:RETIMED])
    chosen: dict[str, Any] = {}
    for row in sorted(passed, key=lambda row: row["seconds"]):
        chosen.setdefault(row["side"], row["settings"])
    record = {"seeds": f"{seeds[0]}-{seeds[-1]}", "contacts_allowed": CONTACTS}
    return record | {"chosen": chosen, "trials": trials, "retimed": passed}


if __name__ == "__main__":
    import_solvers(ROOT / ".venv-peers")
    text = json.dumps(tune(LADDERS, SEEDS), indent=1)
    with replacing(TUNING) as scratch:
        scratch.write_text(text + "\n")
