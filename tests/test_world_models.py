import json
import shutil
import sys

import fake_robojepa
import foreign_model
import numpy as np
import pytest
import torch
import transformers
from conftest import python
from test_chapters import SMALL, run_small

from owpa_utils.api import (
    CEM,
    HAND,
    Context,
    Descent,
    ImageCost,
    OwpaError,
    State,
    Wanted,
    broken_probe_promises,
    broken_promises,
    check_world,
    goal_images,
    load_models,
    load_monitor,
    named_encoder,
    named_world,
    run_episode,
)
from owpa_utils.latent import encoder
from owpa_utils.latent.compression import CHANNELS, Compression
from owpa_utils.latent.encoder import Encoder
from owpa_utils.latent.hub import DEFAULT_ENCODER, model_folder
from owpa_utils.latent.robojepa import RoboJepa


@pytest.fixture
def checkpoint(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "app.robo_jepa.world_model", fake_robojepa)
    (tmp_path / "config.json").write_text(json.dumps({}))
    (tmp_path / "encoder.pth.tar").touch()
    torch.save({"predictor": {"module.a": 0, "module.b": 0}}, tmp_path / "cooldown.pth.tar")
    return tmp_path


def two_moments(kitchen, size):
    frames, robot = [], []
    for _ in range(2):
        frames.append(kitchen.frames(size=size))
        robot.append(kitchen.sim.robot_state())
        kitchen.sim.move([0, 0, 0.02])
    return np.array(frames), np.array(robot)


@pytest.mark.parametrize("name", ["builtin", "robojepa", "foreign_model:factory"])
def test_every_world_model_keeps_the_contract(name, checkpoint, kitchen):
    model = named_world(checkpoint if name == "robojepa" else name).build()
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
    numbers = run_small(name, checkpoint / "out", predictor=str(checkpoint), steps=1, budget="tiny")
    assert isinstance(numbers[SMALL[name][1].split()[0].replace("no_box", "image")], float)
    page = (checkpoint / "out" / f"{name}.html").read_text(encoding="utf-8")
    assert checkpoint.name in page


def test_robojepa_is_searched_with_the_steps_counted(checkpoint, kitchen):
    world = named_world(checkpoint)
    cost = ImageCost(goal_images(kitchen, world))
    episode = run_episode(kitchen, world, cost, CEM(4, 2, 1, 1), load_monitor(), steps=2)
    assert episode.predictor_steps == 4 * 2 + 4 * 1 + 2


def test_a_model_without_gradients_plans_by_search_and_says_so_to_descent(kitchen):
    world, probe = load_models("foreign_model:factory")
    cost = ImageCost(goal_images(kitchen, world))
    assert probe is None
    assert len(run_episode(kitchen, world, cost, CEM(8, 2, 1, 1), steps=2).steps) == 2
    with pytest.raises(OwpaError, match="no finite gradient"):
        run_episode(kitchen, world, cost, Descent(), steps=1)

    class AlsoShort(ImageCost):
        def __call__(self, imagined, actions):
            return super().__call__(imagined, actions) + actions.square().sum((1, 2))

    with pytest.raises(OwpaError, match="the world model has no finite gradient"):
        run_episode(kitchen, world, AlsoShort(goal_images(kitchen, world)), Descent(), steps=1)


GOOD = foreign_model.factory()


def rolled(context, actions, wanted):
    return torch.cat(list(GOOD.imagine(context, actions, wanted)))


def changes_its_context(context, actions, wanted):
    yield rolled(context, actions, wanted)
    context.features.add_(1e-4)


@pytest.mark.parametrize(
    ("member", "value", "cause"),
    [
        ("frame_size", 64, "height and width"),
        ("encode", lambda f: GOOD.encode(f).numpy(), "encode gave a ndarray"),
        ("encode", lambda f: GOOD.encode(f).flatten(-3), "encode gave a Tensor of shape"),
        ("encode", lambda f: GOOD.encode(f) + len(f), "encoded independently"),
        ("encode", lambda f: GOOD.encode(f) + f.shape[-4], "side camera alone"),
        ("imagine", rolled, "must yield chunks"),
        ("imagine", lambda *given: [rolled(*given).numpy()], "must yield tensors"),
        ("imagine", lambda *given: [rolled(*given)[1:]], "for 2 of 3 candidates"),
        ("imagine", lambda *given: [rolled(*given)[..., :3]], "imagine gave shape"),
        ("imagine", lambda *given: [rolled(*given) * np.nan], "finite"),
        ("imagine", lambda c, a, w: [rolled(c, 0 * a, w)], "actions matter"),
        ("imagine", lambda c, a, w: [rolled(c, a, w) + len(a)], "candidates are independent"),
        ("imagine", lambda c, a, w: [rolled(c, a, w) + a.shape[1]], "earlier steps alone"),
        ("imagine", lambda c, a, w: [rolled(c, a, Wanted(w.every_step))], "part that is wanted"),
        ("imagine", changes_its_context, "context unchanged"),
    ],
)
def test_the_contract_names_what_a_model_gets_wrong(kitchen, member, value, cause):
    model = foreign_model.factory()
    setattr(model, member, value)
    with pytest.raises(OwpaError, match=cause):
        check_world(model, kitchen)


def test_the_probes_contract(kitchen, world, probe, monkeypatch):
    features = world.encode(two_moments(kitchen, world.frame_size)[0])
    assert broken_probe_promises(probe, features) == []
    read = probe.read
    monkeypatch.setattr(probe, "read", lambda f: State({HAND: read(f).hand + len(f)}))
    (broken,) = broken_probe_promises(probe, features)
    assert "independently" in broken


def test_a_users_model_is_keyed_on_its_source_and_version(tmp_path, monkeypatch):
    def key(source):
        (tmp_path / "my_model.py").write_text(source)
        return named_world("my_model:factory").key

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    assert key("version = 1") == key("version = 1") != key("version = 1\nwidth = 2")
    assert key("width = 2") != key("width = 2")
    for source, cause in {
        "1 / 0": "my_model:factory: ZeroDivisionError",
        "version = 1": "no function or class named factory",
        "factory = dict": "`frame_size`",
    }.items():
        with pytest.raises(OwpaError, match=cause):
            key(source)
            load_models("my_model:factory")


def test_weights_for_another_encoder_are_refused_with_the_command():
    with pytest.raises(OwpaError, match="owpa train --encoder facebook/vjepa2-vitl-fpc64-256"):
        load_models(encoder="facebook/vjepa2-vitl-fpc64-256")


def save_small_vjepa2(folder, seed):
    torch.manual_seed(seed)
    sizes = {"hidden_size": 48, "num_attention_heads": 2, "num_hidden_layers": 1, "crop_size": 64}
    config = transformers.VJEPA2Config(
        **sizes, pred_hidden_size=48, pred_num_hidden_layers=1, pred_num_attention_heads=2
    )
    transformers.VJEPA2Model(config).save_pretrained(folder)


def test_a_vjepa2_model_encodes_each_frame_alone(tmp_path):
    save_small_vjepa2(tmp_path, 0)
    model = Encoder(str(tmp_path))
    frames = np.random.default_rng(0).integers(256, size=(3, 2, 240, 320, 3), dtype=np.uint8)
    features = model.encode(frames)
    assert features.shape == (3, 2, 4, 4, 48)
    assert torch.allclose(features[1, 1], model.encode(frames[1, 1]), atol=0.05)


def test_a_named_encoder_follows_its_files_whatever_the_working_folder(tmp_path, monkeypatch):
    frame = np.random.default_rng(0).integers(256, size=(240, 320, 3), dtype=np.uint8)
    save_small_vjepa2(tmp_path / "mine", 0)
    monkeypatch.chdir(tmp_path)
    named = named_encoder("mine")
    monkeypatch.chdir(tmp_path / "mine")
    key, features = named.key, named.encode(frame)
    save_small_vjepa2(tmp_path / "mine", 1)
    assert named.key != key
    assert not torch.allclose(named.encode(frame), features, atol=0.1)
    assert torch.equal(named.encode(frame), Encoder(str(tmp_path / "mine")).encode(frame))


@pytest.mark.parametrize("blocks", [None, 12])
def test_our_dinov2_is_the_one_in_transformers(kitchen, monkeypatch, blocks):
    monkeypatch.setattr(encoder, "fast_dtype", lambda: torch.float32)
    # Given as a folder, the same weights are run by transformers.
    names = DEFAULT_ENCODER, str(model_folder(DEFAULT_ENCODER))
    ours, theirs = (Encoder(name, blocks).encode(kitchen.frames()) for name in names)
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=0)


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
from owpa_utils.latent.models import named_world
from owpa_utils.planning.costs import ImageCost, score
seen = torch.randn(1, 2, 12, 16, 96)
for count in (1024, 10240):
    score(named_world(), Context(seen), ImageCost(seen), 0.1 * torch.randn(count, 5, 3))
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's peak memory, in kB")
def test_memory_does_not_grow_with_the_candidates():
    few, many = map(int, python(MEMORY).stdout.split())
    assert many < 4e6
    assert many < 1.15 * few
