"""Stages for testing the store. Workers import them, so they cannot live in a test function."""

import os
import time
from pathlib import Path

import numpy as np
import pandas as pd

from owpa_utils.store.stages import stage


@stage(1, ["sim"])
def square(n, log, fail_if="", seconds=0.0):
    with Path(log).open("a") as file:
        file.write(f"{n} {os.getpid()}\n")
    time.sleep(seconds)
    if n == 2 and fail_if and Path(fail_if).exists():
        raise RuntimeError("told to fail")
    return {"rows": pd.DataFrame({"n": [n], "text": ["é<b>"]}), "square": np.array([n * n])}


@stage(1, [square])
def doubled(n, log):
    return {"value": 2 * square(n=n, log=log)["square"]}
