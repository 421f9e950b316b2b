"""A frame as the searches take it: a (3, P) array, padded with NaN to whole stretches."""

from __future__ import annotations

import numpy as np

from ntukit._core.arrays import Array
from ntukit._jit.jit import allocating_kernel, kernel
from ntukit._jit.lanes import Lanes
from ntukit._jit.traced import Buffer

STRETCH = 64  # points that are compared at once


@kernel
def padded_length(count: int) -> int:
    return -(-count // STRETCH) * STRETCH


@allocating_kernel
def empty_axes(count: int) -> Array:
    """With the padding alone filled in. NaN is near no point, and is never the farthest."""
    axes = np.empty((3, padded_length(count)), np.float32)
    for axis in range(3):
        for i in range(count, axes.shape[1]):
            axes[axis, i] = np.nan
    return axes


@allocating_kernel
def axes_of(points: Array) -> Array:
    """Of (N, 3) points."""
    flat, axes = points.reshape(-1), empty_axes(len(points))
    x, y, z = axes[0], axes[1], axes[2]
    for i in range(len(points)):
        x[i], y[i], z[i] = flat[3 * i], flat[3 * i + 1], flat[3 * i + 2]
    return axes


def load_points(axes: Buffer, at: Lanes, count: int = 1) -> list[Lanes]:
    """x, y and z of some points."""
    return [axes.load(axis * axes.shape[1] + at, count) for axis in range(3)]


def squared_distances(points: list[Lanes], centre: list[Lanes]) -> Lanes:
    dx, dy, dz = (values - middle for values, middle in zip(points, centre))
    return dx * dx + dy * dy + dz * dz
