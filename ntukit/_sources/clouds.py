"""Legacy point-cloud videos: `.npz` and `.npy` files."""

from __future__ import annotations

import math
import pickle
import tokenize
import zipfile
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from ntukit._core.arrays import Array
from ntukit._core.errors import SourceError
from ntukit._sources import limits
from ntukit._sources.unpickle import PickledArray, unpickle

_LARGEST_COORDINATE = 1e12  # Squared distances must fit a float32.
_MALFORMED = (
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    OverflowError,
    SyntaxError,
    tokenize.TokenError,
    pickle.UnpicklingError,
)


def read_clouds(file: IO[bytes], size: int) -> list[Array]:
    """The (P, 3) float frames of a file of `size` bytes, as they are."""
    try:
        zipped = file.read(2) == b"PK"
        file.seek(0)
        if not zipped:
            return _read_npy(file, size)
        with zipfile.ZipFile(file) as archive:
            if "data.npy" not in archive.namelist():
                keys = [name.rpartition(".")[0] for name in archive.namelist()[:5]]
                raise ValueError(f"it has the keys {keys} and not 'data'")
            with archive.open("data.npy") as member:
                return _read_npy(member, archive.getinfo("data.npy").file_size)
    except _MALFORMED as error:
        raise SourceError(
            f"this is no point-cloud video, which is one (P, 3) float array a frame: {error}. "
            "Replace it with a sound copy, or move it out of the source."
        ) from error


def _read_npy(file: IO[bytes], size: int) -> list[Array]:
    limits.CLOUD_BYTES.check(size)
    old = npy.read_magic(file) == (1, 0)
    shape, fortran, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
    if not (len(shape) == 3 and shape[2] == 3) and not (len(shape) == 1 and dtype.hasobject):
        raise ValueError(f"its array has shape {shape} and type {dtype}")
    limits.VIDEO_FRAMES.check(shape[0])
    limits.CLOUD_BYTES.check(math.prod(shape) * dtype.itemsize)
    data = file.read(size - file.tell())
    if dtype.hasobject:
        video = unpickle(data)
        if not isinstance(video, PickledArray) or video.shape != shape:
            raise ValueError("its pickle is not the array that its header describes")
        items = video.values()
    elif len(data) != math.prod(shape) * dtype.itemsize:
        raise ValueError("the file is truncated")
    else:
        items = np.frombuffer(data, dtype).reshape(shape, order="F" if fortran else "C")
    if len(items) == 0:
        raise ValueError("it has no frames")
    frames, points = [], 0
    for t, item in enumerate(items):
        frames.append(_as_frame(item, t))
        points += len(frames[-1])
        limits.VIDEO_POINTS.check(points)
    return frames


def _as_frame(item: Any, t: int) -> Array:
    frame = item.values() if isinstance(item, PickledArray) else item
    if isinstance(frame, (list, np.ndarray)) and len(frame) == 0:
        return np.empty((0, 3), np.float32)
    if not isinstance(frame, np.ndarray) or frame.ndim != 2 or frame.shape[1] != 3:
        raise ValueError(f"frame {t} is {getattr(frame, 'shape', type(frame).__name__)}")
    limits.FRAME_POINTS.check(len(frame))
    if frame.dtype.hasobject and all(isinstance(x, (float, np.floating)) for x in frame.flat):
        frame = frame.astype(np.float64)
    if frame.dtype.kind != "f" or frame.dtype.itemsize > 8:
        raise ValueError(f"frame {t} holds values of type {frame.dtype}")
    if not max(float(frame.max()), -float(frame.min())) <= _LARGEST_COORDINATE:
        raise ValueError(f"frame {t} holds NaN, infinity or values past {_LARGEST_COORDINATE:g}")
    native: Array = frame.astype(frame.dtype.newbyteorder("="), copy=False)
    return native
