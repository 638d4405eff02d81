"""Small probes, each trained on the same number of frames, that differ in one thing at a time."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import Ridge
from torch import Tensor

from owpa_utils.experiments.candidates import STATES
from owpa_utils.latent import weights
from owpa_utils.latent.probe import Probe
from owpa_utils.latent.rollout_set import Experience, Labels, gather
from owpa_utils.latent.train_probe import train_probe
from owpa_utils.measurements.frames import training_frames
from owpa_utils.measurements.paths import pool
from owpa_utils.measurements.ranking import executed
from owpa_utils.measurements.readout import end_features, read_frames, tensor
from owpa_utils.measurements.references import FeaturesRef, KitchenRef
from owpa_utils.sim.seeds import TRAINING
from owpa_utils.store.stages import stage
from owpa_utils.store.units import Unit


@dataclass(frozen=True)
class Variant:
    readout: str  # "linear" or "pooled" (a network) on the mean patch, or "patches"
    kitchens: int
    cameras: str = "both"  # or "side", "wrist"
    shuffled: bool = False  # each frame gets another's labels
    sets: int = 185  # of 13 frames: the paper's 2,400
    steps: int = 300

    def view(self, features: Tensor) -> Tensor:
        """The part of `[..., camera, rows, columns, channels]` that this probe is shown."""
        chosen = {"both": slice(0, 2), "side": slice(0, 1), "wrist": slice(1, 2)}[self.cameras]
        features = features[..., chosen, :, :, :]
        return features if self.readout == "patches" else features.mean((-3, -2), keepdim=True)


def variant_for(record: dict[str, Any]) -> Variant:
    """The small patch probe. It gets no more frames or steps than the recorded probe had."""
    sets = min(Variant.sets, record["budget"]["kitchens"])
    return Variant(
        "patches", sets, sets=sets, steps=min(Variant.steps, record["budget"]["probe_steps"])
    )


def variants(base: Variant) -> tuple[Variant, ...]:
    """Each readout crossed with few, some and many kitchens; then each camera, and a control."""
    counts = sorted({min(5, base.sets), min(37, base.sets), base.sets})
    crossed = [
        replace(base, readout=readout, kitchens=count)
        for readout in ("linear", "pooled", "patches")
        for count in counts
    ]
    alone = [replace(base, cameras=camera) for camera in ("side", "wrist")]
    return (*crossed, *alone, replace(base, shuffled=True))


@stage(1, [training_frames, "probe"])
def small_probe(variant: Variant, features: FeaturesRef) -> Unit:
    sets = (
        training_frames(
            kitchen=KitchenRef(TRAINING[index % variant.kitchens]),
            encoder=features.world.encoder,
            compression=features.compression,
            repeat=index // variant.kitchens,
        )
        for index in range(variant.sets)
    )
    data, labels = gather(sets, variant.sets)
    if variant.shuffled:
        frames = data.features.flatten(0, 1)
        order = torch.randperm(len(frames), generator=torch.Generator().manual_seed(0))
        data = replace(data, features=frames[order].view_as(data.features))
    if variant.readout == "linear":
        return _linear(data, labels)
    data = replace(data, features=variant.view(data.features).contiguous())
    find_hand = variant.readout == "patches" and variant.cameras != "wrist"
    with torch.enable_grad():
        probe = train_probe(data, labels, variant.steps, find_hand=find_hand)
    # The clearance field is not scored here, and leaving it out keeps the published files small.
    return {
        n: value.numpy() for n, value in weights.halved(probe).items() if not n.startswith("field.")
    }


def _linear(data: Experience, labels: Labels) -> Unit:
    touching = (labels.clearance[..., :1] <= 0).float()
    # Centred, so that zero splits the contact score at the classes' own rate.
    targets = torch.cat([labels.hand, touching - touching.mean()], -1).flatten(0, 1)
    fitted = Ridge(1.0).fit(pool(data.features.flatten(0, 1)).astype(float), targets.cpu().numpy())
    return {"weight": fitted.coef_, "bias": fitted.intercept_}


@stage(1, [small_probe, end_features])
def small_readings(
    kitchen: KitchenRef, variants: tuple[Variant, ...], features: FeaturesRef, count: int
) -> Unit:
    """For each variant: its mean hand error, and its counts of right and wrong contact calls."""
    jobs = [{"kitchen": kitchen, "state": state, "count": count} for state in STATES]
    frames = tensor(np.concatenate([end_features(**job, features=features)["end"] for job in jobs]))
    runs = [executed(**job) for job in jobs]
    hand, clearance = (
        np.concatenate([run[name][:, -1] for run in runs]) for name in ("hand", "clearance")
    )
    rows = []
    for variant in variants:
        unit = small_probe(variant=variant, features=features)
        if variant.readout == "linear":
            read = pool(frames) @ unit["weight"].T + unit["bias"]
            error, says = np.linalg.norm(read[:, :3] - hand, axis=1), read[:, 3] > 0
        else:
            seen = variant.view(frames)
            probe = Probe((seen.shape[2], seen.shape[3]), seen.shape[4], seen.shape[1])
            weights.freeze(probe, probe.state_dict() | unit)
            columns = read_frames(probe, seen, hand, field=False)
            error, says = columns["hand_error"], columns["contact_score"] > 0
        touching = clearance <= 0
        counts = {
            "touching": touching,
            "found": touching & says,
            "free": ~touching,
            "cleared": ~touching & ~says,
        }
        rows.append(
            {
                "seed": kitchen.seed,
                **vars(variant),
                "hand_error": error.mean(),
                **{n: int(c.sum()) for n, c in counts.items()},
            }
        )
    return {"rows": pd.DataFrame(rows)}
