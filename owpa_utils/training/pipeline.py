"""From kitchens to weights. Each stage is a unit in the `store` it is given, so it resumes."""

import hashlib
import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
lazy import torch

from owpa_utils.errors import OwpaError
from owpa_utils.latent.models import PREDICTOR, PROBE, NamedEncoder, TrainedProbe, TrainedWorld
from owpa_utils.latent.world import encode, tensor
from owpa_utils.locations import user_folder
from owpa_utils.sim.kitchens import Kitchen
from owpa_utils.sim.seeds import TRAINING, VALIDATION
from owpa_utils.training.collect import Arrays, favoured, labelled
lazy from owpa_utils.latent import weights
lazy from owpa_utils.latent.compression import Compression
lazy from owpa_utils.latent.patch_probe import PatchProbe
lazy from owpa_utils.latent.predictor import Predictor
lazy from owpa_utils.training.calibrate import thresholds, trial_readings
lazy from owpa_utils.training.data import Transitions, gather, stack
lazy from owpa_utils.training.predictor import train_predictor
lazy from owpa_utils.training.probe import adapt_probe, train_probe

PUSHES = 8  # favoured sequences in a kitchen
VARIANCE = 3.0  # of a compressed channel of DINOv2's, for which the probe's training was tuned
Units = Any  # stored results: a sequence that is read on demand, and has a `key`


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
    candidates: int = 32


BUDGETS = {
    "full": Budget(),
    "small": Budget(300, 150, 40, 2000, 2000, 200, 10),
    "tiny": Budget(3, 2, 2, 4, 4, 2, 2, 8),
}


def principal_axes(kitchens: Sequence[Kitchen], model: Any, variance: float | None) -> Any:
    batches = (encode(each, model, labelled(each)["joints"][1::4]) for each in kitchens)
    return Compression.fit(batches, variance).state_dict()


def _compressed(features: Any, axes: Units) -> Any:
    return Compression(*(tensor(axes[0][name]) for name in ("mean", "axes")))(features).half()


def training_frames(kitchen: Kitchen, repeat: int, model: Any, axes: Units) -> Arrays:
    unit = labelled(kitchen, repeat)
    return unit | {"features": _compressed(encode(kitchen, model, unit["joints"]).float(), axes)}


def push_frames(kitchen: Kitchen, repeat: int, model: Any, axes: Units) -> Arrays:
    """The side camera alone, which is enough to see where each move ended, at half the cost."""
    unit = favoured(kitchen, PUSHES, repeat)
    side = encode(kitchen, model, unit["joints"], cameras=1)
    return {"action": unit["action"], "features": _compressed(side, axes)}


def _named(folder: str, *identity: Any) -> Path:
    text = json.dumps(identity, default=lambda units: units.key)
    return user_folder() / folder / hashlib.sha256(text.encode()).hexdigest()[:20]


def trained(part: str, sets: Units, steps: int, given: Units = None) -> Any:
    """The weights of the "predictor", `given` its pushes; of the "probe"; or of the probe
    "adapted" to imagined frames, `given` the other two.
    """
    data, labels = gather(sets, len(sets))
    checkpoint = _named("checkpoints", part, sets, steps, given)
    model: Any
    if part == "predictor":
        pushes = Transitions(**stack(given, len(given)), branches=PUSHES)
        model = train_predictor(data, pushes, steps, checkpoint)
    elif part == "probe":
        model = train_probe(data, labels, steps, checkpoint)
    else:
        predictor = weights.freeze(Predictor(*data.shape), given[0])
        model = weights.freeze(PatchProbe(*data.shape), given[1]).requires_grad_()
        adapt_probe(model, predictor, data, labels, steps, checkpoint)
    checkpoint.unlink(missing_ok=True)
    return weights.halved(model)


def _collect(
    store: Any, kitchens: list[Kitchen], model: Any, budget: Budget, variance: float | None = None
) -> tuple[Units, list[dict[str, Any]], Units, dict[str, Any]]:
    """The compression, the job for each set of frames, those sets, and a record of them."""
    job = {"kitchens": kitchens[: budget.axes_kitchens], "model": model, "variance": variance}
    axes = store.map(principal_axes, [job])
    jobs = [
        {"kitchen": kitchen, "repeat": repeat, "model": model, "axes": axes}
        for repeat in range(-(-budget.kitchens // len(kitchens)))
        for kitchen in kitchens
    ]
    sets = store.map(training_frames, jobs)
    frames, _, *grid, channels = sets[0]["features"].shape
    sizes = {"kitchens": len(kitchens), "frames": frames * len(sets), "push_frames": 0}
    return axes, jobs, sets, {"grid": grid, "channels": channels, **sizes, "budget": vars(budget)}


def _save(path: Path, record: dict[str, Any], *parts: dict[str, Any]) -> None:
    tensors = {name: torch.tensor(value) for part in parts for name, value in part.items()}
    weights.save(path, tensors, record)


def _calibrated(
    store: Any,
    probe: dict[str, Any],
    record: dict[str, Any],
    world: Any,
    kitchens: list[Kitchen],
    out: Path,
) -> dict[str, Any]:
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out) as draft:  # a cluster's workers can read it there
        _save(Path(draft, PROBE), record, probe)
        given = {"world": world, "count": record["budget"]["candidates"]}
        given["probe"] = TrainedProbe(Path(draft))
        jobs = [{"kitchen": k, "state": state, **given} for k in kitchens for state in range(4)]
        limits = thresholds(list(store.map(trial_readings, jobs)))
    record = record | limits | {"validation_kitchens": len(kitchens)}
    _save(out / PROBE, record, probe, {n: np.float32(limits[n]) for n in ("threshold", "margin")})
    return record


def _generated(budget: Budget) -> tuple[list[Kitchen], list[Kitchen]]:
    held_out = VALIDATION[: budget.validation_kitchens]
    return list(map(Kitchen, TRAINING[: budget.kitchens])), list(map(Kitchen, held_out))


def train(
    store: Any, out: Path, encoder: NamedEncoder, budget: Budget, exports: Sequence[Kitchen] = ()
) -> dict[str, Any]:
    """Writes both weights files into `out`, and returns the probe's record.

    With `exports`, it trains on those, several times over, and keeps a fifth back to calibrate on.
    """
    kitchens, held_out = _generated(budget)
    if len(exports) == 1:
        raise OwpaError("training needs at least two kitchens, since one is kept to calibrate on")
    if exports:
        spare = max(1, len(exports) // 5)
        kitchens, held_out = list(exports[:-spare]), list(exports[-spare:])
    axes, jobs, sets, record = _collect(store, kitchens, encoder, budget)
    pushes = store.map(push_frames, jobs[: budget.push_kitchens])
    side_by_side = [
        {"part": "predictor", "sets": sets, "steps": budget.predictor_steps, "given": pushes},
        {"part": "probe", "sets": sets, "steps": budget.probe_steps},
    ]
    both = store.map(trained, side_by_side)
    last = {"part": "adapted", "sets": sets, "steps": budget.adapt_steps, "given": both}
    (probe,) = store.map(trained, [last], alone=True)
    record |= {
        "encoder": str(encoder),
        "encoder_key": encoder.trained_on,
        "push_frames": len(pushes) * len(pushes[0]["action"]),
        "exports": [kitchen.key[:2] for kitchen in exports],
    }
    _save(out / PREDICTOR, record, both[0], axes[0])
    return _calibrated(store, probe, record, TrainedWorld(out, encoder), held_out, out)


def fit_probe(store: Any, world: Any, budget: Budget) -> TrainedProbe:
    """A probe for a world model that has none, trained and calibrated on its own features."""
    kitchens, held_out = _generated(budget)
    axes, _, sets, record = _collect(store, kitchens, world, budget, VARIANCE)
    probe = store.map(trained, [{"part": "probe", "sets": sets, "steps": budget.probe_steps}])
    folder = _named("probes", probe, vars(budget))
    if store.since or not (folder / PROBE).is_file():
        _calibrated(store, probe[0] | axes[0], record | {"exports": []}, world, held_out, folder)
    return TrainedProbe(folder)
