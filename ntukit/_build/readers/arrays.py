"""What the reader of each file format gives, and how an array is chosen among several."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ntukit._build import limits
from ntukit._core.arrays import Array
from ntukit._core.errors import SourceError
from ntukit._core.text import first_few


class Contents(NamedTuple):
    values: Array | list[Array]  # one array, or a cloud for each frame
    left_out: Sequence[str] = ()  # what else the file holds
    frames_last: bool = False
    frames: int | None = None  # in the file, if `values` has only the span that was asked for


class Choice(NamedTuple):
    key: str | None = None  # from --key
    usual: Sequence[str] = ()  # the keys of the dataset's own files
    span: slice | None = None  # the frames that are wanted; a reader may give them all

    def among(self, keys: Sequence[str]) -> tuple[str, list[str]]:
        """The key to read, and the others."""
        only = keys if len(keys) == 1 else []
        wanted = [self.key.strip("/")] if self.key else [*self.usual, *only]
        for key in wanted:
            if key in keys:
                return key, [f"the array {other!r}" for other in keys if other != key]
        held = first_few([repr(key) for key in keys], 8) or "none"
        problem = f"it has no array {self.key!r}" if self.key else "it has not exactly one array"
        raise SourceError(f"{problem}. Its arrays are {held}. Choose one with --key.")


def check_size(shape: Sequence[int], item_bytes: int) -> None:
    """Before memory is set aside for an array that a file declares."""
    limits.ARRAY_BYTES.check(math.prod(max(int(side), 1) for side in shape) * item_bytes)


def points_among(table: Any, names: Sequence[str]) -> tuple[Array, list[str]]:
    """The points in a table with named columns, and its other columns in words."""
    if not {"x", "y", "z"} <= set(names):
        raise ValueError("its points have no x, y and z")
    others = [f"the property {name!r}" for name in names if name not in ("x", "y", "z")]
    return np.stack([table[axis] for axis in "xyz"], axis=-1), others
