"""The benchmarks' clock."""

import time

from owpa_utils.latent.device import device


def clock() -> float:
    """Seconds of processor time, which other programs disturb little. A GPU's need the wall."""
    return time.process_time() if device().type == "cpu" else time.perf_counter()
