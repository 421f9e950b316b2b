"""Values that cameras write where they have measured nothing."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ntukit._core import options
from ntukit._core.arrays import Array
from ntukit._core.frames import MAX_DEPTH

KEEP_ALL = "none"  # as the value of the option `invalid`


def check_invalid(option: str, given: object) -> float | str | None:
    if isinstance(given, str) and given != KEEP_ALL:
        options.refuse(option, given, f"a number or {KEEP_ALL!r}")
    return given if given is None or isinstance(given, str) else options.number(option, given)


class NoPoint(NamedTuple):
    """What stands for no point, beside a depth of 0, NaN or infinity.

    The usual markers are a depth of 65535, of 65.535 metres or of its type's largest value, and
    several points of a cloud that lie at the origin or at that depth.
    """

    value: float | None = None  # a depth; in a cloud, 0 means the origin
    markers: bool = False  # whether the usual markers do

    def with_option(self, invalid: float | str | None) -> NoPoint:
        if isinstance(invalid, str):
            return NoPoint()
        return self if invalid is None else self._replace(value=invalid)

    def blank_depth(self, depth: Array, unit_mm: float) -> Array:
        """The map with 0 in those pixels. A value of 1 in it stands for `unit_mm`."""
        if depth.dtype.kind not in "uif" or not depth.size:
            return depth
        values = set() if self.value is None else {self.value}
        if self.markers:
            is_float = depth.dtype.kind == "f"
            largest = MAX_DEPTH if is_float else np.iinfo(depth.dtype).max
            reach = 1.001 * float(np.fmax.reduce(depth, axis=None) if is_float else depth.max())
            values.update(x for x in (MAX_DEPTH, MAX_DEPTH / unit_mm, largest) if x <= reach)
        for value in values:
            depth = np.where(_is_at(depth, value), depth.dtype.type(0), depth)
        return depth

    def thin_cloud(self, cloud: Array) -> Array:
        """The (P, 3) cloud without those points."""
        if self.value is not None:
            cloud = cloud[~_lies_at(cloud, self.value)]
        for depth in (0, MAX_DEPTH, MAX_DEPTH / 1000) if self.markers else ():
            if np.count_nonzero(is_marker := _lies_at(cloud, depth)) > 1:
                cloud = cloud[~is_marker]
        return cloud


def _is_at(values: Array, value: float) -> Array:
    if values.dtype.kind != "f":
        return np.asarray(values == value)
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(np.abs(values - value) <= 1e-6 * abs(value))


def _lies_at(cloud: Array, depth: float) -> Array:
    found = _is_at(cloud[:, 2], depth)
    return found & ~cloud.any(axis=1) if depth == 0 and found.any() else found
