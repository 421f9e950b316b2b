"""Kernels that normalise and augment a resampled clip.

A clip arrives with x, y and z in separate rows, so that every loop vectorises. Centring,
scaling, turning and shifting fold into one affine map, applied as the output is written.
"""

from typing import NamedTuple

import numpy as np

from ntukit._jit import Array, kernel, summing_kernel
from ntukit._random import add_noise, uniform, word
from ntukit._sampling.config import ClipConfig

# The streams under a view's key. Frame t draws its points from stream FIRST_FRAME + t.
_AFFINE, _JITTER, FIRST_FRAME = 0, 1, 2


class Recipe(NamedTuple):
    """A config as kernels take it. In evaluation the augmentations are off."""

    farthest: bool
    unit_ball: bool
    height: bool
    min_scale: float = 1.0
    max_scale: float = 1.0
    yaw: float = 0.0
    pitch: float = 0.0
    shift: float = 0.0
    jitter_sd: float = 0.0
    jitter_cap: float = 0.0


def recipe_of(config: ClipConfig, train: bool) -> Recipe:
    normalize = config.normalize
    always = config.point_sampling == "farthest", normalize == "unit_ball", normalize == "height"
    if not train:
        return Recipe(*always)
    scales = config.scale_range or (1.0, 1.0)
    turns = config.max_yaw_rad, config.max_pitch_rad
    return Recipe(*always, *scales, *turns, config.max_shift, config.jitter_sd, config.jitter_cap)


@summing_kernel
def _mean(values: Array) -> np.float64:
    total = np.float64(0)
    for i in range(len(values)):
        total += values[i]
    return total / len(values)


@kernel
def _radius(x: Array, y: Array, z: Array, centre: Array) -> float:
    cx, cy, cz = centre[0], centre[1], centre[2]
    largest = np.int32(0)
    for i in range(len(x)):
        dx, dy, dz = x[i] - cx, y[i] - cy, z[i] - cz
        # Squares sort as their bits do, and only an integer maximum vectorises.
        largest = max(largest, np.float32(dx * dx + dy * dy + dz * dz).view(np.int32))
    return float(np.sqrt(np.float64(np.int32(largest).view(np.float32))))


@kernel
def _bounds(values: Array) -> tuple[np.float32, np.float32]:
    bits = values.view(np.int32)
    low, high = np.int32(2**31 - 1), np.int32(-(2**31))
    for i in range(len(bits)):
        rank = _sortable(bits[i])
        low, high = min(low, rank), max(high, rank)
    return np.int32(_sortable(low)).view(np.float32), np.int32(_sortable(high)).view(np.float32)


@kernel
def _sortable(bits: np.int32) -> np.int32:
    """Map a float's bits to an integer that sorts alike, and back."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@kernel
def _measure(axes: Array, recipe: Recipe, centre: Array) -> float:
    """Set the point about which the clip is turned, and return the size to divide it by."""
    size = 1.0
    for axis in range(3):
        if recipe.height:
            low, high = _bounds(axes[axis])
            centre[axis] = (np.float64(low) + high) / 2
            if axis == 1:
                size = float(np.float64(high) - low)
        elif recipe.unit_ball or recipe.yaw or recipe.pitch:
            centre[axis] = _mean(axes[axis])
    if recipe.unit_ball:
        size = _radius(axes[0], axes[1], axes[2], centre)
    return size if size > 0 else 1.0  # A clip of one repeated point has no size.


@kernel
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


@kernel
def finish_clip(key: np.uint64, recipe: Recipe, clip: Array, out: Array) -> None:
    """Normalise, scale, turn, shift and jitter a (3, T, N) clip into a (T, N, 3) output."""
    axes, flat = clip.reshape(3, -1), out.reshape(-1)
    centre = np.zeros(3, np.float32)
    size = _measure(axes, recipe, centre)

    stream = word(key, _AFFINE)
    yaw = uniform(stream, 0, -recipe.yaw, recipe.yaw)
    pitch = uniform(stream, 1, -recipe.pitch, recipe.pitch)
    cos_y, sin_y, cos_p, sin_p = np.cos(yaw), np.sin(yaw), np.cos(pitch), np.sin(pitch)
    rotation = (  # Yaw about y, then pitch about x.
        (cos_y, 0.0, sin_y),
        (sin_p * sin_y, cos_p, -sin_p * cos_y),
        (-cos_p * sin_y, sin_p, cos_p * cos_y),
    )
    affine = np.empty((3, 4), np.float32)
    for axis in range(3):
        scale = uniform(stream, 2 + axis, recipe.min_scale, recipe.max_scale)
        for row in range(3):
            affine[row, axis] = rotation[row][axis] * scale / size
        home = 0.0 if recipe.unit_ball or recipe.height else centre[axis] * scale
        affine[axis, 3] = home + uniform(stream, 5 + axis, -recipe.shift, recipe.shift)
    _transform(axes, centre, affine, flat)
    if recipe.jitter_sd > 0:
        add_noise(word(key, _JITTER), flat, recipe.jitter_sd, recipe.jitter_cap)
