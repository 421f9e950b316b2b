"""`.npy` and `.npz` files, with pickled clouds too."""

from __future__ import annotations

import math
import pickle
import tokenize
import zipfile
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from ntukit._build import limits
from ntukit._build.readers.arrays import Choice, Contents, check_size, points_among
from ntukit._build.readers.unpickle import PickledArray, unpickle
from ntukit._core.arrays import Array
from ntukit._core.errors import SourceError

_MALFORMED = (
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    OverflowError,
    RecursionError,
    SyntaxError,
    tokenize.TokenError,
    pickle.UnpicklingError,
)


def read_numpy(file: IO[bytes], size: int, choice: Choice) -> Contents:
    try:
        zipped = file.read(2) == b"PK"
        file.seek(0)
        if not zipped:
            return _read_npy(file, size, choice.span)
        with zipfile.ZipFile(file) as archive:
            members = {name.rpartition(".npy")[0] or name: name for name in archive.namelist()}
            key, others = choice.among(list(members))
            with archive.open(members[key]) as member:
                found = _read_npy(member, archive.getinfo(members[key]).file_size, choice.span)
            return found._replace(left_out=[*others, *found.left_out])
    except _MALFORMED as error:
        raise SourceError(
            f"this is no point-cloud video and no depth stack: {error}. "
            "Replace it with a sound copy, or move it out of the source."
        ) from error


def _read_npy(file: IO[bytes], size: int, span: slice | None) -> Contents:
    old = npy.read_magic(file) == (1, 0)
    shape, fortran, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
    held, frames = size - file.tell(), None
    if span and len(shape) > 2 and not fortran and not dtype.hasobject:
        frames, rows = shape[0], range(shape[0])[span]
        shape, frame_bytes = (len(rows), *shape[1:]), math.prod(shape[1:]) * dtype.itemsize
        if held != frames * frame_bytes:
            raise ValueError("the file is truncated")
        file.seek(file.tell() + rows.start * frame_bytes)
        held = len(rows) * frame_bytes
    limits.ARRAY_BYTES.check(held)
    check_size(shape, dtype.itemsize)
    if dtype.hasobject and len(shape) in (1, 3):
        limits.VIDEO_FRAMES.check(0 if span else shape[0])
        video = unpickle(file.read(held))
        if not isinstance(video, PickledArray) or video.shape != shape:
            raise ValueError("its pickle is not the array that its header describes")
        return Contents(_as_clouds(video.values()))
    if dtype.kind not in "uif" and (dtype.hasobject or not dtype.names):
        raise ValueError(f"its array has shape {shape} and type {dtype}")
    data = file.read(held)
    if len(data) != math.prod(shape) * dtype.itemsize:
        raise ValueError("the file is truncated")
    values = np.frombuffer(data, dtype).reshape(shape, order="F" if fortran else "C")
    if dtype.names:
        return Contents(*points_among(values, dtype.names), frames=frames)
    return Contents(values, frames=frames)


def _as_clouds(items: Array) -> list[Array]:
    clouds, points = [], 0
    for t, item in enumerate(items):
        clouds.append(_as_cloud(item, t))
        points += clouds[-1].size // 3
        limits.VIDEO_POINTS.check(points)  # A pickle can name the same bytes many times.
    return clouds


def _as_cloud(item: Any, t: int) -> Array:
    frame = item.values() if isinstance(item, PickledArray) else item
    if isinstance(frame, (list, np.ndarray)) and len(frame) == 0:
        return np.empty((0, 3), np.float32)
    if not isinstance(frame, np.ndarray) or frame.ndim not in (2, 3) or frame.shape[-1] < 3:
        raise ValueError(
            f"frame {t} is {getattr(frame, 'shape', type(frame).__name__)}, not (P, 3)"
        )
    if frame.dtype.hasobject and all(isinstance(x, (float, np.floating)) for x in frame.flat):
        return frame.astype(np.float64)
    return frame
