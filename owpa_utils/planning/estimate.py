"""What the robot believes: the state now, and along any candidate, as a probe reads them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
lazy import torch
lazy import torch.nn.functional as F
lazy from torch import Tensor

from owpa_utils.errors import OwpaError, having
from owpa_utils.latent.world import Probe, tensor
from owpa_utils.sim.task import HAND, State
from owpa_utils.sim.workspace import HOME
lazy from owpa_utils.latent.predictor import aim

POINTS = 8  # the state is read this many times along each move
SIGHTINGS = 6  # at most this many readings of the hand are averaged
SURPRISE = 0.03  # metres: a hand seen further than this from where it was sent was held back


def _sent(hands: Tensor, actions: Tensor) -> Tensor:
    return aim(hands, F.pad(actions, (0, 3 - actions.shape[-1])), hands.new_tensor(HOME))


@dataclass(frozen=True)
class Estimate:
    """Never changed: each new frame gives a new one."""

    probe: Probe
    state: State | None = None
    survey: Any = None  # from a state to its clearances
    bias: State | None = None  # what to add to a reading of imagined features
    sightings: int = 0

    def __post_init__(self) -> None:
        having("the probe", self.probe, "read", "survey", "things", "clearances")

    @property
    def now(self) -> State:
        """The present state, of tensors without a leading axis."""
        if self.state is None:
            raise OwpaError("the cost has seen no frame: call look(world, context, cost) first")
        return self.state

    def seeing(self, features: Tensor, command: np.ndarray | None) -> Estimate:
        """After a real frame `[camera, ...]`, to which `command` led if it was followed."""
        with torch.no_grad():
            state, survey = self.probe.read(features), self.probe.survey(features, self.survey)
        sightings = 1
        if command is not None and self.state:
            # The command carries earlier readings forward, and their errors partly cancel.
            expected = _sent(self.now.hand, tensor(command))
            if (expected - state.hand).norm() < SURPRISE:
                sightings = min(self.sightings + 1, SIGHTINGS)
            hand = torch.lerp(expected, state.hand, 1 / sightings)
            state = replace(state, positions={**state.positions, HAND: hand})
        return replace(self, state=state, survey=survey, sightings=sightings, bias=None)

    def anchored(self, still: Tensor) -> Estimate:
        """Imagined frames share the predictor's error about where things began. Real frames are
        read better, so only the imagined change is used.
        """
        return replace(self, bias=self.now.map(torch.sub, self.probe.read(still[0, 0])))

    def steps(self, imagined: Tensor, actions: Tensor) -> State:
        """The state `[N, step]` after each step that was imagined.

        Given no features, it assumes that the hand follows its commands and nothing else moves.
        """
        if imagined.numel():
            read = self.probe.read(imagined)
            return read.map(torch.add, self.bias) if self.bias else read
        hands = [self.now.hand]
        for action in actions.unbind(1):
            hands.append(_sent(hands[-1], action))
        still = self.now.map(lambda value: value.expand(*actions.shape[:2], *value.shape))
        return replace(still, positions={**still.positions, HAND: torch.stack(hands[1:], 1)})

    def path(self, imagined: Tensor, actions: Tensor) -> State:
        """The state `[N, POINTS × step + 1]` along each move and at the end, with clearances.

        The hand goes from where it is imagined to begin to where it is *sent*. A blocked hand
        stops at clearance zero, which a probe cannot tell from a near miss. The rest of the
        commanded move lies inside the obstacle, which it can.
        """
        ends = self.steps(imagined, actions)
        starts = ends.map(
            lambda end, now: torch.cat([now.expand_as(end[:, :1]), end[:, :-1]], 1), self.now
        )
        sent = replace(ends, positions={**ends.positions, HAND: _sent(starts.hand, actions)})

        def along(start: Tensor, target: Tensor, end: Tensor) -> Tensor:
            shares = torch.linspace(1 / POINTS, 1, POINTS).to(start).view(-1, *[1] * (end.ndim - 2))
            points = torch.lerp(start[:, :, None], target[:, :, None], shares)
            return torch.cat([points.flatten(1, 2), end[:, -1:]], 1)

        path = starts.map(along, sent, ends)
        return replace(path, clearances=self.survey(path))
