"""Training data: rollouts in many kitchens, and their compressed features."""

import numpy as np
import pandas as pd

from owpa_utils.experiments.paths import XYZ
from owpa_utils.experiments.rollouts import label_field, push, roll_out
from owpa_utils.latent.compression import Compression
from owpa_utils.measurements.paths import pool
from owpa_utils.measurements.references import (
    CompressionRef,
    EncoderRef,
    KitchenRef,
    WorldRef,
    encode_poses,
)
from owpa_utils.sim.seeds import stream
from owpa_utils.store.stages import stage
from owpa_utils.store.units import Unit


@stage(1, ["sim"])
def rollouts(kitchen: KitchenRef, repeat: int = 0) -> Unit:
    """Each `repeat` gives new rollouts in the same kitchen."""
    room, rng = kitchen.load(), stream(kitchen.seed, "rollouts", repeat)
    box = room.sim.obstacle
    return roll_out(room, rng) | label_field(room, rng) | {"box": np.array([box.low, box.high])}


@stage(1, [rollouts, "render", "encode"], parallel=False)
def principal_axes(kitchens: tuple[KitchenRef, ...], encoder: EncoderRef) -> Unit:
    fitted = Compression.fit(
        encode_poses(kitchen.load(), encoder, rollouts(kitchen=kitchen)["joints"][1::4])
        for kitchen in kitchens
    )
    return {name: value.numpy() for name, value in fitted.state_dict().items()}


@stage(1, [rollouts, "render", "encode"])
def training_frames(
    kitchen: KitchenRef, encoder: EncoderRef, compression: CompressionRef, repeat: int = 0
) -> Unit:
    unit = rollouts(kitchen=kitchen, repeat=repeat)
    features = compression.load()(encode_poses(kitchen.load(), encoder, unit["joints"]))
    return unit | {"features": features.half().cpu().numpy()}


@stage(1, ["sim"])
def pushes(kitchen: KitchenRef, count: int, repeat: int = 0) -> Unit:
    return push(kitchen.load(), stream(kitchen.seed, "pushes", repeat), count)


@stage(1, [pushes, "render", "encode"])
def push_frames(
    kitchen: KitchenRef,
    encoder: EncoderRef,
    compression: CompressionRef,
    count: int,
    repeat: int = 0,
) -> Unit:
    """The side camera alone, which is enough to see where each move ended, at half the cost."""
    unit = pushes(kitchen=kitchen, count=count, repeat=repeat)
    side = compression.load()(encode_poses(kitchen.load(), encoder, unit["joints"], wrist=False))
    return {"action": unit["action"], "features": side.half().cpu().numpy()}


@stage(2, ["sim", "render", "encode"])
def pooled_frames(kitchen: KitchenRef, encoder: WorldRef, reaches: int) -> Unit:
    """Frames from random reaches, pooled, for the paper's linear probe."""
    tables, pooled = [], []
    for reach in range(reaches):
        unit = roll_out(kitchen.load(), stream(kitchen.seed, "rollouts", reach))
        # Every reach begins at one of two poses, which would be in both training and test sets.
        pooled.append(pool(encode_poses(kitchen.load(), encoder, unit["joints"][1:])))
        table = pd.DataFrame(unit["hand"][1:].astype(np.float32), columns=XYZ)
        tables.append(
            table.assign(seed=kitchen.seed, reach=reach, contact=unit["clearance"][1:, 0] <= 0)
        )
    return {"rows": pd.concat(tables), "pooled": np.concatenate(pooled)}
