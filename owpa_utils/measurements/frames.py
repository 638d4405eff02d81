"""Training data: rollouts in many kitchens, and their compressed features."""

import numpy as np

from owpa_utils.experiments.rollouts import label_field, roll_out
from owpa_utils.latent.compression import Compression
from owpa_utils.measurements.references import CompressionRef, EncoderRef, KitchenRef, encode_poses
from owpa_utils.seeds import stream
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
