"""The stage that leaves out the floor and what lies outside a range of depth, and levels."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.camera import Lens, unproject
from ntukit._core.jit import allocating_kernel
from ntukit._sampling.floor import FLOOR_TOP_M, FRAMES_TO_FIT, levelling_turn
from ntukit._store.records import all_pixels, pixel_of


class Filter(NamedTuple):
    near: float  # in the unit of the stored depth
    far: float
    remove_floor: bool
    level: bool
    metric: Lens  # gives true metres, whatever camera the clips have
    floors: Array  # (videos, 4), NaN until fitted. Threads that race write the same numbers.


@allocating_kernel
def frames_to_fit(counts: Array) -> Array:
    """A few frames with points, spread over a video. Even ones lie beside most clips' own."""
    frames = np.empty(len(counts), np.int64)
    found = 0
    for first in range(2):
        for frame in range(first, len(counts) if not found else 0, 2):
            frames[found] = frame
            found += counts[frame] > 0
    chosen = np.empty(min(found, FRAMES_TO_FIT), np.int64)
    for i in range(len(chosen)):
        chosen[i] = frames[(2 * i + 1) * found // (2 * len(chosen))]
    return chosen


@allocating_kernel
def spread_points(metric: Lens, finder: Array, depths: Array, x: Array, y: Array, z: Array) -> None:
    """Fill x, y and z with points that are evenly spaced in a decoded frame."""
    for i in range(len(x)):
        point = np.uint32((2 * i + 1) * len(depths) // (2 * len(x)))
        x[i], z[i] = pixel_of(finder, point), depths[point]
    unproject(metric, x, y, z)


@allocating_kernel
def keep_points(rule: Filter, floor: Array, finder: Array, depths: Array, kept: Array) -> int:
    """Put the numbers of a decoded frame's points that pass into `kept`, and count them."""
    points, lens = len(depths), rule.metric
    all_pixels(finder, points, kept)
    # A point's height is the camera's, plus its depth times a linear function of its pixel.
    scale = np.float64(lens.per_value) * rule.remove_floor
    per_column, per_row = floor[0] * lens.per_fx * scale, floor[1] * lens.per_fy * scale
    base = np.float32(floor[2] * scale - per_column * lens.cx - per_row * lens.cy)
    a, b, limit = np.float32(per_column), np.float32(per_row), np.float32(FLOOR_TOP_M - floor[3])
    near, far = np.float32(rule.near), np.float32(rule.far)
    width, per_width = lens.width, np.float32(1) / lens.width
    for i in range(points):
        pixel, depth = np.float32(np.int32(kept[i])), np.float32(depths[i])
        row = np.floor(pixel * per_width)
        column = pixel - row * width
        if column < 0:  # As in `unproject`, the estimate of the row is at most one off.
            row, column = row - np.float32(1), column + width
        if column >= width:
            row, column = row + np.float32(1), column - width
        above = depth * (a * column + b * row + base) > limit
        kept[i] = above & (depth >= near) & (depth <= far)
    count = np.uint64(0)
    for i in range(points):
        passes = np.uint64(kept[i])
        kept[count] = i
        count += passes
    return int(np.int64(count))


@allocating_kernel
def level_clip(rule: Filter, lens: Lens, floor: Array, clip: Array) -> Array:
    """Turn a (T, 3, N) clip about the camera until its floor is horizontal. Return the turn."""
    # The floor's normal among the points of `lens`, which may stretch and shift the true ones.
    metric = rule.metric
    x, y = floor[0] * metric.per_fx, floor[1] * metric.per_fy
    z = floor[2] + x * (lens.cx - metric.cx) + y * (lens.cy - metric.cy)
    if not (rule.level and floor[1]):
        return np.eye(3)
    turn: Array = levelling_turn(x / lens.per_fx, y / lens.per_fy, z)
    xx, xy, xz = np.float32(turn[0, 0]), np.float32(turn[0, 1]), np.float32(turn[0, 2])
    yx, yy, yz = np.float32(turn[1, 0]), np.float32(turn[1, 1]), np.float32(turn[1, 2])
    zx, zy, zz = np.float32(turn[2, 0]), np.float32(turn[2, 1]), np.float32(turn[2, 2])
    for t in range(len(clip)):
        xs, ys, zs = clip[t, 0], clip[t, 1], clip[t, 2]
        for i in range(len(xs)):
            px, py, pz = xs[i], ys[i], zs[i]
            xs[i] = xx * px + xy * py + xz * pz
            ys[i] = yx * px + yy * py + yz * pz
            zs[i] = zx * px + zy * py + zz * pz
    return turn
