"""What the patch probe reads, from encoded and from imagined frames, in unseen kitchens."""

from functools import partial

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from owpa_utils.experiments.candidates import STATES, execute, first_round, go_to_state
from owpa_utils.experiments.paths import XYZ
from owpa_utils.experiments.tasks import declared_cost, goal_images, ranking_cost
from owpa_utils.latent.device import device, mixed_precision
from owpa_utils.latent.probe import Probe, side_view
from owpa_utils.latent.world import Context, Wanted
from owpa_utils.measurements.pictures import photograph, to_jpeg
from owpa_utils.measurements.ranking import executed, outcomes
from owpa_utils.measurements.references import (
    FeaturesRef,
    KitchenRef,
    ProbeRef,
    WeightsRef,
    context_here,
    encode_poses,
)
from owpa_utils.planning.cem import CEM
from owpa_utils.planning.costs import AddedUpCost, DeclaredCost, ImageCost, look, score
from owpa_utils.planning.problem import Problem
from owpa_utils.sim.disturbances import DISTURBANCES, disturbed_frames
from owpa_utils.sim.kitchens import BUILTIN, load_kitchen, lookalike
from owpa_utils.sim.obstacles import OTHER_OBSTACLE
from owpa_utils.sim.seeds import stream
from owpa_utils.sim.workspace import add_up
from owpa_utils.store.stages import stage
from owpa_utils.store.units import Unit

COUNT = 32  # candidates a state
BY_HORIZON = 2  # of which this many have their middle frames encoded too
NEAR = 0.05  # metres from the obstacle, within which contact is hardest to read
LATE_ROUNDS = (1, 5, 10, 15)


@stage(1, [executed, "render", "encode"])
def end_features(kitchen: KitchenRef, state: int, count: int, features: FeaturesRef) -> Unit:
    """Encoded frames. They are large and never published, but spare new weights the encoding."""
    run, room = executed(kitchen=kitchen, state=state, count=count), kitchen.load()
    go_to_state(room, state)
    poses = {
        "start": room.sim.joints[None],
        "end": run["joints"][:, -1],
        "middle": run["joints"][:BY_HORIZON, :-1],
    }
    return {
        n: encode_poses(room, features, p.reshape(-1, 7)).half().cpu().numpy()
        for n, p in poses.items()
    }


def tensor(features: np.ndarray) -> Tensor:
    return torch.tensor(features, dtype=torch.float32, device=device())


def read_frames(
    probe: Probe, features: Tensor, hand: np.ndarray, field: bool = True
) -> dict[str, np.ndarray]:
    """Columns for a table: the error against the true `hand` `[N, 3]`, and the contact score."""
    with mixed_precision():
        reading = probe(features)
        contact = probe.contact_score(reading) if field else reading.contact
    error = np.linalg.norm(reading.hand.cpu().numpy() - hand, axis=-1).astype(np.float32)
    return {"hand_error": error, "contact_score": contact.cpu().numpy()}


@stage(1, [end_features, "predict", "probe", "plan"])
def readings(kitchen: KitchenRef, world: WeightsRef, probe: ProbeRef, count: int = COUNT) -> Unit:
    """A row for each candidate at the four states. `slack` is clearance less the probe's margin."""
    model, reader, tables, horizons = world.load(), probe.load(), [], []
    image = ImageCost(goal_images(kitchen.load(), model))
    for state in STATES:
        job = {"kitchen": kitchen, "state": state, "count": count}
        run, frames, room = (
            executed(**job),
            end_features(**job, features=FeaturesRef(world)),
            kitchen.load(),
        )
        context, actions, true = (
            Context(tensor(frames["start"])),
            tensor(run["actions"]),
            run["hand"],
        )
        rows = outcomes(room, run).assign(
            state=state, **read_frames(reader, tensor(frames["end"]), true[:, -1])
        )
        with mixed_precision():
            ends = reader.hand(tensor(frames["end"][:, 0])).cpu().numpy()
            box = reader(context.features[0]).box.cpu().numpy()
        rows["encoded"] = np.linalg.norm(ends - room.task.goal, axis=1)
        rows["box_error"] = np.abs(box - [room.sim.obstacle.low, room.sim.obstacle.high]).mean()
        rows["image"] = score(model, context, image, actions).cpu().numpy()

        imagined = torch.cat(list(model.imagine(context, actions, Wanted(wrist=False))))
        for name, kind in (("no_predictor", AddedUpCost), ("imagined", DeclaredCost)):
            cost = ranking_cost(room, reader, kind)
            look(model, context, cost)
            outcome = cost.outcome(imagined, actions)
            rows[name] = cost.engine.distance(outcome).cpu().numpy()
            rows[f"{name}_slack"] = cost.engine.slack(outcome).amin(1).cpu().numpy()
        added = add_up(run["start"], run["actions"])
        rows["added_up"] = np.linalg.norm(added[:, -1] - room.task.goal, axis=1)
        tables.append(rows)

        dreamt = cost.hands(imagined, actions).cpu().numpy()
        middle = read_frames(
            reader, tensor(frames["middle"]), true[:BY_HORIZON, :-1].reshape(-1, 3)
        )
        encoded = [
            *middle["hand_error"].reshape(-1, true.shape[1] - 1).mean(axis=0),
            rows["hand_error"].mean(),
        ]
        errors = {
            name: np.linalg.norm(hands - true, axis=-1).mean(axis=0)
            for name, hands in (("imagined", dreamt), ("added_up", added))
        }
        horizons.append(
            pd.DataFrame(
                {"seed": kitchen.seed, "horizon": range(1, 6), "encoded": encoded, **errors}
            )
        )
    rows = pd.concat(tables).drop(columns=XYZ)
    rows = rows.astype(dict.fromkeys(rows.select_dtypes(float), np.float32))
    return {"rows": rows, "horizons": pd.concat(horizons)}


@stage(1, ["sim"])
def simulated_guesses(kitchen: KitchenRef, change: str, count: int) -> Unit:
    """The same candidates' distances from the goal, in a `lookalike` of the kitchen."""
    room, tables = lookalike(kitchen.load(), change), []
    for state in STATES:
        go_to_state(room, state)
        rows = outcomes(room, execute(room.sim, first_round(kitchen.seed, state, count)))
        tables.append(rows[["seed", "candidate", "distance"]].assign(state=state, change=change))
    return {"rows": pd.concat(tables).rename(columns={"distance": "guess"})}


@stage(1, [executed, "render", "encode", "probe"])
def attention(
    kitchen: KitchenRef,
    state: int,
    candidate: int,
    count: int,
    features: FeaturesRef,
    probe: ProbeRef,
) -> Unit:
    """One end frame, where the probe looks in it, and the true and read hand in the side image."""
    run, room = executed(kitchen=kitchen, state=state, count=count), kitchen.load()
    pose = run["joints"][candidate, -1:]
    frame = encode_poses(room, features, pose)[0]
    with mixed_precision():
        reading = probe.load()(frame)
    heat = torch.stack([reading.heat[0, 0], reading.heat[1].mean(0)]).view(frame.shape[:3])
    hands = torch.stack([tensor(run["hand"][candidate, -1]), reading.hand])
    return {
        "rows": photograph(room, pose),
        "heat": heat.cpu().numpy(),
        "hands": side_view(hands).cpu().numpy(),
    }


@stage(1, ["sim", "render", "encode", "predict", "probe", "plan"])
def late_rounds(
    kitchen: KitchenRef, world: WeightsRef, probe: ProbeRef, count: int = COUNT
) -> Unit:
    """CEM on the declared cost at the start; the first candidates of some rounds are executed."""
    room, model, tables = kitchen.load(), world.load(), []
    image, context = ImageCost(goal_images(room, model)), context_here(room, world)
    steering = declared_cost(room, probe.load())
    look(model, context, steering)
    problem = Problem(partial(score, model, context, steering), stream(kitchen.seed, "planner"), 5)
    for number, (proposed, _, _) in enumerate(
        CEM(2 * count, max(2, count // 4)).search(problem), 1
    ):
        if number in LATE_ROUNDS:
            actions = tensor(proposed[:count])
            imagined = torch.cat(list(model.imagine(context, actions, Wanted(wrist=False))))
            added = add_up(room.task.start, proposed[:count])[:, -1]
            tables.append(
                outcomes(room, execute(room.sim, proposed[:count]))[["seed", "distance"]].assign(
                    round=number,
                    imagined=steering.engine.distance(steering.outcome(imagined, actions))
                    .cpu()
                    .numpy(),
                    image=score(model, context, image, actions).cpu().numpy(),
                    added_up=np.linalg.norm(added - room.task.goal, axis=1),
                )
            )
    return {"rows": pd.concat(tables)}


@stage(1, ["sim", "render", "encode", "probe"])
def stressed(
    kitchen: KitchenRef, features: FeaturesRef, probe: ProbeRef, count: int, pictures: bool = False
) -> Unit:
    """End frames of candidates from the half-way state, under each disturbance."""
    model, tables, examples = features.load(), [], []
    rooms = {kitchen.load(): DISTURBANCES}
    if kitchen.source == BUILTIN:
        rooms[load_kitchen(kitchen.seed, shape=OTHER_OBSTACLE)] = ("none",)
    for room, names in rooms.items():
        go_to_state(room, 2)
        run = execute(room.sim, first_round(kitchen.seed, 2, count))
        for name in names:
            frames = disturbed_frames(room, name, run["joints"][:, -1], model.frame_size)
            label = "a plant, not a machine" if room.shape == OTHER_OBSTACLE else name
            columns = read_frames(probe.load(), model.encode(frames), run["hand"][:, -1])
            touching = run["clearance"][:, -1] <= 0
            tables.append(
                pd.DataFrame(
                    {"seed": kitchen.seed, "change": label, "touching": touching, **columns}
                )
            )
            examples.append({"change": label, "side": to_jpeg(frames[0, 0]) if pictures else b""})
    return {"rows": pd.concat(tables), "pictures": pd.DataFrame(examples)}
