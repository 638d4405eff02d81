"""`owpa train`: collect frames, train the predictor and the probe, and calibrate the probe."""

import hashlib
import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from safetensors.torch import load_file
from sklearn.linear_model import LogisticRegression

from owpa_utils.errors import OwpaError
from owpa_utils.latent import weights
from owpa_utils.latent.predictor import Predictor
from owpa_utils.latent.probe import Probe
from owpa_utils.latent.rollout_set import Experience, gather, stack
from owpa_utils.latent.train_predictor import train_predictor
from owpa_utils.latent.train_probe import adapt_probe, train_probe
from owpa_utils.measurements.frames import principal_axes, push_frames, training_frames
from owpa_utils.measurements.readout import COUNT, NEAR, readings
from owpa_utils.measurements.references import (
    CompressionRef,
    EncoderRef,
    KitchenRef,
    ProbeRef,
    WeightsRef,
)
from owpa_utils.planning.proposal import HORIZON
from owpa_utils.sim.seeds import TRAINING, VALIDATION
from owpa_utils.store.stages import Store, stage
from owpa_utils.store.units import Unit

MISS_RATE = 0.05  # of colliding candidates that the guardrail may let through
ACCURACY_NOISE = 0.005  # the standard error of contact's balanced accuracy in 50 kitchens
PUSHES = 8  # sequences in a kitchen
Sets = Sequence[dict[str, Any]]  # the arguments of stored sets of frames


@dataclass(frozen=True)
class Budget:
    kitchens: int = 3200
    push_kitchens: int = 1000  # of the same kitchens
    axes_kitchens: int = 80
    predictor_steps: int = 14000
    probe_steps: int = 17000
    adapt_steps: int = 800
    # Misses cluster in a few kitchens: a margin set on 24 let through twice the intended share.
    validation_kitchens: int = 96
    candidates: int = COUNT


BUDGETS = {
    "full": Budget(),
    "small": Budget(300, 150, 40, 2000, 2000, 200, 10),
    "tiny": Budget(3, 2, 2, 4, 4, 2, 2, 8),
}


def _checkpoint(scratch: Scratch, *identity: Any) -> Path:
    text = json.dumps(identity, default=lambda value: getattr(value, "key", str(value)))
    return scratch.folder / f"{hashlib.sha256(text.encode()).hexdigest()[:20]}.safetensors"


@dataclass(frozen=True)
class Scratch:
    """Where unfinished training is saved. It has no bearing on the result."""

    folder: Path
    key = None


@stage(1, [training_frames, push_frames, "predict", "probe"])
def trained(part: str, sets: Sets, pushes: Sets, steps: int, scratch: Scratch) -> Unit:
    """The weights of the "predictor" or the "probe". The two train side by side, a core each."""
    data, labels = gather((training_frames(**job) for job in sets), len(sets))
    checkpoint = _checkpoint(scratch, part, sets, pushes, steps, trained.versions)
    model: torch.nn.Module
    if part == "predictor":
        more = stack((push_frames(**job) for job in pushes), len(pushes))
        model = train_predictor(data, Experience(**more, branches=PUSHES), steps, checkpoint)
    else:
        model = train_probe(data, labels, steps, checkpoint)
    checkpoint.unlink(missing_ok=True)
    return {name: value.numpy() for name, value in weights.halved(model).items()}


def train(
    store: Store,
    out: Path,
    encoder: EncoderRef,
    budget: Budget,
    exports: Sequence[KitchenRef] = (),
) -> dict[str, Any]:
    """Writes both weights files into `out`, and returns the probe's record.

    With `exports`, it trains on those, several times over, and keeps a fifth back to calibrate on.
    """
    kitchens = [KitchenRef(seed) for seed in TRAINING[: budget.kitchens]]
    held_out = [KitchenRef(seed) for seed in VALIDATION[: budget.validation_kitchens]]
    if exports:
        if len(exports) < 2:
            raise OwpaError(
                "training needs at least two kitchens, since one is kept to calibrate on"
            )
        spare = max(1, len(exports) // 5)
        kitchens, held_out = list(exports[:-spare]), list(exports[-spare:])

    axes_job = {"kitchens": tuple(kitchens[: budget.axes_kitchens]), "encoder": encoder}
    (axes,) = store.units(principal_axes, [axes_job])
    compression = CompressionRef(axes["mean"], axes["axes"])
    repeats = range(-(-budget.kitchens // len(kitchens)))
    sets: list[dict[str, Any]] = [
        {"kitchen": kitchen, "encoder": encoder, "compression": compression, "repeat": repeat}
        for repeat in repeats
        for kitchen in kitchens
    ]
    pushes = [job | {"count": PUSHES} for job in sets[: budget.push_kitchens]]
    for collect, jobs in ((training_frames, sets), (push_frames, pushes)):
        # A kitchen's sets in a row, so that a worker builds it once.
        store.ensure(collect, sorted(jobs, key=lambda job: job["kitchen"].seed))
    scratch = Scratch(store.folder.parent / "checkpoints")
    parts = {"predictor": budget.predictor_steps, "probe": budget.probe_steps}
    jobs = [
        {"part": part, "sets": sets, "pushes": pushes, "steps": steps, "scratch": scratch}
        for part, steps in parts.items()
    ]
    predictor_weights, probe_weights = store.units(trained, jobs)

    data, labels = gather(store.units(training_frames, sets), len(sets))
    predictor, probe = Predictor(*data.shape), Probe(*data.shape)
    weights.freeze(predictor, predictor_weights)
    weights.freeze(probe, probe_weights)
    checkpoint = _checkpoint(scratch, jobs, budget.adapt_steps, trained.versions)
    adapt_probe(probe.requires_grad_(), predictor, data, labels, budget.adapt_steps, checkpoint)
    record = {
        "encoder": str(encoder),
        "encoder_key": encoder.key,
        "grid": data.shape[0],
        "channels": data.shape[1],
        "kitchens": len(kitchens),
        "frames": data.action.shape[0] * data.action.shape[1],
        "push_frames": len(pushes) * (1 + PUSHES * HORIZON),
        "budget": vars(budget),
        "exports": [kitchen.key for kitchen in exports],
    }
    del data

    # Finished in a folder of its own, so that an interrupted run leaves `out` as it was.
    draft = checkpoint.with_suffix("")
    tensors = weights.halved(predictor) | compression.load().cpu().state_dict()
    weights.save(draft / weights.PREDICTOR, tensors, record)
    weights.save(draft / weights.PROBE, weights.halved(probe), record)
    record |= _calibrate(store, draft, encoder, held_out, budget.candidates)
    limits = {name: torch.tensor(record[name]) for name in ("threshold", "margin")}
    for name, extra in ((weights.PREDICTOR, {}), (weights.PROBE, limits)):
        weights.save(out / name, load_file(draft / name) | extra, record)
    shutil.rmtree(draft)
    checkpoint.unlink(missing_ok=True)
    return record


def contact_threshold(score: ArrayLike, clearance: ArrayLike) -> float:
    """Of the thresholds that are as good as the best in all frames, the best near the obstacle."""
    score, clearance = np.asarray(score), np.asarray(clearance)
    thresholds = np.unique(score)

    def cleared(frames: np.ndarray) -> np.ndarray:
        """The share of these frames that each threshold calls free."""
        return np.sort(score[frames]).searchsorted(thresholds, "right") / max(frames.sum(), 1)

    free = clearance > 0
    overall, near = (
        (1 - cleared(~free) + cleared(frames)) / 2 for frames in (free, free & (clearance < NEAR))
    )
    good = overall >= overall.max() - ACCURACY_NOISE
    return float(thresholds[good][near[good].argmax()])


def _calibrate(
    store: Store, folder: Path, encoder: EncoderRef, kitchens: list[KitchenRef], count: int
) -> dict[str, float]:
    models = {"world": WeightsRef(folder, encoder), "probe": ProbeRef(folder), "count": count}
    rows = store.table(readings, [{"kitchen": kitchen, **models} for kitchen in kitchens])
    # A state that starts in contact makes every candidate collide, and would flatter the margin.
    mixed = rows[rows.groupby(["seed", "state"])["collided"].transform("mean") < 1]
    touching, collided = rows["clearance"] <= 0, mixed[mixed["collided"]]
    if mixed["collided"].nunique() < 2 or touching.nunique() < 2:
        raise OwpaError("too few contacts to calibrate the probe on: give it more kitchens")
    slack = mixed[["imagined_slack"]].clip(-0.05, 0.05)
    odds = LogisticRegression(C=np.inf).fit(100 * slack, mixed["collided"])
    return {
        # The chance of a collision is a half at this least clearance, and falls over this width.
        "even_clearance": float(-odds.intercept_[0] / odds.coef_[0, 0] / 100),
        "doubt_width": float(-1 / odds.coef_[0, 0] / 100),
        "threshold": contact_threshold(rows["contact_score"], rows["clearance"]),
        "margin": float(collided["imagined_slack"].quantile(1 - MISS_RATE)),
        "miss_rate": MISS_RATE,
        "validation_kitchens": len(kitchens),
        "validation_hand_error_mm": 1000 * float(rows["hand_error"].mean()),
    }
