"""Kitchens, their two paths, and the image distances along them."""

import numpy as np
import pandas as pd
import torch

from owpa_utils.experiments.paths import JOINTS, STEPS, drive
from owpa_utils.experiments.tasks import scene_facts
from owpa_utils.latent.world import Wanted
from owpa_utils.measurements.pictures import SIZE, photograph
from owpa_utils.measurements.references import (
    KitchenRef,
    SeerRef,
    WorldRef,
    context_here,
    encode_poses,
)
from owpa_utils.planning.costs import image_distance
from owpa_utils.sim.cameras import Cameras, renderer_name
from owpa_utils.sim.seeds import stream
from owpa_utils.sim.task import plain_sampler_verdict
from owpa_utils.store.stages import stage
from owpa_utils.store.units import Unit

MOMENTS = ("start", "via point", "goal")


@stage(1, ["sim"])
def tasks(kitchen: KitchenRef) -> Unit:
    room = kitchen.load()
    row = {
        "seed": kitchen.seed,
        "machine": room.shape,
        "overhead": room.overhead,
        "route": "over" if room.task.over else "in front",
        "distance": np.linalg.norm(room.task.goal - room.task.start),
        "plain_sampler": plain_sampler_verdict(room.sim, stream(kitchen.seed, "plain sampler")),
        "facts": scene_facts(room, decimals=2).model_dump_json(),
    }
    box = np.array([room.sim.obstacle.low, room.sim.obstacle.high])
    return {"rows": pd.DataFrame([row]), "route": room.task.route, "box": box}


@stage(1, ["sim"])
def driven_paths(kitchen: KitchenRef) -> Unit:
    """`moments` `[3, 7]` are the stored poses that the start, sub-goal and goal images show."""
    room = kitchen.load()
    rows = pd.concat([drive(room, path) for path in ("direct", "via")], ignore_index=True)
    room.sim.place(room.task.via)
    moments = np.array([room.task.start_joints, room.sim.joints, room.task.goal_joints])
    return {"rows": rows, "moments": moments}


@stage(1, [driven_paths, "render"])
def views(kitchen: KitchenRef) -> Unit:
    moments = driven_paths(kitchen=kitchen)["moments"]
    rows = photograph(kitchen.load(), moments, quality=90)
    return {"rows": rows.assign(moment=MOMENTS, renderer=renderer_name())}


@stage(1, ["sim", "render"])
def portraits(kitchen: KitchenRef) -> Unit:
    """The side view at twice the size, from whichever end of the task hides less of the machine."""
    task = kitchen.load().task
    pose = task.start_joints if task.start[1] < 0 else task.goal_joints
    rows = photograph(kitchen.load(), pose[None], (2 * SIZE[0], 2 * SIZE[1]))
    return {"rows": rows.drop(columns="wrist")}


@stage(1, [driven_paths, "render"])
def path_pictures(kitchen: KitchenRef) -> Unit:
    rows = driven_paths(kitchen=kitchen)["rows"]
    pictures = photograph(kitchen.load(), rows[JOINTS].to_numpy(), quality=60)
    return {"rows": pictures.assign(path=rows["path"], step=rows["step"])}


@stage(1, [driven_paths, "render", "encode"])
def path_distances(kitchen: KitchenRef, encoder: SeerRef) -> Unit:
    """Image distances, on full features, from each waypoint to the goal and to the sub-goal."""
    driven, room = driven_paths(kitchen=kitchen), kitchen.load()
    rows = driven["rows"]
    start, subgoal, goal = encode_poses(room, encoder, driven["moments"])
    features = encode_poses(room, encoder, rows[JOINTS].to_numpy())
    for name, target in (("goal", goal), ("subgoal", subgoal)):
        rows[[f"{name}_side", f"{name}_wrist"]] = image_distance(features, target).cpu().numpy()

    pairs = {
        "start to goal": (start, goal),
        "start to sub-goal": (start, subgoal),
        "sub-goal to goal": (subgoal, goal),
    }
    between = [
        (kitchen.seed, name, *image_distance(*pair).tolist()) for name, pair in pairs.items()
    ]
    with Cameras(room.sim, SIZE) as cameras:
        first, _, again = (cameras(pose) for pose in driven["moments"][[2, 0, 2]])
    return {
        "rows": rows.drop(columns=[*JOINTS, "dx", "dy", "dz"]).assign(
            goal_repeats=(first == again).all()
        ),
        "between": pd.DataFrame(between, columns=["seed", "pair", "side", "wrist"]),
    }


@stage(1, [driven_paths, "render", "encode", "predict"])
def pooled_paths(kitchen: KitchenRef, world: WorldRef) -> Unit:
    """Pooled features `[path, step, 2 × channels]`: encoded, and imagined from the start."""
    driven, room, model = driven_paths(kitchen=kitchen), kitchen.load(), world.load()
    poses = np.concatenate([driven["rows"][JOINTS].to_numpy(), driven["moments"][2:]])
    features = encode_poses(room, world, poses)
    actions = driven["rows"][["dx", "dy", "dz"]].to_numpy().reshape(2, STEPS + 1, 3)[:, 1:]
    imagined = torch.cat(
        list(model.imagine(context_here(room, world), torch.tensor(actions), Wanted()))
    )
    encoded = pool(features[:-1]).reshape(2, STEPS + 1, -1)
    predicted = np.concatenate([encoded[:, :1], pool(imagined)], axis=1)
    return {"encoded": encoded, "predicted": predicted, "goal": pool(features[-1])}


def pool(features: torch.Tensor) -> np.ndarray:
    """The paper's summary of a frame: each camera's mean patch, side by side."""
    return features.float().mean((-3, -2)).flatten(-2).half().cpu().numpy()
