"""First-round candidates: what they really do, and what the image distance makes of them."""

import time

import numpy as np
import pandas as pd
import torch

from owpa_utils.experiments.candidates import STATES, execute, first_round, go_to_state, go_to_trap
from owpa_utils.experiments.paths import XYZ
from owpa_utils.experiments.tasks import goal_images
from owpa_utils.latent.device import describe
from owpa_utils.latent.world import Wanted
from owpa_utils.measurements.paths import pool
from owpa_utils.measurements.references import KitchenRef, WorldRef, context_here, encode_poses
from owpa_utils.planning.costs import ImageCost, image_distance, score
from owpa_utils.sim.faults import Fault
from owpa_utils.sim.kitchens import Kitchen
from owpa_utils.store.stages import stage
from owpa_utils.store.units import Unit

TRIALS = 8  # sequences used to test a state's controllability and its restoring


@stage(1, ["sim"])
def executed(kitchen: KitchenRef, state: int, count: int) -> Unit:
    room = kitchen.load()
    go_to_state(room, state)
    actions = first_round(kitchen.seed, state, count)
    return execute(room.sim, actions) | {"actions": actions, "start": room.sim.hand}


def outcomes(room: Kitchen, run: Unit) -> pd.DataFrame:
    """A row for each executed candidate: where it ended, and what it touched on the way."""
    end = run["hand"][:, -1]
    return pd.DataFrame(
        {
            "seed": room.seed,
            "candidate": range(len(end)),
            "distance": np.linalg.norm(end - room.task.goal, axis=1),
            "collided": run["hit_obstacle"].any(axis=1),
            "hit_kitchen": run["hit_kitchen"].any(axis=1),
            "clearance": run["clearance"][:, -1],
            **dict(zip(XYZ, end.T, strict=True)),
        }
    )


@stage(1, [executed, "render", "encode", "predict"])
def ranked(kitchen: KitchenRef, state: int, count: int, world: WorldRef) -> Unit:
    """Image distances and pooled features, of each candidate's imagined and true last frame."""
    run, room, model = (
        executed(kitchen=kitchen, state=state, count=count),
        kitchen.load(),
        world.load(),
    )
    goal = goal_images(room, model)[0]
    go_to_state(room, state)
    context, parts, done = context_here(room, world), [], 0
    for imagined in model.imagine(context, torch.tensor(run["actions"]), Wanted(every_step=False)):
        predicted = imagined[:, 0].float()
        encoded = encode_poses(room, world, run["joints"][done : done + len(predicted), -1])
        pairs = (
            (predicted, goal),
            (encoded, goal),
            (predicted, encoded),
            (encoded, context.features),
        )
        distances = torch.cat([image_distance(*pair) for pair in pairs], 1).cpu().numpy()
        parts.append((distances, pool(predicted), pool(encoded)))
        done += len(predicted)
    distances, pooled_predicted, pooled_encoded = map(np.concatenate, zip(*parts, strict=True))
    rows = outcomes(room, run).assign(state=state)
    kinds = ("predicted", "encoded", "error", "copy_error")
    rows[[f"{kind}_{camera}" for kind in kinds for camera in ("side", "wrist")]] = distances
    return {"rows": rows, "predicted": pooled_predicted, "encoded": pooled_encoded}


@stage(1, ["sim"])
def controllability(kitchen: KitchenRef) -> Unit:
    """At each state: how far apart different commands end, and how well a restored copy repeats."""
    room, rows = kitchen.load(), []
    sim, actions = room.sim, first_round(kitchen.seed, 0, TRIALS)

    def ends(fault: Fault, warm_start: bool = True) -> np.ndarray:
        sim.fault = fault
        hands = execute(sim, actions, warm_start)["hand"][:, -1]
        sim.fault = Fault()
        return hands

    for state in (*STATES, "trap"):
        if not isinstance(state, str):
            go_to_state(room, state)
        elif not go_to_trap(room):
            continue
        row = {"seed": kitchen.seed, "state": str(state), "joint_margin": sim.joint_margin}
        free, guarded, cold = ends(Fault()), ends(Fault("guard")), ends(Fault(), warm_start=False)
        for name, hands in (("spread_guard_off", free), ("spread_guard_on", guarded)):
            row[name] = np.linalg.norm(hands - hands[:, None], axis=-1).max()
        if not isinstance(state, str):
            original = []
            for sequence in actions:  # driven again from the start: nothing is restored
                go_to_state(room, state)
                original.append([sim.move(action).hand for action in sequence][-1])
            row["restore_error_warm"] = np.linalg.norm(free - original, axis=1).max()
            row["restore_error_cold"] = np.linalg.norm(cold - original, axis=1).max()
        rows.append(row)
    return {"rows": pd.DataFrame(rows)}


@stage(1, ["sim", "render", "encode", "predict"], parallel=False)
def round_time(world: WorldRef, candidates: int) -> Unit:
    """Seconds for one round of the paper's search, on all the machine's cores."""
    room = KitchenRef(0).load()
    cost, context = ImageCost(goal_images(room, world.load())), context_here(room, world)
    actions = torch.tensor(first_round(0, 0, candidates))
    score(world.load(), context, cost, actions[:16])
    started = time.perf_counter()
    score(world.load(), context, cost, actions).cpu()
    row = {
        "seconds": time.perf_counter() - started,
        "device": describe(),
        "threads": torch.get_num_threads(),
    }
    return {"rows": pd.DataFrame([row])}
