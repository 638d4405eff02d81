"""`owpa doctor`: what works on this machine, and the fix for what does not."""

from collections.abc import Callable

import numpy as np

from owpa_utils.declared.claude_writer import ClaudeWriter
from owpa_utils.errors import OwpaError
from owpa_utils.latent import hub
from owpa_utils.latent.contract import broken_promises
from owpa_utils.latent.device import describe
from owpa_utils.locations import user_folder
from owpa_utils.measurements.references import EncoderRef, world_ref
from owpa_utils.sim.cameras import Cameras, renderer_name
from owpa_utils.sim.kitchens import load_kitchen
from owpa_utils.store.parallel import local_workers


def examine(encoder: str, predictor: str) -> int:
    """Prints a line for each check, and returns how many of the required ones failed."""
    required = {
        "renderer": renderer_name,
        "device": lambda: f"{describe()}; {local_workers()} workers",
        "results": lambda: str(user_folder()),
        "world model": lambda: _contract(encoder, predictor),
    }
    optional = {
        "local writer": _local_writer,
        "claude writer": lambda: ClaudeWriter() and "key set; not called",
    }
    failed = sum(not _report(name, check, "FAILED") for name, check in required.items())
    for name, check in optional.items():
        _report(name, check, "absent")
    return failed


def _report(name: str, check: Callable[[], object], failure: str) -> bool:
    try:
        status, text = "ok", check()
    except OwpaError as error:
        status, text = failure, error
    print(f"{name:14} {status:7} {text}", flush=True)
    return status == "ok"


def _contract(encoder: str, predictor: str) -> str:
    reference = world_ref(predictor, EncoderRef.parse(encoder))
    reference.check()
    world, sim = reference.load(), load_kitchen(0).sim
    frames, robot = [], []
    with Cameras(sim, world.frame_size) as cameras:
        for _ in range(2):
            frames.append(cameras())
            robot.append(sim.robot_state())
            sim.move(np.array([0, 0, 0.04]))
    if broken := broken_promises(world, np.array(frames), np.array(robot)):
        raise OwpaError("; ".join(broken))
    return f"{reference} keeps the contract"


def _local_writer() -> str:
    if not hub.is_cached(hub.DEFAULT_WRITER):
        raise OwpaError("not downloaded: `owpa prefetch --writer`, or it is fetched at first use")
    return hub.DEFAULT_WRITER
