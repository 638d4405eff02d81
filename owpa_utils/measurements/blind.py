"""The control that follows one fixed route in every kitchen, and the search for the best route."""

import itertools

import numpy as np
import pandas as pd

from owpa_utils.experiments.episode import reward, succeeded
from owpa_utils.measurements.references import KitchenRef
from owpa_utils.sim.kitchens import Kitchen
from owpa_utils.sim.seeds import VALIDATION
from owpa_utils.sim.task import follow
from owpa_utils.store.stages import stage
from owpa_utils.store.units import Unit


def blind_route(kitchen: Kitchen, depth: float | None, height: float, lift: float) -> np.ndarray:
    """Corners `[5, 3]` of a route that ignores the kitchen: rise by the share `lift` of the way to
    `height`, go to x = `depth` (None: stay) at that height, cross, and do the same in reverse.
    """
    route = kitchen.task.route[[0, 0, -1, -1, -1]].copy()
    route[[0, 3], 2] += lift * (height - route[[0, 3], 2])
    route[1:3, 2] = height
    if depth is not None:
        route[1:3, 0] = depth
    return route


@stage(1, ["sim"])
def blind_episode(kitchen: KitchenRef, depth: float | None, height: float, lift: float) -> Unit:
    """The control that looks at nothing. It is told its true start, which a planner must read."""
    room = kitchen.load()
    moves = follow(room.sim, blind_route(room, depth, height, lift))
    start, end = np.linalg.norm([room.task.start, room.sim.hand] - room.task.goal, axis=1)
    hits = {
        name: any(getattr(move, name) for move in moves) for name in ("hit_obstacle", "hit_kitchen")
    }
    row = {
        "seed": room.seed,
        "given": "blind_arc",
        "distance": end,
        "reward": reward(end, start),
        **hits,
    }
    return {"rows": pd.DataFrame([row | {"success": succeeded(end, any(hits.values()))}])}


@stage(1, [blind_episode])
def blind_sweep(kitchens: int = 80) -> Unit:
    """Success of each blind route on validation kitchens, from which the best is chosen."""
    routes = itertools.product(
        (None, 0.08, 0.2), (1.15, 1.2, 1.24, 1.28, 1.33, 1.38, 1.44), (0, 0.5, 1)
    )
    rows = [
        (*route, blind_episode.function(KitchenRef(seed), *route)["rows"].loc[0, "success"])
        for seed, route in itertools.product(VALIDATION[:kitchens], routes)
    ]
    table = pd.DataFrame(rows, columns=["depth", "height", "lift", "success"])
    return {"rows": table.groupby(["depth", "height", "lift"], dropna=False).mean().reset_index()}
