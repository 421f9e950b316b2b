"""The stage that leaves out the floor, a range of depth or all but the people, and levels."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.camera import Lens, column_and_row, through
from ntukit._jit.jit import allocating_kernel
from ntukit._jit.lanes import Lanes
from ntukit._jit.traced import Buffer, Variable, index, only_if, store_chosen_numbers, traced
from ntukit._sampling.kernels.bodies import near_a_bone
from ntukit._sampling.kernels.finish import dot, each_block, store_block
from ntukit._sampling.kernels.floor import (
    FLOOR_TOP_M,
    FRAMES_TO_FIT,
    POINTS_A_FRAME,
    fit_floor,
    levelling_turn,
)
from ntukit._sampling.kernels.pick import write_axes
from ntukit._sampling.kernels.read import DONE, Depth, OpenVideo, decode_frame, read_frames
from ntukit._store.codec.decoded import Decoded, each_point
from ntukit._store.fetch import Fetcher


class Filter(NamedTuple):
    near: float  # in the unit of the stored depth
    far: float
    remove_floor: bool
    level: bool
    people_only: bool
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
def find_floor(
    opened: OpenVideo, depth: Depth, rule: Filter, keep: bool, fetcher: Fetcher, floor: Array
) -> int:
    """Fit `floor` to evenly spaced points of a few frames of a video. See `decode_frame`."""
    frames, picks = frames_to_fit(opened.table[:, 0]), np.empty(POINTS_A_FRAME, np.uint32)
    cloud = np.empty((3, len(frames) * POINTS_A_FRAME), np.float32)
    span, axes = read_frames(frames, opened, fetcher), np.empty((3, POINTS_A_FRAME), np.float32)
    found = np.empty(2 * POINTS_A_FRAME, np.uint32)
    for n in range(len(frames)):
        status, words = decode_frame(frames[n], opened, span, depth, None, keep, fetcher)
        if status != DONE:
            return status
        points = np.int64(opened.table[frames[n], 0])
        for i in range(POINTS_A_FRAME):
            picks[i] = (2 * i + 1) * points // (2 * POINTS_A_FRAME)
        write_axes(rule.metric, Decoded(words, points, depth.step_mm), picks, found, axes)
        for axis in range(3):
            for i in range(POINTS_A_FRAME):
                cloud[axis, n * POINTS_A_FRAME + i] = axes[axis, i]
    fitted = fit_floor(cloud)
    for i in range(4):
        floor[i] = fitted[i]
    return DONE


@traced(np.int64, apart=True)
def keep_points(
    rule: Any, floor: Buffer, frame: Decoded, scratch: Any, people: Any, bones: Lanes
) -> Lanes:
    """Put the numbers of a frame's points that pass into `scratch.kept`, and count them.

    That needs room for a GROUP more than the frame has. If there are `bones`, a point must be near
    one of them.
    """
    # A point's height is the camera's, plus its depth times a linear function of its pixel.
    lens = Lens(*(value.astype(np.float64) for value in rule.metric))
    scale = rule.remove_floor.astype(np.float64) * lens.per_value
    per_column, per_row = floor.load(0) * lens.per_fx * scale, floor.load(1) * lens.per_fy * scale
    base = floor.load(2) * scale - per_column * lens.cx - per_row * lens.cy
    wide = per_column, per_row, base, FLOOR_TOP_M - floor.load(3), rule.near, rule.far
    per_column, per_row, base, limit, near, far = (value.astype(np.float32) for value in wide)

    count = Variable(index(0))
    for points, pixels, depths in each_point(frame):
        column, row = column_and_row(rule.metric, pixels)
        passes = depths * (per_column * column + per_row * row + base) > limit
        passes &= (depths >= near) & (depths <= far)
        passes &= points.view(np.int32) < frame.points.astype(np.int32)
        bits = Variable(passes.view(np.uint32))
        if people is not None:
            with only_if(bones > 0):
                axes = through(people.lens, column, row, depths)
                bits.value = near_a_bone(scratch.bones, bones, axes, passes)
        count.value += store_chosen_numbers(scratch.kept, count.value, points[0], bits.value)
    return count.value


@allocating_kernel
def find_turn(rule: Filter, lens: Lens, floor: Array, turn: Array) -> bool:
    """Fill (3, 3) with the turn about the camera that levels a clip. False if it needs none."""
    # The floor's normal among the points of `lens`, which may stretch and shift the true ones.
    metric = rule.metric
    x, y = floor[0] * metric.per_fx, floor[1] * metric.per_fy
    z = floor[2] + x * (lens.cx - metric.cx) + y * (lens.cy - metric.cy)
    if not (rule.level and floor[1]):
        return False
    found = levelling_turn(x / lens.per_fx, y / lens.per_fy, z)
    for i in range(9):
        turn[i] = found[i // 3, i % 3]
    return True


@traced(apart=True)
def turn_blocked(turn: Buffer, blocked: Buffer) -> None:
    rows = [[turn.load(3 * i + j) for j in range(3)] for i in range(3)]
    for point, axes in each_block(blocked):
        store_block(blocked, point, [dot(row, axes) for row in rows])


@traced()
def put_turn_first(turn: Buffer, affine: Buffer) -> None:
    """Make a (4, 4) map start from the points as they were before `turn_blocked`."""
    for i in range(3):
        row = [affine.load(4 * i + j) for j in range(3)]
        for j in range(3):
            affine.store(4 * i + j, dot(row, [turn.load(3 * k + j) for k in range(3)]))
