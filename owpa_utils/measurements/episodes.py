"""Closed-loop episodes, for each thing that a planner can be given."""

import itertools
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch

from owpa_utils.declared.marking import mark
from owpa_utils.declared.monitor import Monitor
from owpa_utils.declared.prompt import Request
from owpa_utils.declared.schema import INSTRUCTION, Declaration, SceneFacts
from owpa_utils.errors import OwpaError
from owpa_utils.experiments import tasks
from owpa_utils.experiments.episode import STEPS, run_episode
from owpa_utils.experiments.paths import XYZ
from owpa_utils.latent.device import mixed_precision
from owpa_utils.latent.world import Context, Wanted
from owpa_utils.measurements.paths import tasks as task_rows
from owpa_utils.measurements.references import KitchenRef, ProbeRef, WorldRef, context_here
from owpa_utils.measurements.writing import WriterRef, ask, read_answer
from owpa_utils.planning.cem import CEM
from owpa_utils.planning.costs import AddedUpCost, Cost, ImageCost, look, score
from owpa_utils.planning.descent import Descent
from owpa_utils.sim.kitchens import load_kitchen
from owpa_utils.store.stages import Store, stage
from owpa_utils.store.units import Unit

IMAGE_GOALS = ("image", "image_side", "image_waypoints")


def sweep_planners() -> list[CEM | Descent]:
    """Each search at several sizes."""
    return [
        CEM(16, 4, 2, 1),
        CEM(32, 5, 5, 3),
        CEM(64, 8, 8, 5),
        Descent(first_arcs=8, arcs=2, starts=1, first_iterations=2, iterations=1),
        Descent(first_arcs=24, arcs=4, starts=1, first_iterations=4, iterations=1),
        Descent(),
    ]


@dataclass(frozen=True)
class Trial:
    """`given` is one of `IMAGE_GOALS`, "no_box", "with_plan", or a control: "no_guardrail",
    "no_predictor", "wrong_kitchen", "true_state". `declaration` replaces the task's own facts.
    """

    kitchen: KitchenRef
    given: str
    planner: CEM | Descent
    world: WorldRef
    probe: ProbeRef | None
    monitor: Monitor
    steps: int = STEPS
    declaration: Declaration | None = None
    seen_in: KitchenRef | None = None  # the cameras show the arm in this kitchen instead

    @property
    def worker_bytes(self) -> float:
        return getattr(self.world, "worker_bytes", 0)

    def check(self) -> None:
        self.world.check()

    def cost(self) -> tuple[Cost, bool | None]:
        """Also whether the plan that it was given had to be repaired."""
        room = self.kitchen.load()
        if self.given in IMAGE_GOALS:
            goals = tasks.goal_images(room, self.world.load(), self.given == "image_waypoints")
            return ImageCost(goals, self.given != "image_side", self.steps), None
        if self.probe is None:
            raise OwpaError(f"{self.given} needs a probe, which {self.world} does not have")
        probe = self.probe.load()
        match self.given:
            case "with_plan":
                cost, plan = tasks.planned_cost(room, probe, self.declaration)
                return cost, plan.repaired
            case "no_guardrail":
                return tasks.unguarded_cost(room, probe), None
            case "no_predictor":
                return tasks.declared_cost(room, probe, kind=AddedUpCost), None
            case "true_state":
                return tasks.TrueStateCost(room, probe), None
        return tasks.declared_cost(room, probe, self.declaration), None


@stage(1, ["sim", "render", "encode", "predict", "probe", "plan"])
def played(trial: Trial) -> Unit:
    """An episode in full, with every pose and imagined path. Too large to publish."""
    (cost, repaired), room, model = trial.cost(), trial.kitchen.load(), trial.world.load()
    imagined, first_cost = list[pd.DataFrame](), list[float]()

    def read_plan(context: Context, plan: np.ndarray) -> None:
        if not first_cost:  # a single step's result, which a test can hold a rerun to
            first_cost.append(score(model, context, cost, torch.tensor(plan[None])).item())
        if trial.probe:
            frames = next(model.imagine(context, torch.tensor(plan[None]), Wanted(wrist=False)))
            with mixed_precision():
                hands = trial.probe.load().hand(frames[0, :, 0]).cpu().numpy()
            imagined.append(pd.DataFrame(hands, columns=XYZ).assign(step=len(imagined)))

    other = load_kitchen(trial.seen_in.seed, trial.seen_in.source) if trial.seen_in else None
    run = run_episode(
        room, model, cost, trial.planner, trial.monitor, trial.steps, other, read_plan
    )
    events = run.steps["event"][run.steps["event"] != ""]
    row = {
        "seed": room.seed,
        "given": trial.given,
        "distance": run.distance,
        "reward": run.reward,
        "hit_obstacle": run.steps["hit_obstacle"].any(),
        "hit_kitchen": run.steps["hit_kitchen"].any(),
        "success": run.success,
        "moves": len(run.steps),
        "events": len(events),
        "last_event": events.iloc[-1] if len(events) else "",
        "repaired": np.nan if repaired is None else float(repaired),
        "predictor_steps": run.predictor_steps,
        "seconds": run.seconds,
        "first_cost": first_cost[0],
    }
    paths = pd.concat(imagined) if imagined else pd.DataFrame(columns=[*XYZ, "step"])
    return {"rows": pd.DataFrame([row]), "steps": run.steps, "poses": run.poses, "imagined": paths}


@stage(1, [played])
def episode(trial: Trial) -> Unit:
    return {"rows": played(trial=trial)["rows"]}


def written_episodes(store: Store, writer: WriterRef, trials: list[Trial]) -> pd.DataFrame:
    """The same trials on facts that the writer declares. If those cannot be used, nothing moves."""
    about = store.table(task_rows, [{"kitchen": trial.kitchen} for trial in trials])
    scenes = [SceneFacts.model_validate_json(text) for text in about["facts"]]
    answers = map(
        read_answer, ask(store, writer, [Request(INSTRUCTION, scene) for scene in scenes])
    )
    jobs, refused = [], []
    for trial, answer, distance in zip(trials, answers, about["distance"], strict=True):
        # The planner's scene is exact, where the writer's is rounded.
        marks = mark(answer, None, tasks.scene_facts(trial.kitchen.load()))
        if marks["refused"] or not isinstance(answer, Declaration):
            flags = dict.fromkeys(("hit_obstacle", "hit_kitchen", "success"), False)
            refused.append(
                {
                    "seed": trial.kitchen.seed,
                    "distance": distance,
                    "reward": 0.0,
                    "refusal": marks["why"],
                    **flags,
                }
            )
        else:
            jobs.append({"trial": replace(trial, declaration=answer)})
    tables = [unit["rows"] for unit in store.units(episode, jobs)]
    return pd.concat([*tables, *(pd.DataFrame([row]) for row in refused)], ignore_index=True)


@stage(1, ["sim", "render", "encode", "predict", "probe", "plan"])
def landscape(kitchen: KitchenRef, world: WorldRef, probe: ProbeRef, side: int = 21) -> Unit:
    """The cost of single moves from the start, in the vertical plane that holds the goal."""
    room, model = kitchen.load(), world.load()
    level = (room.task.goal - room.task.start) * [1, 1, 0]
    grid = np.array(list(itertools.product(np.linspace(-0.2, 0.2, side), repeat=2)))
    moves = grid[:, :1] * level / np.linalg.norm(level) + grid[:, 1:] * [0, 0, 1]
    rows = pd.DataFrame(grid, columns=["toward", "up"]).assign(seed=room.seed)

    goals, context = tasks.goal_images(room, model), context_here(room, world)
    costs = {"image": ImageCost(goals), "declared": tasks.ranking_cost(room, probe.load())}
    for name, cost in costs.items():
        look(model, context, cost)
        rows[name] = score(model, context, cost, torch.tensor(moves[:, None])).cpu().numpy()
    truth = []
    for move in moves:
        room.reset()
        done = room.sim.move(move)
        truth.append((np.linalg.norm(done.hand - room.task.goal), done.hit_obstacle))
    rows[["distance", "collided"]] = pd.DataFrame(truth)
    return {"rows": rows}
