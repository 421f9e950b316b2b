"""`.npy` and `.npz` files, with pickled clouds too."""

from __future__ import annotations

import contextlib
import math
import pickle
import tokenize
import zipfile
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from ntukit._build import limits
from ntukit._build.readers.arrays import Choice, FileArray, points_among, read_whole
from ntukit._build.readers.unpickle import PickledArray, unpickle
from ntukit._core.arrays import Array
from ntukit._core.errors import SourceError
from ntukit._store.manifest import FileForm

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


@contextlib.contextmanager
def _if_malformed() -> Iterator[None]:
    try:
        yield
    except _MALFORMED as error:
        raise SourceError(
            f"this is no point-cloud video and no depth stack: {error}. "
            "Replace it with a sound copy, or move it out of the source."
        ) from error


@_if_malformed()
def read_numpy(file: IO[bytes], size: int, choice: Choice) -> FileArray:
    is_zipped = file.read(2) == b"PK"
    file.seek(0)
    if not is_zipped:
        return _read_npy(file, size)._replace(is_alone=True)
    archive = zipfile.ZipFile(file)
    members = {name.rpartition(".npy")[0] or name: name for name in archive.namelist()}
    member = archive.getinfo(members[choice.among(list(members))])
    array = _read_npy(archive.open(member), member.file_size)
    return array._replace(is_alone=archive.namelist() == [f"{key}.npy" for key in choice.usual[:1]])


def _read_npy(file: IO[bytes], size: int) -> FileArray:
    old = npy.read_magic(file) == (1, 0)
    shape, fortran, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
    start = file.tell()
    if dtype.hasobject and len(shape) in (1, 3):
        limits.ARRAY_BYTES.check(size)
        form = FileForm("", is_dense=len(shape) == 3)
        return read_whole(shape, dtype, lambda: _unpickled(file, size - start, shape), form=form)
    if not shape or min(shape) < 0 or dtype.hasobject or not (dtype.kind in "uif" or dtype.names):
        raise ValueError(f"its array has shape {shape} and type {dtype}")

    @_if_malformed()
    def read(rows: slice = slice(None)) -> Array:
        wanted, row_bytes = range(shape[0])[rows], math.prod(shape[1:]) * dtype.itemsize
        if size - start != shape[0] * row_bytes:
            raise ValueError("the file is truncated, or goes on after its first array")
        file.seek(start + wanted.start * row_bytes)
        values = np.frombuffer(file.read(len(wanted) * row_bytes), dtype)
        values = values.reshape(len(wanted), *shape[1:], order="F" if fortran else "C")
        return points_among(values, dtype.names) if dtype.names else values

    if dtype.names:
        return read_whole(shape, dtype, read)._replace(shape=(*shape, 3), dtype=dtype["x"])
    form = FileForm("", is_dense=True, of_objects=False)
    if fortran or isinstance(file, zipfile.ZipExtFile):  # A seek would inflate it from its start.
        return read_whole(shape, dtype, read, form=form)
    return FileArray(shape, dtype, read, form=form)


@_if_malformed()
def _unpickled(file: IO[bytes], size: int, shape: tuple[int, ...]) -> list[Array]:
    video = unpickle(file.read(size))
    if not isinstance(video, PickledArray) or video.shape != shape:
        raise ValueError("its pickle is not the array that its header describes")
    frames, points = [], 0
    for t, item in enumerate(video.values()):
        frames.append(_as_frame(item, t))
        points += frames[-1].size // 3
        limits.VIDEO_POINTS.check(points)  # A pickle can name the same bytes many times.
    return frames


def _as_frame(item: Any, t: int) -> Array:
    frame = item.values() if isinstance(item, PickledArray) else item
    if isinstance(frame, (list, np.ndarray)) and len(frame) == 0:
        return np.asarray(frame)
    if not isinstance(frame, np.ndarray) or frame.ndim not in (2, 3) or frame.shape[-1] < 3:
        raise ValueError(
            f"frame {t} is {getattr(frame, 'shape', type(frame).__name__)}, not (P, 3)"
        )
    return frame
