"""A frame in memory, between a source and a store."""

from __future__ import annotations

from typing import NamedTuple, Union

import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.jit import kernel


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


@kernel
def _nonzero(flat: Array) -> tuple[Array, Array]:
    count = 0
    for i in range(len(flat)):
        count += flat[i] != 0
    pixels, depths = np.empty(count + 1, np.uint32), np.empty(count + 1, np.uint16)
    found = np.uint64(0)
    for first in range(0, len(flat), 64):
        block = flat[first : first + 64]
        occupied = np.uint16(0)
        for i in range(len(block)):
            occupied |= block[i]
        if occupied:  # Masked depth is about 95% zeros.
            for i in range(len(block)):
                pixels[found], depths[found] = first + i, block[i]
                found += np.uint64(block[i] != 0)
    return pixels[:count], depths[:count]


def frame_of(image: Array) -> DepthFrame:
    return DepthFrame(*_nonzero(image.reshape(-1)))
