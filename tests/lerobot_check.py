"""Prints, as JSON, what LeRobot's own loader reads from a data set.

    PYTHON tests/lerobot_check.py DIR

PYTHON is that of an environment with `lerobot[dataset]`. This imports nothing of ours.
"""

import json
import os
import sys
from importlib.metadata import version
from pathlib import Path


def read(folder: Path) -> dict:
    """Every frame's columns. A picture is given as its shape and its mean colour, from 0 to 1."""
    # LeRobot would otherwise ask its hub for whatever the folder lacks.
    os.environ["HF_HUB_OFFLINE"] = "1"
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    # The default decoder needs FFmpeg's libraries on the system, and this one brings its own.
    dataset = LeRobotDataset("local/check", root=folder, video_backend="pyav")
    meta = dataset.meta

    def plain(name, value):
        if name in meta.camera_keys:
            return {"shape": list(value.shape), "mean": value.mean((1, 2)).tolist()}
        return value if isinstance(value, str) else value.tolist()

    return {
        "lerobot": version("lerobot"),
        "fps": meta.fps,
        "robot": meta.robot_type,
        "length": len(dataset),
        "features": meta.features,
        "tasks": list(meta.tasks.index),
        "episodes": list(meta.episodes),
        "stats": {
            name: {key: value.tolist() for key, value in stats.items()}
            for name, stats in meta.stats.items()
        },
        "frames": [
            {name: plain(name, value) for name, value in dataset[index].items()}
            for index in range(len(dataset))
        ],
    }


if __name__ == "__main__":
    if len(sys.argv) != 2 or not Path(sys.argv[1], "meta", "info.json").is_file():
        sys.exit("usage: lerobot_check.py DIR, where DIR holds meta/info.json")
    print(json.dumps(read(Path(sys.argv[1]))))
