"""`owpa doctor`: what works on this machine, and the fix for what does not."""

from collections.abc import Callable

from owpa_utils.chapter.workers import local_workers
from owpa_utils.declared.claude_writer import ClaudeWriter
from owpa_utils.errors import OwpaError
from owpa_utils.latent import hub
from owpa_utils.latent.contract import check_world
from owpa_utils.latent.device import describe_device
from owpa_utils.latent.models import named_world
from owpa_utils.locations import user_folder
from owpa_utils.sim.cameras import renderer_name
from owpa_utils.sim.kitchens import Kitchen


def examine(encoder: str, predictor: str) -> int:
    """Prints a line for each check, and returns how many of the required ones failed."""
    required = {
        "renderer": renderer_name,
        "device": lambda: f"{describe_device()}; {local_workers()} workers",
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
    world = named_world(predictor, encoder)
    world.check()
    check_world(world, Kitchen(0))
    return f"{world} keeps the contract"


def _local_writer() -> str:
    if not hub.cached(hub.DEFAULT_WRITER):
        raise OwpaError("not downloaded: `owpa prefetch --writer`, or it is fetched at first use")
    return hub.DEFAULT_WRITER
