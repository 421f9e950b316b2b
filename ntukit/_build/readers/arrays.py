"""What the reader of each file format gives, and how an array is chosen among several."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ntukit._build import limits
from ntukit._core.arrays import Array
from ntukit._core.errors import NtukitError, SourceError
from ntukit._core.text import first_few
from ntukit._store.manifest import FileForm


class FileArray(NamedTuple):
    """A file's array as its header declares it, so that limits are checked before it is read."""

    shape: tuple[int, ...]  # In a video, the frames come first.
    dtype: np.dtype[Any]
    read: Callable[[slice], Any]  # along the first axis, while the file is open
    is_image: bool = False  # It cannot be a cloud.
    is_alone: bool = False  # The file has nothing else, and has it under the dataset's own key.
    form: FileForm | None = None  # of a NumPy file; the frames tell its dtype


class Choice(NamedTuple):
    key: str | None = None  # from --key
    usual: Sequence[str] = ()  # the keys of the dataset's own files
    is_video: bool = True  # and not one frame

    def among(self, keys: Sequence[str]) -> str:
        only = keys if len(keys) == 1 else []
        for key in [self.key.strip("/")] if self.key else [*self.usual, *only]:
            if key in keys:
                return key
        held = first_few([repr(key) for key in keys], 8) or "none"
        problem = f"it has no array {self.key!r}" if self.key else "it has not exactly one array"
        raise SourceError(f"{problem}. Its arrays are {held}. Choose one with --key.")


def check_size(shape: Sequence[int], item_bytes: int) -> None:
    """Before memory is set aside for an array that a file declares."""
    limits.ARRAY_BYTES.check(math.prod(max(int(side), 1) for side in shape) * item_bytes)


def read_whole(
    shape: Sequence[int], dtype: Any, load: Callable[[], Any], **facts: Any
) -> FileArray:
    """An array of which no part can be read by itself. It is loaded once, when it is first read."""
    check_size(shape, np.dtype(dtype).itemsize)
    loaded = functools.lru_cache(maxsize=1)(load)
    return FileArray(tuple(shape), np.dtype(dtype), lambda rows: loaded()[rows], **facts)


def already_read(values: Array, **facts: Any) -> FileArray:
    return FileArray(values.shape, values.dtype, values.__getitem__, **facts)


def points_among(table: Any, names: Sequence[str]) -> Array:
    """The points in a table with named columns."""
    if not {"x", "y", "z"} <= set(names):
        raise ValueError("its points have no x, y and z")
    return np.stack([table[axis] for axis in "xyz"], axis=-1)


@contextlib.contextmanager
def library_errors(kind: str) -> Iterator[None]:
    """A library raises whatever a bad file leads it to."""
    try:
        yield
    except (NtukitError, MemoryError):
        raise
    except Exception as error:
        raise SourceError(f"this {kind} cannot be read ({error}). Save it again.") from error
