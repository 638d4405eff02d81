"""What each planner is told about a task, from the goal image to the simulator's state."""

from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from owpa_utils.declared.plans import CheckedPlan, check_plan
from owpa_utils.declared.schema import (
    KITCHEN,
    OBSTACLE,
    Declaration,
    Extent,
    Point,
    SceneFacts,
    no_contact,
    reach,
)
from owpa_utils.latent.device import device
from owpa_utils.latent.probe import Probe
from owpa_utils.latent.world import WorldModel
from owpa_utils.planning.costs import AddedUpCost, DeclaredCost
from owpa_utils.sim.cameras import Cameras
from owpa_utils.sim.kitchens import Kitchen, load_kitchen
from owpa_utils.sim.seeds import TRAINING
from owpa_utils.sim.workspace import HOME, REACH

_GRID = 23  # points along each side of the simulator's clearance table


def scene_facts(kitchen: Kitchen, with_box: bool = True, decimals: int = 4) -> SceneFacts:
    task, box = kitchen.task, kitchen.sim.obstacle
    start, goal, low, high = (
        Point.of(p, decimals) for p in (task.start, task.goal, box.low, box.high)
    )
    objects = {OBSTACLE: Extent(low=low, high=high)} if with_box else {}
    return SceneFacts(hand=start, places={"target": goal}, objects=objects)


def own_facts(kitchen: Kitchen) -> Declaration:
    """The task's definition: the hand at the goal, and no contact with the obstacle."""
    return reach(kitchen.task.goal, no_contact(OBSTACLE))


def with_house_rule(declaration: Declaration) -> Declaration:
    """No instruction needs to say that the robot must not hit the rest of the kitchen."""
    return declaration.model_copy(
        update={"guardrails": [*declaration.guardrails, no_contact(KITCHEN)]}
    )


def declared_cost(
    kitchen: Kitchen,
    probe: Probe,
    declaration: Declaration | None = None,
    kind: type[DeclaredCost] = DeclaredCost,
) -> DeclaredCost:
    """The declared goal and guardrails, with no box and no plan."""
    facts = with_house_rule(declaration or own_facts(kitchen))
    return kind(probe, facts, scene_facts(kitchen, with_box=False))


def unguarded_cost(kitchen: Kitchen, probe: Probe) -> DeclaredCost:
    return DeclaredCost(probe, reach(kitchen.task.goal), scene_facts(kitchen, with_box=False))


def ranking_cost(
    kitchen: Kitchen, probe: Probe, kind: type[DeclaredCost] = DeclaredCost
) -> DeclaredCost:
    """The paper's form of the cost: distance to the goal, with violators last."""
    return kind(probe, own_facts(kitchen), scene_facts(kitchen, with_box=False), smooth=False)


def planned_cost(
    kitchen: Kitchen, probe: Probe, declaration: Declaration | None = None
) -> tuple[DeclaredCost, CheckedPlan]:
    """Privileged: the same with the obstacle's true box, and the plan once it has been checked."""
    declaration, scene = declaration or own_facts(kitchen), scene_facts(kitchen)
    plan = check_plan(declaration, scene)
    return DeclaredCost(probe, with_house_rule(declaration), scene, plan.route), plan


def goal_images(kitchen: Kitchen, world: WorldModel, waypoints: bool = False) -> Tensor:
    """Features `[goal, camera, ...]` of the stored goal pose, after any of the route's corners."""
    poses = []
    for corner in kitchen.task.route[1:-1] if waypoints else []:
        kitchen.sim.place(corner)
        poses.append(kitchen.sim.joints)
    with Cameras(kitchen.sim, world.frame_size) as cameras:
        return world.encode(
            np.array([cameras(pose) for pose in (*poses, kitchen.task.goal_joints)])
        )


class TrueStateCost(AddedUpCost):
    """Privileged control: the same cost, with the simulator's hand and clearances."""

    def __init__(self, kitchen: Kitchen, probe: Probe) -> None:
        super().__init__(probe, with_house_rule(own_facts(kitchen)), scene_facts(kitchen, False))
        self._sim = kitchen.sim
        reachable, poses = _grid_poses()
        table = np.zeros((_GRID,) * 3 + (2,))  # a place that the hand cannot reach has no room
        table[reachable] = kitchen.sim.clearances(poses)
        self._table = torch.tensor(table.T[None], dtype=torch.float32, device=device())

    def observe(self, features: Tensor, command: np.ndarray | None) -> None:
        self.hand = self._sim.hand
        # Knowing where it is, it need not settle for half the tolerance.
        self.arrived = bool(np.linalg.norm(self.hand - self.engine.target) < 0.002)

    def clearances(self, points: Tensor) -> Tensor:
        places = ((points - points.new_tensor(HOME)) / REACH).reshape(1, 1, 1, -1, 3)
        return F.grid_sample(self._table, places, align_corners=True)[0, :, 0, 0].T.view(
            *points.shape[:-1], 2
        )


@cache
def _grid_poses() -> tuple[np.ndarray, np.ndarray]:
    sim, side = load_kitchen(TRAINING[0]).sim, np.linspace(-REACH, REACH, _GRID)
    reachable, poses = np.zeros((_GRID,) * 3, bool), []
    for index in np.ndindex(reachable.shape):
        offset = side[list(index)]
        if np.linalg.norm(offset) < REACH + 0.06 and sim.place(HOME + offset):
            reachable[index] = True
            poses.append(sim.joints)
    return reachable, np.array(poses)
