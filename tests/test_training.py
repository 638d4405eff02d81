import json

import mujoco
import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from test_archive import write
from test_chapters import run_small

from owpa_utils.api import (
    Arcs,
    broken_probe_promises,
    declared_cost,
    encode,
    load_kitchen,
    load_models,
    named_world,
    run_episode,
)
from owpa_utils.chapter.store import Store
from owpa_utils.cli import main
from owpa_utils.sim.furnish import furnish
from owpa_utils.sim.seeds import stream
from owpa_utils.sim.workspace import HOME
from owpa_utils.training import optimise
from owpa_utils.training.calibrate import contact_threshold
from owpa_utils.training.data import Transitions, gather
from owpa_utils.training.pipeline import BUDGETS, fit_probe
from owpa_utils.training.predictor import train_predictor
from owpa_utils.training.probe import train_probe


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
    return data, Transitions(data.features[:2, :, :1], data.action[:2], branches=3)


def same(a, b):
    return all(torch.equal(x, y) for x, y in zip(a.parameters(), b.parameters(), strict=True))


def test_the_predictor_learns_nothing_from_the_simulators_facts():
    clean, corrupt = (train_predictor(*experience(label), 3) for label in (0.1, np.nan))
    assert same(clean, corrupt)


@pytest.mark.parametrize("train", [train_predictor, train_probe])
def test_interrupted_training_resumes_to_the_same_weights(tmp_path, monkeypatch, train):
    data = experience() if train is train_predictor else gather(units(0.1), 3)
    checkpoint, save, saved = tmp_path / "checkpoint", optimise._save, []
    whole = train(*data, 4)
    assert not same(train(*data, 3), whole)

    def save_and_die(path, tensors, optimisers):
        save(path, tensors, optimisers)
        saved.append(int(tensors["step"]))
        if saved[-1] == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(optimise, "SAVE_EVERY", 0)
    monkeypatch.setattr(optimise, "_save", save_and_die)
    with pytest.raises(KeyboardInterrupt):
        train(*data, 4, checkpoint)
    assert load_file(checkpoint)["step"] == 2
    assert same(train(*data, 4, checkpoint), whole)
    assert saved == [1, 2, 3, 4]


def test_training_uses_no_bfloat16_where_it_would_be_emulated(monkeypatch):
    kinds, addmm = set(), torch.addmm
    monkeypatch.setattr(optimise, "fast_dtype", lambda: torch.float32)
    monkeypatch.setattr(torch, "addmm", lambda *a, **k: kinds.add(a[0].dtype) or addmm(*a, **k))
    train_probe(*gather(units(0.1), 3), 1)
    assert kinds == {torch.float32}


def toy_units(seed, count):
    """Sets whose every patch is a fixed mixture of the hand's three coordinates."""
    rng, mixture = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(3, 32))
    for _ in range(count):
        offsets = rng.uniform(-0.08, 0.08, (13, 3))
        unit = next(units(0.1)) | {"hand": HOME + offsets}
        unit["action"] = offsets - offsets[[0, 0, 1, 2, 3, 4, 5, 0, 7, 8, 9, 10, 11]]
        unit["features"] = np.tile((12 * offsets @ mixture)[:, None, None, None], (1, 2, 2, 2, 1))
        yield unit


def test_a_trained_probe_reads_new_frames_far_better_than_a_guess():
    probe, (data, labels) = (
        train_probe(*gather(toy_units(1, 20), 20), 60),
        gather(toy_units(2, 5), 5),
    )
    error = (probe.read(data.features).hand - labels.hand).norm(dim=-1).mean()
    guess = (labels.hand.mean((0, 1)) - labels.hand).norm(dim=-1).mean()
    assert error < 0.4 * guess


def test_a_trained_predictor_has_learned_what_actions_do():
    data, new = (gather(toy_units(seed, 20), 20)[0] for seed in (1, 2))
    model = train_predictor(data, Transitions(data.features[:, :, :1], data.action), 100)
    (before, after), action = new.features[:, :2].float().unbind(1), new.action[:, 1]
    with torch.no_grad():
        (pose, code), (end, _) = model.encode(before), model.encode(after)
        foreseen = model.decode(before, pose, code, model.step(pose, code, action))
    assert (end - pose - action).norm() < 0.15 * action.norm()
    # So few steps teach the decoder only the typical frame, which no action improves on.
    assert (foreseen - after).abs().mean() < 0.75 * (before - after).abs().mean()


@pytest.mark.xdist_group("foreign")  # the chapters on this model use the same probe
def test_a_probe_is_fitted_to_a_foreign_model_and_plans_with_it(kitchen, monkeypatch):
    monkeypatch.setenv("OWPA_WORKERS", "1")
    world = named_world("foreign_model:factory")
    probe = fit_probe(Store(), world, BUDGETS["tiny"])
    features = encode(kitchen, world, [kitchen.task.start_joints, kitchen.task.goal_joints])
    assert (probe.record["grid"], probe.record["channels"]) == ([5, 7], 12)
    assert broken_probe_promises(probe, features) == []
    episode = run_episode(kitchen, world, declared_cost(kitchen, probe), Arcs(), steps=1)
    assert episode.predictor_steps > 0
    assert fit_probe(Store(), world, BUDGETS["tiny"]).key == probe.key


def test_each_move_starts_from_the_right_frame():
    data, pushes = experience()
    assert pushes.before(torch.arange(1, 13)).tolist() == [0, 1, 2, 3, 0, 5, 6, 7, 0, 9, 10, 11]
    assert data.before(torch.arange(1, 13)).tolist() == [0, 1, 2, 3, 4, 5, 0, 7, 8, 9, 10, 11]


def test_one_command_trains_usable_weights_for_another_encoder(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("OWPA_WORKERS", "1")
    encoder = "facebook/dinov2-small@2"
    assert main(["train", "--budget", "tiny", "--encoder", encoder, "--out", str(tmp_path)]) == 0
    record = json.loads(capsys.readouterr().out)
    model, probe = load_models(tmp_path, encoder)
    assert probe.margin == pytest.approx(record["margin"])
    assert model.encode(np.zeros((2, 168, 224, 3), np.uint8)).shape == (2, 12, 16, 96)


def test_exported_kitchens_are_trained_on_and_then_named_as_seen(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("OWPA_WORKERS", "1")
    for seed in (3, 6, 7):
        scene = furnish(load_kitchen(seed).task.layout, "unseen", stream(seed, "looks"))
        for texture in scene.spec.textures:  # MuJoCo cannot write one that is held in memory
            texture.data, texture.builtin = b"", mujoco.mjtBuiltin.mjBUILTIN_FLAT
        write(scene, tmp_path / f"{seed}.zip")
    folder, out = str(tmp_path), str(tmp_path / "weights")
    options = ["--budget", "tiny", "--kitchens", folder, "--seed", "7,6,3", "--out", out]
    encoder = "facebook/dinov2-small@1"  # the quickest
    assert main(["train", *options, "--encoder", encoder]) == 0
    record = json.loads(capsys.readouterr().out)
    assert (record["kitchens"], record["validation_kitchens"]) == (2, 1)

    given = {"kitchens": folder, "predictor": out, "encoder": encoder}
    numbers = run_small("ranking", tmp_path, seed=record["exports"][0][0], **given)
    assert -1 <= numbers["spearman_image"] <= 1
    assert "is not a fair test" in (tmp_path / "ranking.html").read_text(encoding="utf-8")
