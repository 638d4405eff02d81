import json
import os
import subprocess
import weakref
from pathlib import Path

import av
import numpy as np
import pandas as pd
import pytest

from owpa_utils.api import load_kitchen
from owpa_utils.cli import main
from owpa_utils.errors import OwpaError
from owpa_utils.training import lerobot
from owpa_utils.training.lerobot import write_dataset

FPS, SIDE = 5, "observation.images.side"
LEROBOT_PYTHON = os.environ.get("OWPA_LEROBOT_PYTHON")


def episode(seed, length=3):
    """Each frame has a colour of its own, so that one read from the wrong place shows."""
    rng = np.random.default_rng(seed)

    def film(height, width):
        colours = rng.integers(30, 226, (length, 1, 1, 3), dtype=np.uint8)
        return np.broadcast_to(colours, (length, height, width, 3))

    return {
        "task": f"reach goal {seed % 2}",
        "seed": seed,
        "frames": {"side": film(24, 32), "wrist": film(16, 16)},
        "columns": {
            "action": (rng.normal(size=(length, 3)).astype(np.float32), ["x", "y", "z"]),
            "observation.state": (rng.normal(size=(length, 2)).astype(np.float32), ["a", "b"]),
            "contact": (rng.random((length, 2)) < 0.5, ["obstacle", "kitchen"]),
            "next.done": (np.arange(length)[:, None] == length - 1, ["done"]),
        },
    }


EPISODES = [episode(100 + number, length) for number, length in enumerate([3, 1, 6, 5, 2, 4, 3])]
LENGTHS = [len(each["frames"]["side"]) for each in EPISODES]


def column(name):
    return np.concatenate([each["columns"][name][0] for each in EPISODES])


def colours(camera):
    return np.concatenate([each["frames"][camera][:, 0, 0] for each in EPISODES])


@pytest.fixture(params=["whole", "split by size", "split by count"])
def dataset(request, tmp_path, monkeypatch):
    limits = {
        "split by size": {"DATA_MB": 0.003, "VIDEO_MB": 0.0015, "FILES_PER_CHUNK": 2},
        "split by count": {"EPISODES_PER_FILE": 3, "FILES_PER_CHUNK": 2},
    }.get(request.param, {})
    for name, value in limits.items():
        monkeypatch.setattr(lerobot, name, value)
    write_dataset(tmp_path / "set", iter(EPISODES), FPS, "panda")
    for part in ("data", f"videos/{SIDE}"):
        files = list((tmp_path / "set" / part).glob("*/*"))
        assert len(files) in (range(2, len(EPISODES)) if limits else [1]), part
    return tmp_path / "set"


def table(folder):
    return pd.concat(map(pd.read_parquet, sorted(folder.glob("*/*.parquet"))))


def test_every_episode_is_where_its_record_says(dataset):
    info = json.loads((dataset / "meta/info.json").read_text())
    assert (info["total_episodes"], info["total_frames"]) == (len(EPISODES), sum(LENGTHS))
    assert table(dataset / "data")["index"].tolist() == list(range(sum(LENGTHS)))
    tasks = pd.read_parquet(dataset / "meta/tasks.parquet")
    records = table(dataset / "meta/episodes").to_dict("records")

    def path(template, record, part, **names):
        place = {key: record[f"{part}/{key}"] for key in ("chunk_index", "file_index")}
        return dataset / info[template].format(**place, **names)

    for record, given in zip(records, EPISODES, strict=True):
        rows = pd.read_parquet(path("data_path", record, "data")).set_index("index")
        rows = rows.loc[range(record["dataset_from_index"], record["dataset_to_index"])]
        for name, (values, names) in given["columns"].items():
            np.testing.assert_array_equal(np.vstack(rows[name].tolist()), values, strict=True)
            assert info["features"][name]["names"] == names
        assert set(rows["seed"]) == {given["seed"]}
        assert set(tasks.index[rows["task_index"]]) == {given["task"]}
        for camera, frames in given["frames"].items():
            key = f"observation.images.{camera}"
            with av.open(path("video_path", record, f"videos/{key}", video_key=key)) as video:
                at = {round(frame.time, 4): frame for frame in video.decode(video=0)}
            times = record[f"videos/{key}/from_timestamp"] + rows["timestamp"].astype(float)
            found = [at[round(time, 4)] for time in times]
            assert found[0].key_frame
            pictures = [frame.to_ndarray(format="rgb24").astype(int) for frame in found]
            np.testing.assert_allclose(pictures, frames, atol=6)


def test_the_statistics_are_those_of_all_frames(dataset):
    stats = json.loads((dataset / "meta/stats.json").read_text())
    assert stats.keys() == json.loads((dataset / "meta/info.json").read_text())["features"].keys()
    pixels = colours("side")[..., None, None] / 255
    for name, values in {"action": column("action").astype(float), SIDE: pixels}.items():
        for key in ("min", "max", "mean", "std"):
            np.testing.assert_allclose(stats[name][key], getattr(values, key)(0), strict=True)
        assert stats[name]["count"] == [sum(LENGTHS)]
    np.testing.assert_allclose(
        stats["action"]["q90"], np.quantile(column("action"), 0.9, axis=0), atol=1e-6
    )


def test_quantiles_are_sampled_from_the_whole_set(tmp_path, monkeypatch):
    monkeypatch.setattr(lerobot, "SAMPLE", 200)
    write_dataset(tmp_path, (episode(seed, 100) | {"frames": {}} for seed in range(10)), FPS, "")
    index = json.loads((tmp_path / "meta/stats.json").read_text())["index"]
    assert index["q50"][0] == pytest.approx(500, abs=100)


def test_episodes_are_let_go_once_written(tmp_path):
    def episodes():
        films = []
        for seed in range(5):
            assert all(film() is None for film in films[:-1])
            made = episode(seed)
            films.append(weakref.ref(made["frames"]["side"]))
            yield made

    write_dataset(tmp_path, episodes(), FPS, "panda")


def changed(part, name, value):
    made = episode(1)
    return made | {part: made[part] | {name: value}}


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (episode(1, 0), "and a frame"),
        (episode(1) | {"columns": {}}, "action and observation.state"),
        (changed("columns", "action", (np.zeros((3, 3)), list("xyz"))), "not float64"),
        (changed("columns", "contact", (np.zeros((2, 1), bool), ["a"])), r"not bool \(2, 1\)"),
        (changed("columns", "cost", (np.full((3, 1), np.nan, "f"), ["a"])), "not finite"),
        (changed("columns", "index", (np.zeros((3, 1), bool), ["a"])), "named index"),
        (changed("frames", "side", np.zeros((3, 25, 32, 3), np.uint8)), "even height"),
        (changed("frames", "side", np.zeros((3, 26, 32, 3), np.uint8)), "than the first"),
        (changed("frames", "a/b", np.zeros((3, 24, 32, 3), np.uint8)), "named 'a/b'"),
    ],
)
def test_a_bad_episode_is_named_and_leaves_nothing(tmp_path, bad, cause):
    with pytest.raises(OwpaError, match=cause):
        write_dataset(tmp_path, [episode(0), bad], FPS, "panda")
    assert not list(tmp_path.iterdir())


def test_no_episodes_no_rate_and_a_used_folder_are_refused(tmp_path):
    with pytest.raises(OwpaError, match="at least one episode"):
        write_dataset(tmp_path, [], FPS, "panda")
    with pytest.raises(OwpaError, match="frame rate"):
        write_dataset(tmp_path, EPISODES, 0, "panda")
    (tmp_path / "data").write_text("mine")
    for folder, cause in ((tmp_path, "not empty"), (tmp_path / "data", "cannot write")):
        with pytest.raises(OwpaError, match=cause):
            write_dataset(folder, EPISODES, FPS, "panda")
    assert (tmp_path / "data").read_text() == "mine"


@pytest.fixture(scope="module")
def collected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("collected")
    options = ["--seed", "3,6", "--moves", "3", "--size", "48", "64", "--out", str(folder)]
    assert main(["collect", *options]) == 0
    return folder


def test_collected_actions_replay_to_the_recorded_states(collected):
    rows = table(collected / "data")
    assert rows["seed"].tolist() == [3] * 6 + [6] * 6
    for _, one in rows.groupby("episode_index"):
        sim = load_kitchen(one["seed"].iloc[0]).sim
        sim.set_joints(one["observation.state"].iloc[0])
        for _, row in one.iterrows():
            assert row["observation.environment_state"][:3] == pytest.approx(sim.hand, abs=2e-3)
            move = sim.move(row["action"])
            assert row["next.contact"] == (move.hit_obstacle or move.hit_kitchen)


def read_by_lerobot(folder, cache):
    command = [LEROBOT_PYTHON, "-I", Path(__file__).with_name("lerobot_check.py"), folder]
    own_cache = os.environ | {"HF_DATASETS_CACHE": str(cache)}
    return json.loads(subprocess.check_output(command, env=own_cache))


needs_lerobot = pytest.mark.skipif(
    not LEROBOT_PYTHON, reason="set OWPA_LEROBOT_PYTHON to a Python with LeRobot"
)


@needs_lerobot
def test_lerobots_own_loader_reads_what_owpa_collect_wrote(collected, tmp_path):
    read, rows = read_by_lerobot(collected, tmp_path), table(collected / "data")
    assert [record["length"] for record in read["episodes"]] == [3] * 4
    for frame, (_, row) in zip(read["frames"], rows.iterrows(), strict=True):
        for name, value in row.items():
            np.testing.assert_array_equal(frame[name], value)
        drawn = load_kitchen(frame["seed"]).frames(frame["observation.state"], (48, 64))
        for camera, picture in zip(("side", "wrist"), drawn, strict=True):
            seen = frame[f"observation.images.{camera}"]
            assert seen["shape"] == [3, 48, 64]
            np.testing.assert_allclose(255 * np.array(seen["mean"]), picture.mean((0, 1)), atol=4)


@needs_lerobot
def test_lerobots_own_loader_reads_it(dataset, tmp_path):
    read = read_by_lerobot(dataset, tmp_path / "cache")
    frames = pd.DataFrame(read["frames"])
    assert [record["length"] for record in read["episodes"]] == LENGTHS
    for name in EPISODES[0]["columns"]:
        np.testing.assert_array_equal(np.vstack(frames[name].tolist()), column(name))
    for name in ("task", "seed"):
        assert list(frames[name]) == list(np.repeat([each[name] for each in EPISODES], LENGTHS))
    for camera in ("side", "wrist"):
        means = [picture["mean"] for picture in frames[f"observation.images.{camera}"]]
        np.testing.assert_allclose(255 * np.array(means), colours(camera), atol=6)
    assert frames.loc[0, SIDE]["shape"] == [3, 24, 32]
    np.testing.assert_allclose(read["stats"]["action"]["std"], column("action").std(0), rtol=1e-5)
