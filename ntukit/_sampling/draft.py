"""A clip while it is made: its points lie in the output array already, but in blocks.

A block is 16 x, then 16 y, then 16 z, so that every loop over it is plain vector code. The last few
points of a frame are blocks of one. `finish_clip` turns each block into 16 points in place. With a
separate array for this, a default clip would not fit a core's cache.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ntukit._jit.lanes import Lanes
from ntukit._jit.traced import Buffer, blocks, steps

BLOCK = 16


def store_block(draft: Buffer, point: Lanes, axes: Sequence[Lanes]) -> None:
    for axis, values in enumerate(axes):
        draft.store(3 * point + axis * len(values), values)


def blocks_between(draft: Buffer, first: Lanes, stop: Lanes) -> Iterator[tuple[Lanes, list[Lanes]]]:
    """A loop over some blocks of one frame: the number of each one's first point, and its axes."""
    for at, count in blocks(stop - first, BLOCK):
        yield first + at, [draft.load(3 * (first + at) + axis * count, count) for axis in range(3)]


def each_block(draft: Buffer) -> Iterator[tuple[Lanes, list[Lanes]]]:
    """The same for a whole (T, N, 3) clip."""
    frames, points, _ = draft.shape
    for first in steps(0, frames * points, points):
        yield from blocks_between(draft, first, first + points)
