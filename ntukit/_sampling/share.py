"""`share_points`: a frame is drawn once, and its clips are made from that drawn frame.

A drawn frame has a record for each view: a header with its mean and its bounds, its points as a
draft, and its extras as they go into a batch. It lies in its video's cache if there is room. If
not, each clip draws it again from the same key, so no cache can change a sample.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ntukit._core.arrays import Array, aligned
from ntukit._jit.jit import kernel, signed
from ntukit._jit.lanes import Lanes, constant, maximum, minimum
from ntukit._jit.traced import Buffer, Variable, buffer_at, only_if, steps, traced
from ntukit._sampling.cache import ABSENT, find
from ntukit._sampling.config import ClipConfig
from ntukit._sampling.draft import blocks_between
from ntukit._sampling.filter import turn_draft
from ntukit._sampling.finish import Draft, Finish, finish_into

HEADER = 128  # bytes, for nine float64
_MEAN, _LOWS, _HIGHS = 0, 3, 6


class Sharing(NamedTuple):
    """One thread's means to make clips from drawn frames. Places in a record are in bytes."""

    finish: Finish
    size: int  # of a record
    pixels: int  # where they begin
    room: Array  # for the drawn frames of one clip
    sources: Array  # the address of each of those


def _layout(config: ClipConfig) -> tuple[int, int]:
    line_up = -(-config.num_points // 16) * 16
    pixels = HEADER + 12 * line_up
    return pixels + 16 * line_up * ("pixels" in config.extras), pixels


def drawn_words(config: ClipConfig) -> int:
    """The 32-bit words of a drawn frame."""
    return _layout(config)[0] * config.num_views // 4 if config.share_points else 0


def make_sharing(config: ClipConfig, finish: Finish) -> Sharing:
    room = aligned(config.frames_per_clip * drawn_words(config), np.uint32)
    return Sharing(finish, *_layout(config), room, np.empty(config.frames_per_clip, np.int64))


@kernel
def take_drawn(cache: Array, length: int, frame: int, sources: Array, t: int) -> bool:
    """Whether the cache of a video of that length has the frame for place `t` of a clip."""
    at = find(cache, length + frame)
    sources[t] = signed(cache.ctypes.data) + 4 * at
    return bool(at != ABSENT)


def _parts(record: Lanes, points: Lanes) -> tuple[Buffer, Buffer]:
    header = buffer_at(record, np.float64, [9])
    return header, buffer_at(record + HEADER, np.float32, [1, points, 3])


@traced(apart=True)
def complete_record(
    record: Lanes, points: Lanes, finish: Any, is_turned: Lanes, turn: Buffer
) -> None:
    """Level its points, and measure them."""
    header, draft = _parts(record, points)
    with only_if(is_turned):
        turn_draft(turn, draft)
    for axis, mean in enumerate(Draft(draft).mean()):
        header.store(_MEAN + axis, mean)
    with only_if(finish.height):
        lows, highs = Draft(draft).bounds()
        for at, bound in enumerate(lows + highs):
            header.store(_LOWS + at, bound)


class _SharedDraft(Draft):
    """A clip's points, each frame in a record of its own. Only the radius needs a look at them."""

    def __init__(self, sources: Buffer, offset: Lanes, points: Lanes) -> None:
        self._sources, self._offset, self._count = sources, offset, points

    def _records(self) -> Iterator[tuple[Lanes, Buffer, Buffer]]:
        for t in steps(0, self._sources.size):
            yield (t, *_parts(self._sources.load(t) + self._offset, self._count))

    def blocks(self) -> Iterator[tuple[Lanes, list[Lanes]]]:
        for t, _, draft in self._records():
            for point, axes in blocks_between(draft, constant(0, np.int64), self._count):
                yield t * self._count + point, axes

    def _combined(self, at: int, first: float, combine: Any) -> list[Lanes]:
        total = Variable(constant([first] * 3, np.float64))
        for _, header, _ in self._records():
            total.value = combine(total.value, header.load(at, 3))
        return [total.value[axis] for axis in range(3)]

    def mean(self) -> list[Lanes]:
        frames = self._sources.size.astype(np.float64)
        return [total / frames for total in self._combined(_MEAN, 0, Lanes.__add__)]

    def bounds(self) -> list[list[Lanes]]:
        return [self._combined(_LOWS, np.inf, minimum), self._combined(_HIGHS, -np.inf, maximum)]


@traced(apart=True)
def finish_shared(key: Lanes, shared: Any, view: Lanes, out: Buffer, affine: Buffer) -> None:
    draft = _SharedDraft(shared.sources, view * shared.size, out.shape[1])
    finish_into(key, shared.finish, draft, out, affine)


@traced()
def copy_extra(sources: Buffer, offset: Lanes, out: Buffer) -> None:
    """Fill (T, ...) from that place in each frame's record."""
    count = out.size // sources.size
    for t in steps(0, sources.size):
        out.after(t * count).copy_from(
            buffer_at(sources.load(t) + offset, out.dtype, [count]), count
        )
