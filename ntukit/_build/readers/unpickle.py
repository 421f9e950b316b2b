"""A restricted unpickler for NumPy arrays.

NumPy itself is never handed to a pickle, since `ndarray((10**12,))` is allowed by any allow-list
of names. Each allowed name maps to an inert stand-in that only remembers its arguments, and
arrays are then made as views of bytes that the file really holds.
"""

from __future__ import annotations

import io
import math
import pickle
import pickletools
from typing import Any

import numpy as np

from ntukit._build import limits
from ntukit._core.arrays import Array
from ntukit._core.errors import SourceError


class _StandIn:
    args: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *args: Any) -> None:
        self.args = args

    def __setstate__(self, state: Any) -> None:
        self.state = state


class PickledArray(_StandIn):
    """An array whose content has not been touched yet."""

    @property
    def shape(self) -> tuple[int, ...]:
        shape = tuple(self.state[1])
        if not all(type(side) is int and side >= 0 for side in shape):
            raise ValueError(f"{shape!r} is no shape")
        return shape

    def values(self) -> Array:
        """The array. One of dtype object holds what the pickle put in it."""
        _, _, dtype, fortran, content = self.state
        if isinstance(content, list):
            if len(content) != math.prod(self.shape):
                raise ValueError("an array's shape and content disagree")
            items = np.empty(len(content), object)
            for i, item in enumerate(content):
                items[i] = item.value() if isinstance(item, _Scalar) else item
            return items.reshape(self.shape)
        flat = np.frombuffer(_as_bytes(content), _as_dtype(dtype))
        return flat.reshape(self.shape, order="F" if fortran else "C")


class _Scalar(_StandIn):
    def value(self) -> Any:
        return np.frombuffer(_as_bytes(self.args[1]), _as_dtype(self.args[0]), 1)[0]


class _Dtype(_StandIn):
    pass


class _Bytes(_StandIn):
    """Protocol 2 spells bytes as `_codecs.encode(text, "latin1")` and as `bytes()`."""


def _as_bytes(content: Any) -> bytes:
    if isinstance(content, _Bytes):
        content = content.args[0] if content.args else b""
    if isinstance(content, str):
        content = content.encode("latin-1")
    if not isinstance(content, bytes):
        raise TypeError("an array's content is not bytes")
    return content


def _as_dtype(dtype: _Dtype) -> np.dtype[Any]:
    code, order = dtype.args[0], dtype.state[1]
    if code not in ("f2", "f4", "f8") or order not in ("<", ">", "="):
        raise ValueError(f"it holds values of type {code!r}, not floats")
    result: np.dtype[Any] = np.dtype(order + code)
    return result


_ALLOWED = {
    "numpy.ndarray": PickledArray,
    "numpy.dtype": _Dtype,
    "numpy.core.multiarray._reconstruct": PickledArray,
    "numpy._core.multiarray._reconstruct": PickledArray,
    "numpy.core.multiarray.scalar": _Scalar,
    "numpy._core.multiarray.scalar": _Scalar,
    "_codecs.encode": _Bytes,
    "__builtin__.bytes": _Bytes,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        stand_in = _ALLOWED.get(f"{module}.{name}")
        if stand_in is None:
            raise SourceError(
                f"its pickle asks for {module}.{name}, which is outside the allow-list for point "
                "clouds. Nothing was run. Do not load this file elsewhere; convert the PNGs."
            )
        return lambda *args: stand_in(*args)  # A pickle could set attributes on a class.


def _screen(stream: io.BytesIO) -> None:
    """Refuse lengths and memo indices that would make the unpickler allocate beyond the file."""
    size = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    for step, (opcode, argument, _) in enumerate(pickletools.genops(stream)):
        limits.PICKLE_STEPS.check(step)
        bound = size if opcode.name == "FRAME" else step + 1 if "PUT" in opcode.name else None
        if bound is not None and int(argument or 0) > bound:
            raise ValueError("its pickle declares more than it holds")
    if stream.tell() != size:
        raise ValueError("it goes on after its first array")


def unpickle(data: bytes) -> Any:
    stream = io.BytesIO(data)
    _screen(stream)
    stream.seek(0)
    return _Unpickler(stream, encoding="latin1").load()
