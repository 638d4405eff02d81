import json

import mujoco
import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from test_archive import write
from test_chapters import run_small

from owpa_utils.cli import main
from owpa_utils.latent import optimise
from owpa_utils.latent.rollout_set import Experience, gather
from owpa_utils.latent.train_predictor import train_predictor
from owpa_utils.measurements.references import EncoderRef, ProbeRef, WeightsRef
from owpa_utils.measurements.training import contact_threshold
from owpa_utils.sim.furnish import furnish
from owpa_utils.sim.kitchens import load_kitchen
from owpa_utils.sim.seeds import stream


@pytest.mark.parametrize(("lost", "expected"), [(2, 2.0), (30, 0.0)])
def test_the_contact_threshold_serves_near_frames_only_at_little_cost_to_the_rest(lost, expected):
    """Raising it from 0 to 2 clears 1 of 10 near frames, and loses some of 1,000 contacts."""
    frames = {(0.0, 1.0): lost, (0.0, 3.0): 1000 - lost, (0.01, 2.0): 1, (0.01, 0.0): 9}
    frames[0.2, -1.0] = 990
    clearance, score = np.repeat(list(frames), list(frames.values()), axis=0).T
    assert contact_threshold(score, clearance) == expected


def units(label):
    rng = np.random.default_rng(0)
    shapes = {
        "hand": (13, 3),
        "clearance": (13, 2),
        "box": (2, 3),
        "points": (5, 3),
        "field": (5, 2),
    }
    for _ in range(3):
        unit = {
            "features": rng.normal(size=(13, 2, 3, 4, 32)),
            "action": rng.normal(0, 0.1, (13, 3)),
        }
        yield unit | {name: np.full(shape, label) for name, shape in shapes.items()}


def experience(label=0.1):
    data = gather(units(label), 3)[0]
    return data, Experience(data.features[:2, :, :1], data.action[:2], branches=3)


def same(a, b):
    return all(torch.equal(x, y) for x, y in zip(a.parameters(), b.parameters(), strict=True))


def test_the_predictor_learns_nothing_from_the_simulators_facts():
    clean, corrupt = (train_predictor(*experience(label), 3) for label in (0.1, np.nan))
    assert same(clean, corrupt)


def test_interrupted_training_resumes_to_the_same_weights(tmp_path, monkeypatch):
    data, checkpoint, save = experience(), tmp_path / "checkpoint", optimise._save
    whole = train_predictor(*data, 4)

    def save_and_die(path, tensors, optimisers):
        save(path, tensors, optimisers)
        if tensors["step"] == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(optimise, "SAVE_EVERY", 0)
    monkeypatch.setattr(optimise, "_save", save_and_die)
    with pytest.raises(KeyboardInterrupt):
        train_predictor(*data, 4, checkpoint)
    assert load_file(checkpoint)["step"] == 2
    assert same(train_predictor(*data, 4, checkpoint), whole)


def test_each_move_starts_from_the_right_frame():
    data, pushes = experience()
    assert pushes.before(torch.arange(1, 13)).tolist() == [0, 1, 2, 3, 0, 5, 6, 7, 0, 9, 10, 11]
    assert data.before(torch.arange(1, 13)).tolist() == [0, 1, 2, 3, 4, 5, 0, 7, 8, 9, 10, 11]


def test_one_command_trains_usable_weights_for_another_encoder(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("OWPA_WORKERS", "1")
    encoder = "facebook/dinov2-small@2"
    assert main(["train", "--budget", "tiny", "--encoder", encoder, "--out", str(tmp_path)]) == 0
    record = json.loads(capsys.readouterr().out)
    assert ProbeRef(tmp_path).load().margin == pytest.approx(record["margin"])
    model = WeightsRef(tmp_path, EncoderRef.parse(encoder)).load()
    assert model.encode(np.zeros((2, 168, 224, 3), np.uint8)).shape == (2, 12, 16, 96)


def test_exported_kitchens_are_trained_on_and_then_named_as_seen(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("OWPA_WORKERS", "1")
    for seed in (3, 6, 7):
        scene = furnish(load_kitchen(seed).layout, "unseen", stream(seed, "looks"))
        for texture in scene.spec.textures:  # MuJoCo cannot write one that is held in memory
            texture.data, texture.builtin = b"", mujoco.mjtBuiltin.mjBUILTIN_FLAT
        write(scene, tmp_path / f"{seed}.zip")
    folder, out = str(tmp_path), str(tmp_path / "weights")
    options = ["--budget", "tiny", "--kitchens", folder, "--seed", "7,6,3", "--out", out]
    assert main(["train", *options]) == 0
    record = json.loads(capsys.readouterr().out)
    assert (record["kitchens"], record["validation_kitchens"]) == (2, 1)

    numbers = run_small(
        "ranking", tmp_path, seed=record["exports"][0][0], kitchens=folder, predictor=out
    )
    assert -1 <= numbers["spearman_image"] <= 1
    assert "is not a fair test" in (tmp_path / "ranking.html").read_text(encoding="utf-8")
