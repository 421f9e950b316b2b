"""Finding a video's floor, and the turn that makes it horizontal.

A floor is four numbers: the unit vector that points up, and the camera's height in metres. So a
point's height is ``up . point + height``. The arithmetic has no step that differs between CPUs.
"""

from __future__ import annotations

import numpy as np

from ntukit._core.arrays import Array
from ntukit._jit.jit import allocating_kernel

FLOOR_TOP_M = 0.04  # Three times the noise of NTU's floor.
FRAMES_TO_FIT, POINTS_A_FRAME = 4, 2048  # With 512, a narrow patch of floor is over 1 degree off.

# The directions that are tried first, as slopes of the floor against the camera's axes: rolls of up
# to 11 degrees, and pitches of -7 to 43. Only if those have no floor, pitches from -18.
_PITCHES, _ROLLS = np.arange(-3, 24) / 25, np.arange(-4, 5) / 20
_PITCHES_UP = np.arange(-8, -1) / 25
# Where a mask is cut off, its edge is a plane through the camera. That is no floor.
_LOWEST_CAMERA_M, _HIGHEST_CAMERA_M = 0.35, 3.5
_BIN_M, _BINS = 0.02, 200
_BELOW_COSTS = 12  # A table, or the top of a person who lies down, has points below it.
_BANDS_M = (0.05, 0.04, 0.035, 0.035, 0.035)
_LEAST_SHARE, _MOST_BELOW, _LEAST_SPREAD_M = 0.02, 0.02, 0.06


@allocating_kernel
def no_floor() -> Array:
    """Under this, every point is a metre high."""
    return np.array([0.0, 0.0, 0.0, 1.0])


@allocating_kernel
def _plane(roll: float, pitch: float, offset: float) -> Array:
    """The floor on which ``y + roll * x + pitch * z`` is `offset`. y points down."""
    length = np.sqrt(1 + roll * roll + pitch * pitch)
    return np.array([-roll / length, -1 / length, -pitch / length, offset / length])


@allocating_kernel
def _height(floor: Array, cloud: Array, i: int) -> float:
    return float(
        floor[0] * cloud[0, i] + floor[1] * cloud[1, i] + floor[2] * cloud[2, i] + floor[3]
    )


@allocating_kernel
def _lowest_layer(cloud: Array, pitches: Array) -> Array:
    """Of all directions, the layer of 6 cm that has the most points and few beneath it."""
    best, best_score = no_floor(), 0
    counts, bins = np.empty(_BINS + 2, np.int32), np.empty(cloud.shape[1], np.uint32)
    for pitch in pitches:
        for roll in _ROLLS:
            floor = _plane(roll, pitch, 0.0)
            for i in range(len(bins)):
                bins[i] = np.int32(min(max(-_height(floor, cloud, i) / _BIN_M, 0.0), _BINS + 1.0))
            counts[:] = 0
            for i in range(len(bins)):
                counts[bins[i]] += 1
            below = 0
            for middle in range(_BINS - 3, int(_LOWEST_CAMERA_M / _BIN_M), -1):
                below += counts[middle + 4]
                layer = counts[middle - 1] + counts[middle] + counts[middle + 1]
                if layer - _BELOW_COSTS * below > best_score:
                    best, best_score = _plane(roll, pitch, 0.0), layer - _BELOW_COSTS * below
                    best[3] = (middle + 0.5) * _BIN_M
    return best


@allocating_kernel
def _refit(floor: Array, cloud: Array, band: float, pitches: Array) -> Array:
    """By least squares, over the points within `band`. They must spread in two directions."""
    n = x = y = z = xx = xz = zz = xy = zy = 0.0
    for i in range(cloud.shape[1]):
        if abs(_height(floor, cloud, i)) < band:
            px, py, pz = np.float64(cloud[0, i]), np.float64(cloud[1, i]), np.float64(cloud[2, i])
            n, x, y, z = n + 1, x + px, y + py, z + pz
            xx, xz, zz = xx + px * px, xz + px * pz, zz + pz * pz
            xy, zy = xy + px * py, zy + pz * py
    if n < 3:
        return no_floor()
    x, y, z = x / n, y / n, z / n
    xx, xz, zz = xx / n - x * x, xz / n - x * z, zz / n - z * z
    xy, zy = xy / n - x * y, zy / n - z * y
    narrowest = (xx + zz) / 2 - np.sqrt((xx - zz) * (xx - zz) / 4 + xz * xz)
    if not narrowest >= _LEAST_SPREAD_M * _LEAST_SPREAD_M:
        return no_floor()
    determinant = xx * zz - xz * xz
    roll, pitch = (zy * xz - xy * zz) / determinant, (xy * xz - zy * xx) / determinant
    if abs(roll) > _ROLLS[-1] + 0.05 or not pitches[0] - 0.05 < pitch < pitches[-1] + 0.05:
        return no_floor()
    return _plane(roll, pitch, y + roll * x + pitch * z)


@allocating_kernel
def _is_floor(floor: Array, cloud: Array) -> bool:
    """A floor is a thin sheet, with next to nothing below it and something above it."""
    total, below, on, just_above, above = cloud.shape[1], 0, 0, 0, 0
    for i in range(total):
        height = _height(floor, cloud, i)
        below += height < -1.5 * FLOOR_TOP_M
        on += abs(height) <= FLOOR_TOP_M
        just_above += FLOOR_TOP_M < height <= 3 * FLOOR_TOP_M
        above += height > FLOOR_TOP_M
    plausible = _LOWEST_CAMERA_M < floor[3] < _HIGHEST_CAMERA_M
    alone = below <= _MOST_BELOW * total and _BELOW_COSTS * below < on
    thin = on >= max(_LEAST_SHARE * total, 2 * just_above)
    return bool(plausible and alone and thin and above > 0)


@allocating_kernel
def fit_floor(cloud: Array) -> Array:
    """The floor of (3, P) points in metres. Without one, up is (0, 0, 0)."""
    for pitches in (_PITCHES, _PITCHES_UP):
        floor = _lowest_layer(cloud[:, ::4].copy(), pitches)
        for band in _BANDS_M:
            floor = _refit(floor, cloud, band, pitches)
        if _is_floor(floor, cloud):
            return floor
    return no_floor()


@allocating_kernel
def levelling_turn(x: float, y: float, z: float) -> Array:
    """The smallest turn that takes a vector to (0, -1, 0)."""
    length = np.sqrt(x * x + y * y + z * z)
    x, y, z = x / length, -y / length, z / length
    xx, xz, zz = x * x / (1 + y), x * z / (1 + y), z * z / (1 + y)
    return np.array(((1 - xx, x, -xz), (-x, y, -z), (-xz, z, 1 - zz)))
