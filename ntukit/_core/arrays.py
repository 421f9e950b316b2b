"""The type of every array. It stands apart so that naming it does not import Numba."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
