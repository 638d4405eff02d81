"""Costs on imagined features: the distance to a goal image, and a declared goal read by a probe."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from owpa_utils.declared.engine import Engine, Outcome
from owpa_utils.declared.schema import KITCHEN, OBSTACLE, Declaration, SceneFacts
from owpa_utils.latent.device import device, mixed_precision
from owpa_utils.latent.predictor import aim, norm
from owpa_utils.latent.probe import Probe, fuse
from owpa_utils.latent.world import Context, Wanted, WorldModel
from owpa_utils.sim.workspace import HOME, target_of

READABLE = (OBSTACLE, KITCHEN)  # the probe's two clearances, in its order
POINTS = 8  # clearance is read this many times along each move
# Chosen on validation kitchens. Risk rises softly over RISK_WIDTH as slack falls below RISK_FROM.
RISK_FROM, RISK_WIDTH = 0.02, 0.012
GOAL_WEIGHT, RISK_WEIGHT, LENGTH_WEIGHT = 15.0, 8.0, 0.5
# Metres from the goal. Imagined hands are a centimetre or two off, so a planner that steers by
# them this near circles the goal. Here it adds up the commands instead.
LAST_STRETCH = 0.06


class Cost:
    """Subclass this and define `__call__`; the rest is optional."""

    wanted: Wanted | None = Wanted()  # None: it needs no predictor
    arrived = False  # set when no further move is needed

    def __call__(self, imagined: Tensor, actions: Tensor) -> Tensor:
        """Features `[N, step, camera, ...]` and their actions `[N, step, 3]` to costs `[N]`."""
        raise NotImplementedError

    def observe(self, features: Tensor, command: np.ndarray | None) -> None:
        """See a new frame. `command` led to it; None if there was none, or it was not followed."""

    def anchor(self, still: Tensor) -> None:
        """See what the model imagines for no move at all, which shows its bias at this frame."""

    def routes(self) -> list[np.ndarray]:
        """Paths `[K, 3]` worth trying, as offsets from the hand. The first ends at the goal."""
        return []


def look(
    world: WorldModel, context: Context, cost: Cost, command: np.ndarray | None = None
) -> None:
    """Show the cost the newest frame, before any candidate from it is scored."""
    cost.observe(context.features[-1], command)
    if cost.wanted is not None:
        with torch.no_grad():
            cost.anchor(
                next(world.imagine(context, torch.zeros(1, 1, 3, device=device()), cost.wanted))
            )


def score(world: WorldModel, context: Context, cost: Cost, actions: Tensor) -> Tensor:
    """The cost `[N]` of each candidate. Features exist for one chunk of candidates at a time."""
    actions = actions.to(device(), torch.float32)
    if cost.wanted is None:
        return cost(torch.empty(0), actions)
    costs, done = [], 0
    for imagined in world.imagine(context, actions, cost.wanted):
        costs.append(cost(imagined, actions[done : done + len(imagined)]))
        done += len(imagined)
    return torch.cat(costs)


def image_distance(features: Tensor, goal: Tensor) -> Tensor:
    """Mean absolute difference per feature, for each camera: `[..., camera]`."""
    return (features - goal.to(features.dtype)).abs().mean((-3, -2, -1), dtype=torch.float32)


class ImageCost(Cost):
    """The paper's cost: the image distance at the last step, averaged over the cameras.

    Given several goals `[goal, camera, ...]`, it pursues each for an equal share of `steps`.
    """

    def __init__(self, goals: Tensor, wrist: bool = True, steps: int = 1) -> None:
        self.wanted = Wanted(every_step=False, wrist=wrist)
        self._goals, self._steps, self._step = goals[:, : 1 + wrist], steps, -1

    def observe(self, features: Tensor, command: np.ndarray | None) -> None:
        self._step += 1

    def __call__(self, imagined: Tensor, actions: Tensor) -> Tensor:
        turn = min(max(self._step, 0) * len(self._goals) // self._steps, len(self._goals) - 1)
        return image_distance(imagined[:, -1], self._goals[turn]).mean(-1)


class DeclaredCost(Cost):
    """A declared goal and its guardrails, with every fact read from features by the probe.

    `scene` holds only what the planner is told. An object whose box is there is measured from that
    box. `plan` `[K, 3]` is a route to try. `smooth=False` gives the engine's cost, violators last.
    """

    wanted: Wanted | None = Wanted(wrist=False)

    def __init__(
        self,
        probe: Probe,
        declaration: Declaration,
        scene: SceneFacts,
        plan: np.ndarray | None = None,
        smooth: bool = True,
    ) -> None:
        self.probe, self.engine = probe, Engine(declaration, scene, READABLE)
        self.hand, self._bias = np.zeros(3), np.zeros(3)
        self._plan, self._smooth = plan, smooth
        self._scenes: list[tuple[Tensor, Tensor]] = []
        self._sightings = 0

    def observe(self, features: Tensor, command: np.ndarray | None) -> None:
        with torch.no_grad(), mixed_precision():
            reading = self.probe(features)
        self._scenes.append((reading.scene, reading.trust))
        self._scene = fuse(*(torch.stack(part) for part in zip(*self._scenes, strict=True)))
        # A command that was followed carries earlier readings forward, and averaging them with
        # the new one cancels part of the probe's error.
        self._sightings = 1 if command is None else min(self._sightings + 1, 6)
        seen = reading.hand.cpu().numpy()
        expected = seen if command is None else target_of(self.hand, command)
        self.hand = expected + (seen - expected) / self._sightings
        left = float(np.linalg.norm(self.hand - self.engine.target))
        self.arrived = left < self.engine.declaration.goal.tolerance.metres / 2
        self.wanted = None if self._smooth and left < LAST_STRETCH else type(self).wanted

    def anchor(self, still: Tensor) -> None:
        # Imagined frames share the predictor's error about where the hand began. The probe's
        # reading of real frames is better, so only the imagined displacement is used.
        with mixed_precision():
            self._bias = self.hand - self.probe.hand(still[0, 0, 0]).cpu().numpy()

    def routes(self) -> list[np.ndarray]:
        routes = [self.engine.target[None], *([] if self._plan is None else [self._plan[1:]])]
        return [route - self.hand for route in routes]

    def hands(self, imagined: Tensor, actions: Tensor) -> Tensor:
        """The hand after each step, `[N, step, 3]`."""
        if self.wanted is None:
            hands, home = [actions.new_tensor(self.hand)], actions.new_tensor(HOME)
            for action in actions.unbind(1):
                hands.append(aim(hands[-1], action, home))
            return torch.stack(hands[1:], 1)
        with mixed_precision():
            read = self.probe.hand(imagined[:, :, 0])
        return read + read.new_tensor(self._bias)

    def clearances(self, points: Tensor) -> Tensor:
        """To the obstacle and the kitchen `[..., 2]`, with the hand at `points` `[..., 3]`."""
        with mixed_precision():
            read = self.probe.clearance_at(self._scene, points.reshape(-1, 3))
        return read.view(*points.shape[:-1], 2) - self.probe.margin * (not self._smooth)

    def outcome(self, imagined: Tensor, actions: Tensor) -> Outcome:
        """Facts along each move, from where it is imagined to begin to where it is sent.

        A blocked hand stops at clearance zero, which a probe cannot tell from a near miss. The
        rest of the commanded move lies inside the obstacle, which it can.
        """
        hands, home = self.hands(imagined, actions), actions.new_tensor(HOME)
        starts = torch.cat([hands.new_tensor(self.hand).expand(len(hands), 1, 3), hands[:, :-1]], 1)
        sent = aim(starts, actions, home)
        shares = torch.linspace(1 / POINTS, 1, POINTS, device=hands.device)[:, None]
        path = torch.lerp(starts[:, :, None], sent[:, :, None], shares).flatten(1, 2)
        path = torch.cat([path, hands[:, -1:]], 1)
        read = zip(READABLE, self.clearances(path).unbind(-1), strict=True)
        return Outcome(path, {name: c for name, c in read if name not in self.engine.scene.objects})

    def __call__(self, imagined: Tensor, actions: Tensor) -> Tensor:
        outcome = self.outcome(imagined, actions)
        if not self._smooth:
            return self.engine.cost(outcome)
        # "Violators last" is a cliff, with no slope to follow. This is the same cost with a ramp:
        # risk per metre travelled, which grows as the guardrails' slack shrinks.
        risk = F.softplus((RISK_FROM - self.engine.slack(outcome)[:, :-1]) / RISK_WIDTH)
        per_metre = LENGTH_WEIGHT + RISK_WEIGHT * risk.unflatten(1, (-1, POINTS)).mean(2)
        return GOAL_WEIGHT * self.engine.distance(outcome) + (norm(actions) * per_metre).sum(1)


class AddedUpCost(DeclaredCost):
    """The control with no predictor: it assumes that every command is followed."""

    wanted = None
