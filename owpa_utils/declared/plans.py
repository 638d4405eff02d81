"""Checks a written plan against its guardrails, and repairs a bad one from the scene's boxes."""

import itertools
from dataclasses import dataclass

import numpy as np
lazy import torch
lazy from scipy.sparse.csgraph import dijkstra

from owpa_utils.declared.engine import Engine
from owpa_utils.declared.facts import KeepOut, NoContact, RefusedError
from owpa_utils.declared.geometry import Extent, SceneFacts, box_distance
from owpa_utils.declared.schema import Declaration
from owpa_utils.errors import having
from owpa_utils.sim.task import HAND, State
from owpa_utils.sim.workspace import HOME, REACH

SPACING = 0.002  # metres between the points at which a leg is tested
ROOM = 0.03  # a repaired route keeps this much beyond what the guardrails ask
LOWEST = 1.0  # z: a repaired route does not dive toward the counter


@dataclass(frozen=True)
class CheckedPlan:
    route: np.ndarray  # [N, 3], from the hand to the goal
    repaired: bool


def written_route(declaration: Declaration, scene: SceneFacts) -> np.ndarray:
    """The plan `[N, 3]` as it was written, from the hand."""
    having("the declaration", declaration, "plan")
    having("the scene", scene, "hand")
    return np.array([point.array for point in (scene.hand, *declaration.plan)])


def box_margin(route: np.ndarray, extent: Extent) -> float:
    """The paper's measure: least distance from the route, as a line, to an object's box."""
    points = _legs(route[:-1], route[1:])
    return float(box_distance(points, extent.low.array, extent.high.array).min())


def reaches_goal(declaration: Declaration, route: np.ndarray) -> bool:
    goal = declaration.goal
    return bool(np.linalg.norm(route[-1] - goal.hand_at.array) <= goal.tolerance.metres + 1e-9)


def obeys(declaration: Declaration, scene: SceneFacts, route: np.ndarray) -> bool:
    """The route ends at the goal, and the whole gripper keeps every guardrail along it."""
    engine = Engine(declaration.facts, scene)
    free = _free(engine, route[:-1], route[1:]).all()
    return bool(free and _in_reach(route[1:]).all() and reaches_goal(declaration, route))


def check_plan(declaration: Declaration, scene: SceneFacts) -> CheckedPlan:
    """The written plan if it obeys, else the shortest route round the boxes' corners."""
    route = written_route(declaration, scene)
    if obeys(declaration, scene, route):
        return CheckedPlan(route, repaired=False)
    engine = Engine(declaration.facts, scene)
    target = declaration.goal.hand_at.array
    ends = np.array([scene.hand.array, target])
    if not _in_reach(target):
        raise RefusedError(f"the goal {target.tolist()} is out of the arm's reach")
    for name, free in zip(("start", "goal"), _free(engine, ends, ends), strict=True):
        if not free:
            raise RefusedError(f"the {name} itself breaks a guardrail")

    corners = _corners(declaration, scene, ends)
    corners = corners[_in_reach(corners) & (corners[:, 2] >= LOWEST)]
    nodes = np.concatenate([ends, corners[_free(engine, corners, corners)]])
    a, b = np.triu_indices(len(nodes), 1)
    lengths = np.zeros((len(nodes), len(nodes)))
    # The small toll prefers fewer corners among routes of equal length.
    lengths[a, b] = (np.linalg.norm(nodes[a] - nodes[b], axis=1) + 1e-3) * _free(
        engine, nodes[a], nodes[b]
    )
    distance, previous = dijkstra(lengths, directed=False, indices=1, return_predecessors=True)
    if not np.isfinite(distance[0]):
        raise RefusedError("no route to the goal keeps every guardrail")
    path = [0]
    while path[-1] != 1:
        path.append(previous[path[-1]])
    return CheckedPlan(nodes[path], repaired=True)


def _corners(declaration: Declaration, scene: SceneFacts, ends: np.ndarray) -> np.ndarray:
    """Points just outside each forbidden box: its corners, and its edges level with either end."""
    points = [np.empty((0, 3))]
    for rule in declaration.guardrails:
        if isinstance(rule, NoContact):
            extent, room = scene.objects[rule.object], ROOM + rule.margin.metres
        elif isinstance(rule, KeepOut):
            extent, room = scene.regions[rule.region], ROOM
        else:
            continue
        low, high = extent.swept()
        sides = np.array([low - room, high + room]).T
        for axis in range(3):
            levels = [
                [*pair, *ends[:, axis]] if i == axis else pair for i, pair in enumerate(sides)
            ]
            points.append(np.array(list(itertools.product(*levels))))
    return np.unique(np.concatenate(points), axis=0)


def _legs(starts: np.ndarray, ends: np.ndarray) -> torch.Tensor:
    count = int(np.linalg.norm(ends - starts, axis=1).max(initial=0) / SPACING) + 2
    return torch.tensor(np.linspace(starts, ends, count, axis=1))


def _free(engine: Engine, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    return (engine.slack(State({HAND: _legs(starts, ends)})).amin(1) > 0).numpy()


def _in_reach(points: np.ndarray) -> np.ndarray:
    # A centimetre over, since a writer is given positions rounded to that.
    return np.linalg.norm(points - HOME, axis=-1) <= REACH + 0.01
