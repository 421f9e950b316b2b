"""The stage that normalises and augments a clip.

A frame arrives with x, y and z in separate rows, so that every loop vectorises. Centring,
scaling, turning and shifting fold into one affine map, applied as the rows are interleaved.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.jit import allocating_kernel
from ntukit._core.pickled import Gone
from ntukit._core.random import add_noise, uniform, word
from ntukit._sampling.config import ClipConfig

# The streams under a view's key. Frame t draws its points from stream FIRST_FRAME + t.
_AFFINE, _JITTER, FIRST_FRAME = 0, 1, 2
_FRAMES_A_SUM = 32  # A longer sum in float32 would lose digits.


class Finish(NamedTuple):
    """How a clip is normalised, and the bounds of its random affine map."""

    unit_ball: bool
    height: bool
    min_scale: float = 1.0
    max_scale: float = 1.0
    yaw: float = 0.0
    pitch: float = 0.0
    shift: float = 0.0


class Jitter(NamedTuple):
    sd: float
    cap: float


def finish_of(config: ClipConfig, train: bool) -> Finish:
    finish = Finish(unit_ball=config.normalize == "unit_ball", height=config.normalize == "height")
    if not train:
        return finish
    low, high = config.scale_range or (1.0, 1.0)
    return finish._replace(
        min_scale=low,
        max_scale=high,
        yaw=config.max_yaw_rad,
        pitch=config.max_pitch_rad,
        shift=config.max_shift,
    )


def jitter_of(config: ClipConfig, train: bool) -> Jitter | None:
    return Jitter(config.jitter_sd, config.jitter_cap) if train and config.jitter_sd else None


@allocating_kernel
def _mean(clip: Array, axis: int) -> np.float64:
    """Summed in float32 about the first point, which keeps it exact where all points are one.

    Adding whole frames vectorises in a fixed order, so no compiler can change the last bit.
    """
    total, pivot, sums = np.float64(0), clip[0, axis, 0], np.zeros(clip.shape[2], np.float32)
    for t in range(len(clip)):
        row = clip[t, axis]
        for i in range(len(sums)):
            sums[i] += row[i] - pivot
        if (t + 1) % _FRAMES_A_SUM == 0 or t + 1 == len(clip):
            total += _fold(sums)
            sums[:] = 0
    return np.float64(pivot + total / (clip.size // 3))


@allocating_kernel
def _fold(values: Array) -> np.float32:
    """Their sum, by adding one half onto the other until one value is left."""
    count = len(values)
    while count > 1:
        low, high = values[: count // 2], values[count - count // 2 : count]
        for i in range(len(low)):
            low[i] += high[i]
        count -= count // 2
    return np.float32(values[0])


@allocating_kernel
def _radius(clip: Array, centre: Array) -> float:
    cx, cy, cz = centre[0], centre[1], centre[2]
    largest = np.int32(0)
    for t in range(len(clip)):
        for i in range(clip.shape[2]):
            dx, dy, dz = clip[t, 0, i] - cx, clip[t, 1, i] - cy, clip[t, 2, i] - cz
            # Squares sort as their bits do, and only an integer maximum vectorises.
            largest = max(largest, np.float32(dx * dx + dy * dy + dz * dz).view(np.int32))
    return float(np.sqrt(np.float64(np.int32(largest).view(np.float32))))


@allocating_kernel
def _bounds(clip: Array, axis: int) -> tuple[np.float32, np.float32]:
    bits = clip.view(np.int32)
    low, high = np.int32(2**31 - 1), np.int32(-(2**31))
    for t in range(len(clip)):
        for i in range(clip.shape[2]):
            rank = _sortable(bits[t, axis, i])
            low, high = min(low, rank), max(high, rank)
    return np.int32(_sortable(low)).view(np.float32), np.int32(_sortable(high)).view(np.float32)


@allocating_kernel
def _sortable(bits: np.int32) -> np.int32:
    """Map a float's bits to an integer that sorts alike, and back."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@allocating_kernel
def _measure(clip: Array, finish: Finish, centre: Array) -> float:
    """Set the point about which the clip is turned, and return the size to divide it by."""
    size = 1.0
    for axis in range(3):
        if finish.height:
            low, high = _bounds(clip, axis)
            centre[axis] = (np.float64(low) + high) / 2
            if axis == 1:
                size = float(np.float64(high) - low)
        elif finish.unit_ball or finish.yaw or finish.pitch:
            centre[axis] = _mean(clip, axis)
    if finish.unit_ball:
        size = _radius(clip, centre)
    return size if size > 0 else 1.0  # A clip of one repeated point has no size.


@allocating_kernel
def _transform(axes: Array, centre: Array, affine: Array, out: Array) -> None:
    x, y, z = axes[0], axes[1], axes[2]
    cx, cy, cz = centre[0], centre[1], centre[2]
    xx, xy, xz, xs = affine[0, 0], affine[0, 1], affine[0, 2], affine[0, 3]
    yx, yy, yz, ys = affine[1, 0], affine[1, 1], affine[1, 2], affine[1, 3]
    zx, zy, zz, zs = affine[2, 0], affine[2, 1], affine[2, 2], affine[2, 3]
    for i in range(len(x)):
        dx, dy, dz = x[i] - cx, y[i] - cy, z[i] - cz
        out[3 * i] = xx * dx + xy * dy + xz * dz + xs
        out[3 * i + 1] = yx * dx + yy * dy + yz * dz + ys
        out[3 * i + 2] = zx * dx + zy * dy + zz * dz + zs


@allocating_kernel
def finish_clip(key: np.uint64, finish: Finish, jitter: Jitter | None, clip: Array) -> Array:
    """Normalise, scale, turn, shift and jitter a (T, 3, N) clip, leaving (T, N, 3) in its place.

    Return the (3, 4) map that it applied before the jitter.
    With a separate output, a default clip and its inputs would not fit a core's 1 MB of cache.
    """
    centre = np.zeros(3, np.float32)
    size = _measure(clip, finish, centre)

    stream = word(key, _AFFINE)
    yaw = uniform(stream, 0, -finish.yaw, finish.yaw)
    pitch = uniform(stream, 1, -finish.pitch, finish.pitch)
    cos_y, sin_y, cos_p, sin_p = np.cos(yaw), np.sin(yaw), np.cos(pitch), np.sin(pitch)
    rotation = (  # Yaw about y, then pitch about x.
        (cos_y, 0.0, sin_y),
        (sin_p * sin_y, cos_p, -sin_p * cos_y),
        (-cos_p * sin_y, sin_p, cos_p * cos_y),
    )
    affine = np.empty((3, 4), np.float32)
    for axis in range(3):
        scale = uniform(stream, 2 + axis, finish.min_scale, finish.max_scale)
        for row in range(3):
            affine[row, axis] = rotation[row][axis] * scale / size
        home = 0.0 if finish.unit_ball or finish.height else centre[axis] * scale
        affine[axis, 3] = home + uniform(stream, 5 + axis, -finish.shift, finish.shift)
    spare = np.empty(clip[0].size, np.float32)
    for t in range(len(clip)):
        flat = clip[t].reshape(-1)
        for i in range(len(flat)):
            spare[i] = flat[i]
        _transform(spare.reshape(3, -1), centre, affine, flat)
    if jitter is not None:
        add_noise(word(key, _JITTER), clip.reshape(-1), jitter.sd, jitter.cap)
    for row in range(3):
        for axis in range(3):
            affine[row, 3] -= affine[row, axis] * centre[axis]
    return affine


Recipe = Gone  # Pickles from release 1.0 name it.
