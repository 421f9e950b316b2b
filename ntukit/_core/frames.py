"""A frame in memory, between a source and a store."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple, Union

import numpy as np

from ntukit._core.arrays import Array
from ntukit._jit.jit import allocating_kernel
from ntukit._jit.lanes import Lanes
from ntukit._jit.traced import (
    Buffer,
    Variable,
    blocks,
    index,
    only_if,
    store_chosen_numbers,
    traced,
)

MAX_DEPTH = 65535
MAX_SIDE = 4096  # `unproject` relies on this.
LARGEST_COORDINATE = 1e12  # Squared distances must fit a float32.
_LEAST_TO_ROUND = 100  # Smaller depths with fractions are in a coarser unit than was given.
_NEAREST_SCENE_MM = 20  # No depth camera sees anything so near.


class DepthFrame(NamedTuple):
    """The pixels of a depth map that hold a point."""

    pixels: Array  # uint32 raster positions, row * width + column, ascending
    depths: Array  # uint16 millimetres, none of them zero

    def image(self, shape: tuple[int, int]) -> Array:
        image = np.zeros(shape, np.uint16)
        image.reshape(-1)[self.pixels] = self.depths
        return image


# A store of encoding "xyz" holds (P, 3) float arrays instead.
Frame = Union[DepthFrame, Array]


def count_points(frame: Frame) -> int:
    return len(frame.pixels if isinstance(frame, DepthFrame) else frame)


def same_frame(first: Frame, second: Frame) -> bool:
    if isinstance(first, DepthFrame):
        return all(map(np.array_equal, first, second))
    return np.array_equal(first, second)


@traced(np.int64)
def _find_points(image: Buffer, pixels: Buffer) -> Lanes:
    found = Variable(index(0))
    for at, count in blocks(image.size, 32):
        is_point = image.load(at, count) != 0
        if count == 1:
            pixels.store(found.value, at.astype(np.uint32))
            found.value += index(is_point)
        else:
            with only_if(is_point.view(np.uint32) != 0):  # Masked depth is about 95% zeros.
                first = at.astype(np.uint32)
                found.value += store_chosen_numbers(pixels, found.value, first, is_point)
    return found.value


@allocating_kernel
def _nonzero(flat: Array) -> tuple[Array, Array]:
    room = np.empty(len(flat) + 8, np.uint32)
    count = _find_points(flat, room)
    pixels, depths = np.empty(count, np.uint32), np.empty(count, np.uint16)
    for i in range(count):
        pixels[i], depths[i] = room[i], flat[room[i]]
    return pixels, depths


def frame_of(image: Array) -> DepthFrame:
    return DepthFrame(*_nonzero(np.ascontiguousarray(image).reshape(-1)))


def rounded_depth_map(values: Array, scale: float = 1.0) -> tuple[Array, float]:
    """An array times `scale` as a uint16 map, and the most that rounding has changed a value.

    NaN and infinity become 0. A ValueError says what 16 bits cannot hold.
    """
    if values.ndim != 2 or values.dtype.kind not in "uif" or not values.size:
        raise ValueError(f"it has shape {values.shape} and type {values.dtype}: must be (H, W)")
    if max(values.shape) > MAX_SIDE:
        raise ValueError(f"it has shape {values.shape}, and the limit is {MAX_SIDE:,} a side")
    if values.dtype == np.uint16 and scale == 1:
        return (values if values.flags.carray else np.array(values, order="C")), 0
    whole, rounding = values, 0.0
    if values.dtype.kind == "f" or scale != 1:
        values = np.where(np.isfinite(values), values, 0)
        scaled = values.astype(np.float64) * scale
        whole = np.rint(scaled)
        # Millimetres that were divided by 1,000 in float32 are whole to its precision.
        if (off := np.abs(scaled - whole) > 2.0**-22 * np.abs(whole)).any():
            rounding = float(np.abs(scaled - whole).max())
            if scale == 1 and np.median(np.abs(scaled[off])) < _LEAST_TO_ROUND:
                raise ValueError(
                    f"it holds fractions, such as {values[off][0]:.7g}, that rounding would ruin. "
                    "Give the unit of its values (1000 for metres) with --depth-unit-mm or "
                    "depth_unit_mm"
                )
    if whole.min() < 0 or whole.max() > MAX_DEPTH:
        raise ValueError(
            f"it holds values from {values.min():g} to {values.max():g}, and 16 bits hold 0 to "
            f"{MAX_DEPTH / scale:g}. If one of them means no depth, set it to 0, or give --invalid"
        )
    return np.array(whole, np.uint16, order="C"), rounding


def stored_unit_mm(unit_mm: float) -> float:
    """Whole metres would be of no use, so depth in so coarse a unit is kept in millimetres."""
    return 1.0 if unit_mm >= 100 else unit_mm


def check_unit(frames: Iterable[Array], unit_mm: float, option: str) -> None:
    """Refuse a unit that puts a whole video within millimetres. `frames` are non-zero depths."""
    farthest = 0.0
    for depths in filter(len, frames):
        farthest = max(farthest, unit_mm * float(np.median(depths)))
        if farthest >= _NEAREST_SCENE_MM:
            return
    if farthest:
        raise ValueError(
            f"with {option} at {unit_mm:g}, its scene lies {farthest:.2g} mm from the camera. That "
            "option is the millimetres that a value of 1 stands for: 1 for millimetres, and 1000 "
            "for metres. A camera's scale in metres, such as 0.001, must be multiplied by 1000"
        )


def check_coordinates(cloud: Array) -> None:
    if cloud.size and not max(float(cloud.max()), -float(cloud.min())) <= LARGEST_COORDINATE:
        raise ValueError(f"it holds NaN, infinity or values past {LARGEST_COORDINATE:g}")
