"""The file that holds one unit: a zip of Parquet tables, safetensors arrays and a JSON record."""

import io
import json
import os
import platform
import zipfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.numpy

from owpa_utils.errors import OwpaError
from owpa_utils.files import replacing

FORMAT = 1
Unit = dict[str, Any]  # each value is a DataFrame or a NumPy array
_LIBRARIES = ("owpa-book", "mujoco", "numpy", "torch", "transformers")


def write_unit(path: Path, unit: Unit, record: dict[str, Any]) -> None:
    record = {"format": FORMAT, **record, "machine": machine()}
    arrays = {
        name: np.ascontiguousarray(a) for name, a in unit.items() if isinstance(a, np.ndarray)
    }
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        archive.writestr("unit.json", json.dumps(record), zipfile.ZIP_DEFLATED)
        archive.writestr("arrays.safetensors", safetensors.numpy.save(arrays))
        for name in sorted(unit.keys() - arrays.keys()):
            table = unit[name].to_parquet(index=False, compression=None, store_schema=False)
            archive.writestr(f"{name}.parquet", table, zipfile.ZIP_DEFLATED)


def read_unit(path: Path) -> Unit:
    read_record(path)
    try:
        with zipfile.ZipFile(path) as archive:
            unit: Unit = safetensors.numpy.load(archive.read("arrays.safetensors"))
            for name in archive.namelist():
                if name.endswith(".parquet"):
                    table = pd.read_parquet(io.BytesIO(archive.read(name)))
                    unit[name.removesuffix(".parquet")] = table
    except zipfile.BadZipFile as error:
        raise _damaged(path) from error
    return unit


def read_record(path: Path) -> dict[str, Any]:
    """The unit's key, the seconds it took, and the versions and hardware that made it."""
    try:
        with zipfile.ZipFile(path) as archive:
            record = json.loads(archive.read("unit.json"))
    except (zipfile.BadZipFile, KeyError) as error:
        raise _damaged(path) from error
    if record["format"] > FORMAT:
        raise OwpaError(f"{path} was written by a later release: upgrade owpa-book")
    return record


def machine() -> dict[str, Any]:
    from owpa_utils.latent.device import describe

    return {
        "system": f"{platform.system()} {platform.machine()}",
        "cores": os.cpu_count(),
        "device": describe(),
        "python": platform.python_version(),
        **{name: version(name) for name in _LIBRARIES},
    }


def _damaged(path: Path) -> OwpaError:
    return OwpaError(f"the stored measurement {path} is damaged: delete it, or run with --fresh")
