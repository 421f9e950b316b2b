"""The type of every array. It stands apart so that naming it does not import Numba."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def as_array(value: Any) -> Array:
    """Also from a torch tensor, on any device and with or without a gradient."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if "bfloat" in str(value.dtype) else value
    return np.asarray(value)


def aligned(count: int, dtype: Any) -> Array:
    """An empty array that begins on a line of the CPU's cache. Untouched pages take no memory."""
    size = count * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    array: Array = memory[-memory.ctypes.data % 64 :][:size].view(dtype)
    return array
