import json
import shutil
import subprocess
import sys

import fake_robojepa
import numpy as np
import pytest
import torch
import transformers
from test_chapters import SMALL, run_small

from owpa_utils.api import load_monitor
from owpa_utils.errors import OwpaError
from owpa_utils.latent.compression import CHANNELS, Compression
from owpa_utils.latent.contract import broken_promises
from owpa_utils.latent.encoder import Encoder
from owpa_utils.latent.robojepa import RoboJepa
from owpa_utils.latent.world import Context, Wanted
from owpa_utils.measurements.episodes import Trial, episode
from owpa_utils.measurements.references import EncoderRef, KitchenRef, WeightsRef, world_ref
from owpa_utils.planning.cem import CEM
from owpa_utils.sim.cameras import Cameras


@pytest.fixture
def checkpoint(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "app.robo_jepa.world_model", fake_robojepa)
    (tmp_path / "config.json").write_text(json.dumps({}))
    (tmp_path / "encoder.pth.tar").touch()
    torch.save({"predictor": {"module.a": 0, "module.b": 0}}, tmp_path / "cooldown.pth.tar")
    return tmp_path


def two_moments(kitchen, size):
    frames, robot = [], []
    with Cameras(kitchen.sim, size) as cameras:
        for _ in range(2):
            frames.append(cameras())
            robot.append(kitchen.sim.robot_state())
            kitchen.sim.move([0, 0, 0.02])
    return np.array(frames), np.array(robot)


@pytest.mark.parametrize("name", ["builtin", "robojepa"])
def test_every_world_model_keeps_the_contract(name, checkpoint, kitchen):
    model = world_ref(name if name == "builtin" else str(checkpoint), EncoderRef()).load()
    assert broken_promises(model, *two_moments(kitchen, model.frame_size)) == []


def test_the_contract_finds_a_bad_cache_and_missing_weights(checkpoint, kitchen, monkeypatch):
    monkeypatch.setattr(fake_robojepa.WorldModel, "cache_error", 0.1)
    torch.save({"model": {"a": 0}}, checkpoint / "cooldown.pth.tar")
    cache, weights = broken_promises(RoboJepa(checkpoint), *two_moments(kitchen, (240, 320)))
    assert "cached and uncached" in cache
    assert "lacks b" in weights


def test_robojepa_gets_context_halved_actions_and_chunks(checkpoint, kitchen):
    model = RoboJepa(checkpoint, chunk=2)
    frames, robot = two_moments(kitchen, model.frame_size)
    features, actions = model.encode(frames), torch.rand(3, 2, 3)
    chunks = list(model.imagine(Context(features, robot), actions, Wanted(every_step=False)))
    assert [len(chunk) for chunk in chunks] == [2, 1]
    # The toy adds the translation to the features, so the sum tells which frame it began from.
    assert torch.allclose(chunks[1][0, 0], features[1] + actions[2].sum(0), atol=1e-5)
    assert [sent.shape[2] for sent in model.model.actions[:5]] == [14, 7, 7, 7, 7]


@pytest.mark.parametrize("name", ["scene", "kitchens", "ranking", "probe", "planning"])
def test_robojepa_runs_through_a_whole_chapter(name, checkpoint, monkeypatch):
    module = checkpoint / "checkout" / "app" / "robo_jepa" / "world_model.py"
    module.parent.mkdir(parents=True)
    shutil.copy(fake_robojepa.__file__, module)
    monkeypatch.setenv("PYTHONPATH", str(checkpoint / "checkout"))
    monkeypatch.setenv("OWPA_WORKERS", "1")
    numbers = run_small(name, checkpoint / "out", predictor=str(checkpoint), steps=1)
    assert isinstance(numbers[SMALL[name][1].split()[0].replace("no_box", "image")], float)
    page = (checkpoint / "out" / f"{name}.html").read_text(encoding="utf-8")
    assert checkpoint.name in page


def test_robojepa_is_searched_with_the_steps_counted(checkpoint):
    ref = world_ref(str(checkpoint), EncoderRef())
    trial = Trial(KitchenRef(3), "image", CEM(4, 2, 1, 1), ref, None, load_monitor(), steps=2)
    assert episode(trial=trial)["rows"].loc[0, "predictor_steps"] == 4 * 2 + 4 * 1 + 2


def test_weights_for_another_encoder_are_refused_with_the_command():
    with pytest.raises(OwpaError, match="owpa train --encoder facebook/vjepa2-vitl-fpc64-256"):
        _ = WeightsRef(encoder=EncoderRef("facebook/vjepa2-vitl-fpc64-256")).key


def test_a_vjepa2_model_encodes_each_frame_alone(tmp_path):
    sizes = {"hidden_size": 48, "num_attention_heads": 2, "num_hidden_layers": 1, "crop_size": 64}
    config = transformers.VJEPA2Config(
        **sizes, pred_hidden_size=48, pred_num_hidden_layers=1, pred_num_attention_heads=2
    )
    transformers.VJEPA2Model(config).save_pretrained(tmp_path)
    encoder = Encoder(str(tmp_path))
    frames = np.random.default_rng(0).integers(256, size=(3, 2, 240, 320, 3), dtype=np.uint8)
    features = encoder.encode(frames)
    assert features.shape == (3, 2, 4, 4, 48)
    assert torch.allclose(features[1, 1], encoder.encode(frames[1, 1]), atol=0.05)


def test_compression_keeps_a_low_rank_signal_whole():
    torch.manual_seed(0)
    full = torch.randn(20, 2, 3, 4, CHANNELS) @ torch.linalg.qr(torch.randn(128, CHANNELS))[0].T + 3
    kept = Compression.fit(full.split(7))(full)
    assert torch.allclose(
        (kept[0] - kept[1]).norm(dim=-1), (full[0] - full[1]).norm(dim=-1), atol=1e-3
    )


MEMORY = """
import resource, torch
from owpa_utils.latent.world import Context
from owpa_utils.measurements.references import WeightsRef
from owpa_utils.planning.costs import ImageCost, score
seen = torch.randn(1, 2, 12, 16, 96)
for count in (1024, 10240):
    score(WeightsRef().load(), Context(seen), ImageCost(seen), 0.1 * torch.randn(count, 5, 3))
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's peak memory, in kB")
def test_memory_does_not_grow_with_the_candidates():
    few, many = map(int, subprocess.check_output([sys.executable, "-c", MEMORY]).split())
    assert many < 4e6
    assert many < 1.15 * few
