"""Writes episodes as a LeRobot v3.0 data set, one episode at a time and without LeRobot."""

import json
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from fractions import Fraction
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
lazy import av
lazy import pyarrow as pa
lazy import pyarrow.parquet as pq

from owpa_utils.errors import OwpaError

FILES_PER_CHUNK, DATA_MB, VIDEO_MB = 1000, 100, 200  # LeRobot's defaults
# An open file's index stays in memory, so short episodes end a file before its size does.
EPISODES_PER_FILE = 1000
SAMPLE = 20_000  # rows kept for the whole set's quantiles, which are exact up to so many
QUANTILES = {"q01": 0.01, "q10": 0.10, "q50": 0.50, "q90": 0.90, "q99": 0.99}

_FILE = "chunk-{chunk_index:03d}/file-{file_index:03d}"
DATA_PATH, VIDEO_PATH = f"data/{_FILE}.parquet", f"videos/{{video_key}}/{_FILE}.mp4"
_EPISODES_PATH = f"meta/episodes/{_FILE}.parquet"
_CAMERA = "observation.images."
_ADDED = ("seed", "timestamp", "frame_index", "episode_index", "index", "task_index")


def write_dataset(folder: Path, episodes: Iterable[Mapping], fps: int, robot: str) -> None:
    """Write into an empty or new folder, which is left empty if anything fails.

    An episode has a `task` sentence, a `seed`, `frames` (for each camera, uint8 `[T, H, W, 3]`)
    and `columns` (for each feature, a float32 or bool array `[T, n]` and its n names).
    """
    if not isinstance(fps, int) or fps < 1:
        raise OwpaError(f"a data set's frame rate is a positive whole number, not {fps!r}")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise OwpaError(f"{folder} is not empty: choose a new folder for the data set")
        # This fails if another writer has come first, whose files must not be cleared below.
        (folder / "meta").mkdir()
        try:
            with ExitStack() as open_files:
                dataset = _Dataset(folder, fps, open_files)
                dataset.write(episodes)
            dataset.describe(robot)
        except BaseException:
            for name in ("data", "videos", "meta"):
                shutil.rmtree(folder / name, ignore_errors=True)
            raise
    except OSError as error:
        raise OwpaError(f"cannot write the data set in {folder}: {error}") from error


class _Dataset:
    def __init__(self, folder: Path, fps: int, open_files: ExitStack) -> None:
        self.folder, self.fps, self.open_files = folder, fps, open_files
        self.episodes = self.frames = 0
        self.tasks: dict[str, int] = {}
        self.features: dict[str, dict] = {}
        self.videos: dict[str, _Videos] = {}
        self.tables = open_files.enter_context(closing(_Tables(folder)))
        self.stats: dict[str, _Stats] = defaultdict(_Stats)

    def write(self, episodes: Iterable[Mapping]) -> None:
        # `map` lets go of each episode, so a batch holds only their small records.
        batches = batched(map(self._add, episodes), EPISODES_PER_FILE, strict=False)
        for number, records in enumerate(batches):
            place = _place(number)
            own = {f"meta/episodes/{key}": value for key, value in place.items()}
            table = pa.Table.from_pylist([record | own for record in records])
            pq.write_table(table, _new_file(self.folder, _EPISODES_PATH.format(**place)))
        if not self.episodes:
            raise OwpaError("a data set needs at least one episode")

    def _add(self, episode: Mapping) -> dict[str, Any]:
        features = _features(episode, self.fps)
        if self.episodes and features != self.features:
            raise OwpaError(f"episode {self.episodes} has other cameras or columns than the first")
        self.features = features
        columns = {name: values for name, (values, _) in episode["columns"].items()}
        length = len(columns["action"])
        frame = np.arange(length, dtype=np.int64)[:, None]
        columns |= {
            "seed": np.full_like(frame, episode["seed"]),
            "timestamp": (frame / self.fps).astype(np.float32),
            "frame_index": frame,
            "episode_index": np.full_like(frame, self.episodes),
            "index": self.frames + frame,
            "task_index": np.full_like(
                frame, self.tasks.setdefault(episode["task"], len(self.tasks))
            ),
        }
        record = {
            "episode_index": self.episodes,
            "tasks": [episode["task"]],
            "length": length,
            "dataset_from_index": self.frames,
            "dataset_to_index": self.frames + length,
            **_under("data", self.tables.add({name: columns[name] for name in sorted(columns)})),
        }
        for camera, frames in episode["frames"].items():
            key = _CAMERA + camera
            if key not in self.videos:
                videos = _Videos(self.folder, key, self.fps)
                self.videos[key] = self.open_files.enter_context(closing(videos))
            record |= _under(f"videos/{key}", self.videos[key].add(frames))
            # Like LeRobot, take a camera's statistics from a sample of its pixels, from 0 to 1.
            columns[key] = frames[:, ::4, ::4].reshape(-1, 3, 1, 1) / 255
        for name, values in columns.items():
            record |= _under(f"stats/{name}", self.stats[name].add(values, length))
        self.episodes, self.frames = self.episodes + 1, self.frames + length
        return record

    def describe(self, robot: str) -> None:
        meta = self.folder / "meta"
        # LeRobot reads this table with pandas, and expects the sentences to be its index.
        index = {"name": "task", "pandas_type": "unicode", "numpy_type": "object", "metadata": None}
        layout = {"index_columns": ["task"], "column_indexes": [], "columns": [index]}
        tasks = {"task_index": list(self.tasks.values()), "task": list(self.tasks)}
        table = pa.table(tasks, metadata={"pandas": json.dumps(layout)})
        pq.write_table(table, meta / "tasks.parquet")
        stats = {name: whole.summary(self.frames) for name, whole in self.stats.items()}
        (meta / "stats.json").write_text(json.dumps(stats, indent=1))
        info = {
            "codebase_version": "v3.0",
            "robot_type": robot,
            "fps": self.fps,
            "total_episodes": self.episodes,
            "total_frames": self.frames,
            "total_tasks": len(self.tasks),
            "splits": {"train": f"0:{self.episodes}"},
            "chunks_size": FILES_PER_CHUNK,
            "data_files_size_in_mb": DATA_MB,
            "video_files_size_in_mb": VIDEO_MB,
            "data_path": DATA_PATH,
            "video_path": VIDEO_PATH,
            "features": self.features,
        }
        # Last, so that a writer that was killed leaves nothing that opens as a data set.
        (meta / "info.json").write_text(json.dumps(info, indent=1))


def _features(episode: Mapping, fps: int) -> dict[str, dict]:
    """Checks an episode, and describes it as `info.json` does."""
    columns, features = episode["columns"], dict[str, dict]()
    if not {"action", "observation.state"} <= columns.keys() or not len(columns["action"][0]):
        raise OwpaError("an episode needs the columns action and observation.state, and a frame")
    length = len(columns["action"][0])
    for name, (values, names) in columns.items():
        if name in _ADDED or name.startswith(_CAMERA) or "/" in name:
            raise OwpaError(f"a column cannot be named {name}")
        shape, dtype = (length, len(names)), values.dtype.name
        if values.shape != shape or dtype not in ("float32", "bool"):
            raise OwpaError(f"{name} must be float32 or bool {shape}, not {dtype} {values.shape}")
        if not np.isfinite(values).all():
            raise OwpaError(f"{name} is not finite in the episode with seed {episode['seed']}")
        features[name] = {"dtype": dtype, "shape": [len(names)], "names": list(names)}
    for camera, frames in episode["frames"].items():
        if not re.fullmatch(r"[\w.-]+", camera):
            raise OwpaError(f"a camera cannot be named {camera!r}")
        shape_fits = frames.ndim == 4 and frames.shape[::3] == (length, 3)
        if frames.dtype != np.uint8 or not shape_fits or any(n % 2 for n in frames.shape[1:3]):
            raise OwpaError(
                f"camera {camera} must be uint8 ({length}, even height, even width, 3), "
                f"not {frames.dtype} {frames.shape}"
            )
        _, height, width, channels = frames.shape
        video = {"height": height, "width": width, "channels": channels, "fps": fps}
        video |= {"codec": "h264", "pix_fmt": "yuv420p"}
        features[_CAMERA + camera] = {
            "dtype": "video",
            "shape": [height, width, channels],
            "names": ["height", "width", "channels"],
            "info": {**_under("video", video, "."), "is_depth_map": False, "has_audio": False},
        }
    for name in _ADDED:
        dtype = "float32" if name == "timestamp" else "int64"
        features[name] = {"dtype": dtype, "shape": [1], "names": None}
    return features


class _Files:
    """Numbered files of whole episodes. The next episode is taken to be as large as the mean."""

    def __init__(self, folder: Path, template: str, megabytes: float) -> None:
        self.folder, self.template, self.limit = folder, template, megabytes * 2**20
        self.number, self.episodes, self.size = -1, 0, 0
        self.file: Any = None

    def turn(self) -> Path | None:
        """Counts an episode in, and gives the path of a new file if it needs one."""
        self.episodes += 1
        if self.file is not None:
            expected = self.size * self.episodes / (self.episodes - 1)
            if expected < self.limit and self.episodes <= EPISODES_PER_FILE:
                return None
        self.close()
        self.number, self.episodes, self.size = self.number + 1, 1, 0
        return _new_file(self.folder, self.template.format(**_place(self.number)))

    def close(self) -> None:
        if self.file is not None:
            self.file.close()


class _Tables(_Files):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder, DATA_PATH, DATA_MB)

    def add(self, columns: dict[str, np.ndarray]) -> dict[str, int]:
        table = pa.table({name: _arrow(values) for name, values in columns.items()})
        if path := self.turn():
            self.path, self.file = path, pq.ParquetWriter(path, table.schema)
        self.file.write_table(table)
        self.size = self.path.stat().st_size
        return _place(self.number)


class _Videos(_Files):
    def __init__(self, folder: Path, key: str, fps: int) -> None:
        super().__init__(folder, VIDEO_PATH.replace("{video_key}", key), VIDEO_MB)
        self.fps, self.frames = fps, 0

    def add(self, frames: np.ndarray) -> dict[str, float]:
        if path := self.turn():
            self.file, self.frames = av.open(path, "w"), 0
            # Training seeks at random, so every other frame is a key frame, as in LeRobot's own.
            # With no latency the encoder holds no frame back, so there is none to flush.
            options = {"g": "2", "crf": "20", "tune": "zerolatency", "threads": "1"}
            self.stream = self.file.add_stream("libx264", self.fps, options)
            codec = self.stream.codec_context
            codec.height, codec.width, codec.pix_fmt = *frames.shape[1:3], "yuv420p"
        first = self.frames
        for frame in frames:
            picture = av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), format="rgb24")
            picture.pts, picture.time_base = self.frames, Fraction(1, self.fps)
            if self.frames == first:  # so that an episode can be cut out without encoding it again
                picture.pict_type = av.video.frame.PictureType.I
            (packet,) = self.stream.encode(picture)
            self.size, self.frames = self.size + packet.size, self.frames + 1
            self.file.mux(packet)
        span = {"from_timestamp": first / self.fps, "to_timestamp": self.frames / self.fps}
        return _place(self.number) | span


class _Stats:
    """One feature's statistics over all episodes, in constant memory."""

    def __init__(self) -> None:
        self.rng, self.rows = np.random.default_rng(0), 0
        self.mean: Any = 0.0
        self.squares: Any = 0.0  # of differences from the mean
        self.low: Any = np.inf
        self.high: Any = -np.inf
        self.sample, self.lots = np.empty(0), np.empty(0)

    def add(self, values: np.ndarray, frames: int) -> dict[str, list]:
        """Takes in one episode's rows, and gives that episode's own statistics."""
        values = values.astype(float)
        low, high, mean, std = values.min(0), values.max(0), values.mean(0), values.std(0)
        share, shift = len(values) / (self.rows + len(values)), mean - self.mean
        self.squares = self.squares + len(values) * std**2 + self.rows * share * shift**2
        self.mean, self.rows = self.mean + share * shift, self.rows + len(values)
        self.low, self.high = np.minimum(self.low, low), np.maximum(self.high, high)
        # The rows that drew the lowest lots are a uniform sample of all rows so far.
        lots = np.concatenate([self.lots, self.rng.random(len(values))])
        rows = np.concatenate([self.sample.reshape(-1, *values.shape[1:]), values])
        kept = lots.argpartition(SAMPLE)[:SAMPLE] if len(lots) > SAMPLE else slice(None)
        self.sample, self.lots = rows[kept], lots[kept]
        return _summary(values, frames, min=low, max=high, mean=mean, std=std)

    def summary(self, frames: int) -> dict[str, list]:
        std = np.sqrt(self.squares / self.rows)
        return _summary(self.sample, frames, min=self.low, max=self.high, mean=self.mean, std=std)


def _summary(sample: np.ndarray, frames: int, **known: np.ndarray) -> dict[str, list]:
    known |= zip(QUANTILES, np.quantile(sample, list(QUANTILES.values()), axis=0), strict=True)
    return {name: value.tolist() for name, value in known.items()} | {"count": [frames]}


def _arrow(values: np.ndarray) -> pa.Array:
    """LeRobot stores a feature that is one number wide as a number, not as a list."""
    flat, width = pa.array(values.ravel()), values.shape[1]
    return flat if width == 1 else pa.FixedSizeListArray.from_arrays(flat, width)


def _place(number: int) -> dict[str, int]:
    return {"chunk_index": number // FILES_PER_CHUNK, "file_index": number % FILES_PER_CHUNK}


def _under(prefix: str, values: Mapping[str, Any], separator: str = "/") -> dict[str, Any]:
    return {prefix + separator + key: value for key, value in values.items()}


def _new_file(folder: Path, name: str) -> Path:
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    return folder / name
