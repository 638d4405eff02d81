"""A task in which an object moves, with a world model and probe for it. None is in the package."""

from dataclasses import dataclass

import mujoco
import numpy as np
import torch

from owpa_utils.sim.panda import panda_spec
from owpa_utils.sim.scene import CAMERA_NAMES, Box, Scene
from owpa_utils.sim.seeds import stream
from owpa_utils.sim.stepper import Simulator
from owpa_utils.sim.task import HAND, OBSTACLE, ActionSpace, State

PUCK, TOP = "puck", 1.0
GAP = 0.095  # metres from the hand to the middle of a puck that it is pushing


@dataclass
class Push:
    start_joints: np.ndarray
    goal_joints: np.ndarray

    instruction = "push the puck to the left"
    cameras = frozendict(side=CAMERA_NAMES["side"])
    actions, steps = ActionSpace(2, 0.05), 8

    def facts(self):
        place = dict(zip("xyz", self.goal_joints[7:10].tolist(), strict=True))
        return [
            {"kind": "at", "thing": PUCK, "place": place, "tolerance": {"value": 4, "unit": "cm"}},
            {"kind": "no_contact", "object": OBSTACLE, "margin": {"value": 0, "unit": "m"}},
        ]

    def places(self):
        return {}

    def boxes(self, sim):
        return {}

    def state(self, sim):
        puck = sim.data.body(PUCK)
        heading = np.arctan2(puck.xmat[3], puck.xmat[0])
        positions = {HAND: sim.hand, PUCK: puck.xpos.copy()}
        return State(positions, {OBSTACLE: sim.clearance()}, {PUCK: heading})

    def touched(self, move):
        return {OBSTACLE: move.hit_obstacle}

    def explore(self, sim, rng):
        sim.set_joints(self.start_joints)
        yield lambda step: np.array([0, 0.04]) + rng.normal(0, 0.003, 2)


def build(seed, archive, change):
    spec, box = panda_spec(), {"type": mujoco.mjtGeom.mjGEOM_BOX, "group": 1}
    spec.worldbody.add_geom(pos=[0.6, 0, TOP - 0.05], size=[0.35, 0.8, 0.05], **box)
    centre = np.array([0.8, 0.6, TOP + 0.1])
    spec.worldbody.add_body(name="obstacle", pos=centre).add_geom(size=[0.1] * 3, **box)
    puck = spec.worldbody.add_body(name=PUCK, pos=[0.4, 0, TOP + 0.02])
    puck.add_freejoint()
    puck.add_geom(size=[0.08, 0.03, 0.02], rgba=[1, 0, 1, 1], friction=[0.3, 0, 0], **box)
    sim = Simulator(Scene(spec, Box(centre - 0.1, centre + 0.1)))
    assert sim.place([0.4, -0.14, TOP + 0.03])
    goal = sim.joints
    goal[8] += stream(seed, "task").uniform(0.07, 0.1)
    return sim, Push(sim.joints, goal)


@dataclass
class PuckWorld:
    """Its features are the true hand and puck: it tests the interfaces, and no perception."""

    kitchen: object

    frame_size, reads_robot_state = (12, 16), False

    def encode(self, frames):
        truth = np.concatenate(list(self.kitchen.state().positions.values()))
        return torch.tensor(truth).float().expand(*frames.shape[:-3], 1, 1, 6)

    def imagine(self, context, actions, wanted):
        hand, puck = context.features[-1].view(2, 3)
        hands = hand + torch.nn.functional.pad(actions, (0, 1)).cumsum(1)
        aligned = (-(((hands[..., 0] - puck[0]) / 0.05) ** 2)).exp()
        pushed = (aligned * (hands[..., 1] + GAP - puck[1]).relu()).cummax(1).values
        pucks = puck + pushed[..., None] * torch.tensor([0, 1, 0])
        yield wanted.select(torch.cat([hands, pucks], -1)[:, :, None, None, None])


class PuckProbe:
    things, clearances, cameras, margin = (HAND, PUCK), (OBSTACLE,), 1, 0.0

    def read(self, features):
        return State(dict(zip(self.things, features[..., 0, 0, 0, :].split(3, -1), strict=True)))

    def survey(self, features, earlier):
        return lambda state: {OBSTACLE: torch.full_like(state.hand[..., 0], 0.2)}
