"""The check on arrays that a caller gives."""

from types import EllipsisType
from typing import Any

import numpy as np

from owpa_utils.errors import OwpaError


def finite(name: str, values: Any, *axes: str | int | EllipsisType) -> np.ndarray:
    """`values` as floats. A number fixes an axis, a word names one that must not be empty, and
    `...` at the start stands for any axes.
    """
    shown = ", ".join("..." if axis is ... else str(axis) for axis in axes)
    wanted = f"{name} must be finite numbers of shape [{shown}]"
    try:
        array = np.asarray(values.detach().cpu() if hasattr(values, "detach") else values, float)
    except (TypeError, ValueError) as error:
        raise OwpaError(f"{wanted}, not {' '.join(repr(values).split())[:60]}") from error
    last = [axis for axis in axes if axis is not ...]
    shape = array.shape[-len(last) :] if ... in axes else array.shape
    if len(shape) != len(last) or not all(
        size if isinstance(axis, str) else size == axis
        for size, axis in zip(shape, last, strict=True)
    ):
        raise OwpaError(f"{wanted}, not of shape {list(array.shape)}")
    if not np.isfinite(array).all():
        raise OwpaError(f"{wanted}, but these hold NaN or infinity")
    return array
