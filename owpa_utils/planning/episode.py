"""The one closed loop: look, plan, move, check the move, and look again."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
lazy import pandas as pd

from owpa_utils.declared.engine import Engine
from owpa_utils.declared.facts import Fact, task_facts
from owpa_utils.declared.monitor import Monitor, Moves
from owpa_utils.errors import OwpaError, having, whole
from owpa_utils.latent.world import Context, WorldModel, observe
from owpa_utils.planning.costs import Cost, afresh, look, score
from owpa_utils.planning.declared_cost import DeclaredCost
from owpa_utils.planning.problem import Planner, Problem
from owpa_utils.planning.scoring import Score, judge
from owpa_utils.sim.kitchens import Kitchen
from owpa_utils.sim.rollout import Rollout

PATIENCE = 3  # events in a row before the robot stops


@dataclass(frozen=True)
class Episode(Score):
    """Its `Score`, and how it came about. `events` holds the monitor's word on each move."""

    rollout: Rollout
    events: list[str]
    predictor_steps: int
    seconds: float

    @property
    def steps(self) -> pd.DataFrame:
        """A row for each move, with the hand's position after it."""
        return pd.DataFrame(
            {
                "step": step,
                **dict(zip("xyz", move.hand, strict=True)),
                "hit_obstacle": move.hit_obstacle,
                "hit_kitchen": move.hit_kitchen,
                "ticks": len(move.joints),
                "event": event,
            }
            for step, (move, event) in enumerate(zip(self.rollout.moves, self.events, strict=True))
        )

    @property
    def poses(self) -> np.ndarray:
        """`[tick, joint]`: from the start, 20 to a simulated second."""
        return self.rollout.poses


def run_episode(
    kitchen: Kitchen,
    world: WorldModel,
    cost: Cost,
    planner: Planner,
    monitor: Monitor | None = None,
    steps: int | None = None,
    seen_in: Kitchen | None = None,
    on_plan: Callable[[Context, np.ndarray], None] | None = None,
    facts: Iterable[Fact] | None = None,
) -> Episode:
    """One attempt at the task, from its start, of up to `steps` moves (for reaching, 18).

    The cost and planner get features only. A `monitor` also reads the robot's own position.
    `seen_in` shows the arm in another kitchen. `on_plan` is called with each context and plan.
    It is scored against `facts`: by default those of a declared cost, or else the task's own.
    """
    having("the kitchen", kitchen, "sim", "task")
    having("the world model", world, "encode", "imagine", "frame_size", "reads_robot_state")
    having("the cost", cost, "observe", "wanted")
    having("the planner", planner, "__call__")
    if monitor is not None:
        having("the monitor", monitor, "report")
    if seen_in is not None:
        having("seen_in", seen_in, "sim", "task")
    steps = whole("steps", kitchen.task.steps if steps is None else steps, 1, 10_000)
    declared = cost.engine if isinstance(cost, DeclaredCost) else Engine(task_facts(kitchen))
    facts, scene = (declared if facts is None else Engine(facts)).facts, declared.scene
    if not kitchen.busy.acquire(blocking=False):
        raise OwpaError("this kitchen is in another episode: give each thread a kitchen of its own")
    try:
        started, space, rng = time.perf_counter(), kitchen.task.actions, kitchen.rng("planner")
        kitchen.reset()
        rollout, events, spent, alarms = Rollout(kitchen), [], 0, 0
        judge(rollout, facts, scene)  # refuses facts that cannot be scored, before the work
        context = followed = previous = None
        with afresh(cost):
            for step in range(steps):
                if seen_in:
                    seen_in.sim.set_joints(kitchen.sim.joints)
                context = observe(seen_in or kitchen, world, context)
                look(world, context, cost, followed, space.size)
                if cost.arrived and step:
                    break  # holding still changes nothing, so the other steps are not simulated
                problem = Problem(
                    partial(score, world, context, cost),
                    rng,
                    steps - step,
                    previous,
                    [np.atleast_2d(route)[:, : space.size] for route in cost.routes()],
                    first=step == 0,
                    space=space,
                )
                plan = space.checked(planner(problem), "step")
                # One more for the frame imagined in `look`.
                spent += (problem.predictor_steps + 1) * (cost.wanted is not None)
                if on_plan:
                    on_plan(context, plan)
                move = rollout.step(plan[0])
                last = Moves(space.command(plan[:1]), rollout.hands[-2:], np.array([move.strained]))
                # After an event the plan, and the belief that commands are followed, are dropped.
                if event := monitor.report(last) if monitor else "":
                    followed, previous, alarms = None, None, alarms + 1
                else:
                    followed, previous, alarms = plan[0], plan[1:], 0
                events.append(event and f"{'stop' if alarms == PATIENCE else 'replan'}: {event}")
                if alarms == PATIENCE:
                    break
        seconds, scored = time.perf_counter() - started, vars(judge(rollout, facts, scene))
    finally:
        kitchen.busy.release()
    return Episode(**scored, rollout=rollout, events=events, predictor_steps=spent, seconds=seconds)
