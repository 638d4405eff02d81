import sys

import fake_robojepa
import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from owpa_utils.api import Context, OwpaError, Wanted, load_kitchen
from owpa_utils.latent.robojepa import ENCODER_FILE, RoboJepa


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "app.robo_jepa.world_model", fake_robojepa)
    monkeypatch.delenv("VJEPA2_HUB_REPO", raising=False)
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / ENCODER_FILE).touch()
    torch.save({"predictor": {"module.a": 0, "module.b": 0}}, tmp_path / "cooldown.pth.tar")
    return tmp_path


def context(moments=2):
    rng = np.random.default_rng(0)
    features = torch.tensor(rng.random((moments, 2, 3, 4, 3)), dtype=torch.float32)
    return Context(features, rng.random((moments, 14)))


def test_the_hands_quaternion_has_scipys_sign():
    sim = load_kitchen(3).sim
    start = sim.joints
    for turn in np.random.default_rng(0).uniform(-1, 1, (20, 7)):
        for joints in (start, start + turn):
            sim.set_joints(joints)
            hand = Rotation.from_matrix(sim.data.body("robot0_right_hand").xmat.reshape(3, 3))
            np.testing.assert_allclose(sim.robot_state()[10:13], hand.as_quat()[:3], atol=1e-6)


@pytest.mark.parametrize("cached", [True, False])
@pytest.mark.parametrize("moments", [1, 2])
@pytest.mark.parametrize("repeat", [1, 2, 3])
def test_a_long_rollout_stays_within_the_clips_it_was_trained_on(folder, repeat, moments, cached):
    world, seen = RoboJepa(folder, repeat, cached=cached), context(moments)
    actions = torch.rand(3, 32, 3, generator=torch.Generator().manual_seed(0))
    (imagined,) = world.imagine(seen, actions, Wanted())
    # The frame at 14 is the last with a next one to predict.
    assert max(world.model.positions) == 14
    # The toy adds each translation to the features, so a lost or repeated one shows.
    expected = seen.features[-1] + actions.cumsum(1)[:, :, None, None, None]
    torch.testing.assert_close(imagined, expected, atol=1e-4, rtol=0)
    hand = torch.tensor(seen.robot[-1, 7:10]).float() + actions.sum(1) - actions[:, -1] / repeat
    torch.testing.assert_close(world.model.states[-1][:, 7:10], hand, atol=1e-4, rtol=0)
    assert torch.equal(seen.features, context(moments).features)


def test_the_papers_horizon_is_one_clip(folder):
    world = RoboJepa(folder)
    list(world.imagine(context(), torch.rand(3, 5, 3), Wanted()))
    assert world.model.positions == list(range(11))


def test_its_promises_find_a_bad_cache_and_missing_weights(folder, monkeypatch):
    actions = torch.rand(3, 2, 3)
    assert list(RoboJepa(folder).promises(context(), actions).values()) == [True, True]
    monkeypatch.setattr(fake_robojepa.WorldModel, "cache_error", 0.1)
    torch.save({"model": {"a": 0}}, folder / "cooldown.pth.tar")
    assert RoboJepa(folder).promises(context(), actions) == {
        "cached and uncached rollouts agree": False,
        "the checkpoint has every weight (it lacks b)": False,
    }


@pytest.mark.parametrize(
    ("hubconf", "cause"),
    [
        (None, "hubconf.py"),
        ("", "Cannot find callable vjepa2_1_vit_gigantic_384"),
        ("dependencies = ['absent_package']", "absent_package"),
        ("raise OSError('no route\\nto host')", "no route to host"),
    ],
)
def test_a_failure_of_torch_hub_names_its_cause_and_cure(folder, monkeypatch, hubconf, cause):
    if hubconf is not None:
        (folder / "hubconf.py").write_text(hubconf)
    monkeypatch.setenv("VJEPA2_HUB_REPO", str(folder))
    monkeypatch.setattr(sys, "path", sys.path.copy())  # torch.hub leaves the clone on it
    with pytest.raises(OwpaError, match=f"^[^\n]*torch.hub.*{cause}.*set VJEPA2_HUB_REPO.*$"):
        _ = RoboJepa(folder).model


def test_a_damaged_checkpoint_is_not_blamed_on_torch_hub(folder, monkeypatch):
    def load(path, **_):
        return torch.load(folder / ENCODER_FILE)

    monkeypatch.setattr(fake_robojepa.WorldModel, "load_pretrained", load)
    with pytest.raises(OwpaError, match=f"cannot load {folder}"):
        _ = RoboJepa(folder).model
