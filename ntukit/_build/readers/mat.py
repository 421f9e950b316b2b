"""MATLAB files, through SciPy, or through h5py from version 7.3. A video's frames come last."""

from __future__ import annotations

import io
import struct
import zlib
from collections.abc import Iterator
from typing import IO, NamedTuple

import deflate
import numpy as np

from ntukit._build import limits
from ntukit._build.readers.arrays import Choice, FileArray, library_errors, read_whole
from ntukit._build.readers.hdf5 import read_hdf5
from ntukit._core.arrays import Array
from ntukit._core.errors import SourceError
from ntukit._core.extras import require

_HEADER_BYTES, _COMPRESSED = 128, 15
_START = "IIIII"  # of a variable: its type, its length, the tag of its flags, and its flags
_OBJECT = 17  # A variable's class is the low byte of its flags.
_NUMERIC = {"double", "single", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64))}


class _Variable(NamedTuple):
    data: bytes  # as in the file
    start: bytes  # inflated; enough for its class, its shape and its name
    inflated_bytes: int  # 0 if it is not compressed
    is_object: bool


@library_errors("MATLAB file")
def read_mat(file: IO[bytes], size: int, choice: Choice) -> FileArray:
    header = file.read(_HEADER_BYTES)
    if header.startswith(b"MATLAB 7.3"):
        return _with_matlabs_axes(read_hdf5(file, size, choice), choice.is_video)
    scipy_io = require("scipy.io", "formats", "A .mat file")
    limits.ARRAY_BYTES.check(size)
    variables, listed = list(_variables(file, header, size)), {}
    for variable in variables:
        if not variable.is_object:  # SciPy cannot list one, such as a `datetime`.
            ((name, shape, kind),) = scipy_io.whosmat(io.BytesIO(header + variable.start))
            listed[name] = variable, shape, kind
    listed.pop("__function_workspace__", None)  # the objects' contents
    key = choice.among(list(listed))
    (data, _, inflated_bytes, _), shape, kind = listed[key]
    if kind not in _NUMERIC:
        raise SourceError(f"its {key!r} is a MATLAB {kind}, and not an array of numbers.")

    @library_errors("MATLAB file")
    def load() -> Array:
        # SciPy would inflate it without a limit.
        plain = deflate.zlib_decompress(data[8:], inflated_bytes) if inflated_bytes else data
        plain = header + plain  # This frees one copy, whose memory SciPy can use again.
        values: Array = scipy_io.loadmat(io.BytesIO(plain))[key]
        return np.moveaxis(values, -1, 0) if choice.is_video else values

    shape = (shape[-1], *shape[:-1]) if choice.is_video else shape
    is_alone = len(variables) == 1 and key in choice.usual
    return read_whole(shape, np.uint8, load, is_alone=is_alone)  # Any class may be in one byte.


def _variables(file: IO[bytes], header: bytes, size: int) -> Iterator[_Variable]:
    order = {b"IM": "<", b"MI": ">"}.get(header[_HEADER_BYTES - 2 :])
    if order is None:
        raise ValueError("it has no header of version 5 or later")
    while tag := file.read(8):
        kind, length = struct.unpack(f"{order}II", tag)
        if file.tell() + length > size:
            raise ValueError("it is truncated")
        data, is_compressed = tag + file.read(length), kind == _COMPRESSED
        start = zlib.decompressobj().decompress(data[8:], 512) if is_compressed else data[:512]
        _, length, _, _, flags = struct.unpack_from(order + _START, start)
        limits.ARRAY_BYTES.check(8 + length)
        yield _Variable(data, start, 8 + length if is_compressed else 0, flags & 255 == _OBJECT)


def _with_matlabs_axes(array: FileArray, is_video: bool) -> FileArray:
    """HDF5 sees them in reverse, which already puts a video's frames first."""
    axes = list(reversed(range(len(array.shape))))
    if is_video and axes:
        axes = [0, *axes[:-1]]
    shape = tuple(array.shape[axis] for axis in axes)
    return array._replace(shape=shape, read=lambda rows: array.read(rows).transpose(axes))
