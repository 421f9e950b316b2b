"""The last stage: anchors and their neighbours in space and time, from a finished clip."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.intrinsics import lowest_bit
from ntukit._core.jit import allocating_kernel
from ntukit._core.lanes import Lanes
from ntukit._core.traced import Buffer, traced

BALL_LANES = 64


class TubeOutputs(NamedTuple):
    """Their leading axes are the view and the clip."""

    stride: int
    radius: np.float32
    anchors: Array
    neighbours: Array


@allocating_kernel
def find_anchors(x: Array, y: Array, z: Array, nearest: Array, anchors: Array) -> None:
    """Farthest-point sampling from point 0. Ties go to the lower index."""
    # Squares sort as their bits do, and only an integer maximum vectorises.
    nearest[:] = np.float32(np.inf).view(np.int32)
    pick, total = 0, np.int32(len(x))
    for n in range(len(anchors)):
        anchors[n] = pick
        px, py, pz, largest, first = x[pick], y[pick], z[pick], np.int32(0), total
        for i in range(len(x)):
            dx, dy, dz = x[i] - px, y[i] - py, z[i] - pz
            nearest[i] = min(nearest[i], np.float32(dx * dx + dy * dy + dz * dz).view(np.int32))
            largest = max(largest, nearest[i])
        for i in range(len(x)):
            first = min(first, np.int32(i) if nearest[i] == largest else total)
        pick = int(np.int64(first)) % len(x)  # With NaN among the points, none may be found.


@traced(np.uint64)
def within_ball(axes: Buffer, at: Lanes, centre: tuple[Lanes, ...], squared_radius: Lanes) -> Lanes:
    """A bit for each of the BALL_LANES points from `at` of (3, P) that are inside a ball."""
    dx, dy, dz = (axes.load(i * axes.shape[1] + at, BALL_LANES) - centre[i] for i in range(3))
    return (dx * dx + dy * dy + dz * dz < squared_radius).view(np.uint64)


@allocating_kernel
def find_neighbours(
    axes: Array, centre: tuple[np.float32, ...], squared_radius: np.float32, out: Array
) -> None:
    """The first points of (3, P) inside a ball, padded with the first of them, or with 0."""
    found, out[0] = 0, 0
    for first in range(0, axes.shape[1], BALL_LANES):
        inside = within_ball(axes, first, centre, squared_radius)
        while inside and found < len(out):
            out[found] = first + np.int64(lowest_bit(inside))
            found, inside = found + 1, inside & (inside - np.uint64(1))
        if found == len(out):
            return
    for k in range(found, len(out)):
        out[k] = out[0]


@allocating_kernel
def derive_tubes(tubes: TubeOutputs, view: int, row: int, clip: Array) -> None:
    """Fill one clip's anchors and neighbours, from its (T, N, 3) points."""
    length, points, _ = clip.shape
    axes = np.empty((length, 3, -(-points // BALL_LANES) * BALL_LANES), np.float32)
    for t in range(length):
        flat, x, y, z = clip[t].reshape(-1), axes[t, 0], axes[t, 1], axes[t, 2]
        for i in range(points):
            x[i], y[i], z[i] = flat[3 * i], flat[3 * i + 1], flat[3 * i + 2]
        for i in range(points, len(x)):
            x[i] = y[i] = z[i] = np.nan  # The padding is in no ball.
    anchors, neighbours = tubes.anchors[view, row], tubes.neighbours[view, row]
    nearest, span = np.empty(points, np.int32), neighbours.shape[2]
    squared_radius = tubes.radius * tubes.radius
    for tube in range(len(anchors)):
        middle = axes[tube * tubes.stride]
        x, y, z = middle[0][:points], middle[1][:points], middle[2][:points]
        find_anchors(x, y, z, nearest, anchors[tube])
        for f in range(span):
            frame = axes[min(max(tube * tubes.stride + f - span // 2, 0), length - 1)]
            for m in range(anchors.shape[1]):
                at = anchors[tube, m]
                centre = x[at], y[at], z[at]
                find_neighbours(frame, centre, squared_radius, neighbours[tube, m, f])
