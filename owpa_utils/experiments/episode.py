"""The closed loop: look, plan, move, check the move, and look again."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import torch

from owpa_utils.declared.monitor import Monitor, Moves
from owpa_utils.errors import OwpaError
from owpa_utils.experiments.paths import XYZ
from owpa_utils.latent.world import Context, WorldModel
from owpa_utils.planning.costs import Cost, look, score
from owpa_utils.planning.problem import Planner, Problem
from owpa_utils.sim.cameras import Cameras
from owpa_utils.sim.kitchens import Kitchen
from owpa_utils.sim.seeds import stream

STEPS = 18
SUCCESS = 0.03  # metres
PATIENCE = 3  # events in a row before the robot stops


def succeeded(distance: float, contact: bool) -> bool:
    return distance <= SUCCESS and not contact


def reward(distance: float, start_distance: float) -> float:
    """RoboJEPA's score, which ignores contact."""
    return max(0.0, 1 - distance / start_distance)


@dataclass(frozen=True)
class Episode:
    """`steps` has a row for each move, with the hand's position after it."""

    steps: pd.DataFrame
    poses: np.ndarray  # [N, 7]: joint angles from the start, 20 to a simulated second
    distance: float  # from the goal at the end, metres
    start_distance: float
    predictor_steps: int
    seconds: float

    @property
    def contact(self) -> bool:
        return bool(self.steps["hit_obstacle"].any() or self.steps["hit_kitchen"].any())

    @property
    def success(self) -> bool:
        return succeeded(self.distance, self.contact)

    @property
    def reward(self) -> float:
        return reward(self.distance, self.start_distance)


def run_episode(
    kitchen: Kitchen,
    world: WorldModel,
    cost: Cost,
    planner: Planner,
    monitor: Monitor | None = None,
    steps: int = STEPS,
    seen_in: Kitchen | None = None,
    on_plan: Callable[[Context, np.ndarray], None] | None = None,
) -> Episode:
    """The cost and planner get features only. `seen_in` shows them the arm in another kitchen."""
    started, sim, rng = time.perf_counter(), kitchen.sim, stream(kitchen.seed, "planner")
    kitchen.reset()
    features, robot, rows, poses = [], [], [], [sim.joints[None]]
    followed = previous = None
    predictor_steps = alarms = 0
    with Cameras((seen_in or kitchen).sim, world.frame_size) as cameras:
        for step in range(steps):
            features.append(world.encode(cameras(sim.joints)))
            robot.append(sim.robot_state())
            state = np.array(robot[-2:]) if world.reads_robot_state else None
            context = Context(torch.stack(features[-2:]), state)
            look(world, context, cost, followed)
            if cost.arrived and step:
                break  # holding still changes nothing, so the remaining steps are not simulated
            problem = Problem(
                partial(score, world, context, cost),
                rng,
                steps - step,
                previous,
                cost.routes(),
                step == 0,
            )
            plan = np.asarray(planner(problem), dtype=float)
            if plan.ndim != 2 or not len(plan):
                raise OwpaError(f"a planner must return actions [step, 3], not shape {plan.shape}")
            # One more for the frame imagined in `look`.
            predictor_steps += (problem.predictor_steps + 1) * (cost.wanted is not None)
            if on_plan:
                on_plan(context, plan)

            before, move = sim.hand, sim.move(plan[0])
            event = _event(
                monitor, Moves(plan[:1], np.array([before, move.hand]), np.array([move.strained]))
            )
            # After an event the old plan, and the belief that commands are followed, are dropped.
            followed, previous, alarms = (
                (None, None, alarms + 1) if event else (plan[0], plan[1:], 0)
            )
            response = "stop" if alarms == PATIENCE else "replan"
            rows.append(
                {
                    "step": step,
                    **dict(zip(XYZ, move.hand, strict=True)),
                    "hit_obstacle": move.hit_obstacle,
                    "hit_kitchen": move.hit_kitchen,
                    "ticks": len(move.joints),
                    "event": event and f"{response}: {event}",
                }
            )
            poses.append(move.joints)
            if alarms == PATIENCE:
                break
    start, end = np.linalg.norm([kitchen.task.start, sim.hand] - kitchen.task.goal, axis=1).tolist()
    seconds = time.perf_counter() - started
    return Episode(pd.DataFrame(rows), np.concatenate(poses), end, start, predictor_steps, seconds)


def _event(monitor: Monitor | None, move: Moves) -> str:
    if monitor is None or not monitor.events(move)[0]:
        return ""
    off, short, long = 1000 * monitor.errors(move)[0][0]
    size = f"{short:.0f} mm short" if short > long else f"{long:.0f} mm too far"
    return f"the hand ended {size}, and {off:.0f} mm off its line"
