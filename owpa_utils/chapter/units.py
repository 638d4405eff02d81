"""The file that holds one unit: a zip of Parquet tables, safetensors arrays and a JSON record."""

import io
import json
import os
import platform
import zipfile
from collections.abc import Mapping
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
lazy import pandas as pd

from owpa_utils.errors import OwpaError
from owpa_utils.files import replacing
lazy from owpa_utils.latent.device import describe_device

FORMAT = 1
Unit = dict[str, Any]  # each value is a DataFrame or a NumPy array
_LIBRARIES = ("owpa-book", "mujoco", "numpy", "torch", "transformers")


def write_result(path: Path, result: Any, record: dict[str, Any]) -> None:
    """A table, or a dict of numbers, is kept as a unit's one table."""
    if isinstance(result, Mapping):
        result = {name: _untensored(value) for name, value in result.items()}
        if not any(isinstance(value, pd.DataFrame) or np.ndim(value) for value in result.values()):
            result = pd.DataFrame([{name: np.asarray(v).item() for name, v in result.items()}])
    if bare := isinstance(result, pd.DataFrame):
        result = {"rows": result}
    if not isinstance(result, Mapping):
        raise OwpaError(
            f"{path.parent.name} returned a {type(result).__name__}: a stored function returns a "
            "table, a dict of numbers, or a dict of tables and arrays"
        )
    tables = {name: value for name, value in result.items() if isinstance(value, pd.DataFrame)}
    arrays = {name: np.array(v, order="C") for name, v in result.items() if name not in tables}
    for name in [name for name, array in arrays.items() if array.dtype.kind not in "biuf"]:
        raise OwpaError(f"{path.parent.name} cannot store `{name}` as an array: put it in a table")
    record = {"format": FORMAT, "bare": bare, **record, "machine": machine()}
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("unit.json", json.dumps(record))
        archive.writestr("arrays.safetensors", safetensors.numpy.save(arrays), zipfile.ZIP_STORED)
        for name, table in tables.items():
            # An index of names or labels becomes a column; one that only counts rows is dropped.
            counts = table.index.dtype.kind in "iu" and not table.index.name
            plain = table.reset_index(drop=counts)
            content = plain.to_parquet(index=False, compression=None, store_schema=False)
            archive.writestr(f"{name}.parquet", content)


def _untensored(value: Any) -> Any:
    if not hasattr(value, "detach"):
        return value
    return (value.float() if "bfloat" in str(value.dtype) else value).detach().cpu().numpy()


def read_result(path: Path) -> Any:
    unit = read_unit(path)
    return unit["rows"] if read_record(path).get("bare") else unit


def read_unit(path: Path) -> Unit:
    read_record(path)
    try:
        with zipfile.ZipFile(path) as archive:
            # They load in a random order, which would change the key of work that is given them.
            arrays = safetensors.numpy.load(archive.read("arrays.safetensors"))
            unit: Unit = {name: arrays[name] for name in sorted(arrays)}
            for name in archive.namelist():
                if name.endswith(".parquet"):
                    table = pd.read_parquet(io.BytesIO(archive.read(name)))
                    unit[name.removesuffix(".parquet")] = table
    except zipfile.BadZipFile as error:
        raise _damaged(path) from error
    return unit


def read_record(path: Path) -> dict[str, Any]:
    """The seconds that the unit took, and the versions and hardware that made it."""
    try:
        with zipfile.ZipFile(path) as archive:
            record = json.loads(archive.read("unit.json"))
    except (zipfile.BadZipFile, KeyError) as error:
        raise _damaged(path) from error
    if record["format"] > FORMAT:
        raise OwpaError(f"{path} was written by a later release: upgrade owpa-book")
    return record


@cache
def versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in _LIBRARIES}}


def machine() -> dict[str, Any]:
    system = f"{platform.system()} {platform.machine()}"
    return {"system": system, "cores": os.cpu_count(), "device": describe_device(), **versions()}


def _damaged(path: Path) -> OwpaError:
    return OwpaError(f"the stored measurement {path} is damaged: delete it, or run with --fresh")
