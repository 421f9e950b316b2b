"""`share_points`: a frame is drawn once, and its clips are made from that drawn frame.

A drawn frame has a record for each view: a header with its mean, its bounds and its outer points,
its points in blocks, and its extras as they go into a batch. It lies in its video's cache if there
is room. If not, each clip draws it again from the same key, so no cache can change a sample.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ntukit._core.arrays import Array, aligned
from ntukit._jit.jit import kernel, signed
from ntukit._jit.lanes import Lanes, constant, maximum, minimum
from ntukit._jit.traced import Buffer, Variable, buffer_at, fence, only_if, steps, traced
from ntukit._sampling.config import ClipConfig
from ntukit._sampling.kernels.extras import places_in_record
from ntukit._sampling.kernels.filter import turn_blocked
from ntukit._sampling.kernels.finish import BLOCK, BlockedClip, Finish, blocks_between, finish_into
from ntukit._sampling.kernels.frame_cache import ABSENT, find, reserve
from ntukit._sampling.kernels.outer_points import (
    OUTER_FLOATS,
    farthest_outer,
    find_outer_points,
    search_inner,
)

_OUTER = 128  # bytes, after nine float64
HEADER = _OUTER + 4 * OUTER_FLOATS
_MEAN, _LOWS, _HIGHS = 0, 3, 6
_AHEAD = 512  # floats


class Sharing(NamedTuple):
    """One thread's means to make clips from drawn frames. Places in a record are in bytes."""

    finish: Finish
    is_last: bool  # whether no later stage reads the clip
    size: int  # of a record
    room: Array  # for the drawn frames of one clip
    sources: Array  # the address of each of those


def record_layout(config: ClipConfig) -> tuple[dict[str, int], int]:
    """The places of a record's extras, and its size."""
    points = -(-config.num_points // BLOCK) * BLOCK
    return places_in_record(config, HEADER + 12 * points, points)


def drawn_words(config: ClipConfig) -> int:
    """The 32-bit words of a drawn frame."""
    return record_layout(config)[1] * config.num_views // 4 if config.share_points else 0


def make_sharing(config: ClipConfig, finish: Finish) -> Sharing:
    return Sharing(
        finish=finish,
        is_last=not (config.jitter_sd or config.tubes),
        size=record_layout(config)[1],
        room=aligned(config.frames_per_clip * drawn_words(config), np.uint32),
        sources=np.empty(config.frames_per_clip, np.int64),
    )


@kernel
def take_drawn(cache: Array, length: int, frame: int, sources: Array, t: int) -> bool:
    """Whether the cache of a video of that length has the frame for place `t` of a clip."""
    at = find(cache, length + frame)
    sources[t] = signed(cache.ctypes.data) + 4 * at
    return bool(at != ABSENT)


@kernel
def make_room(shared: Sharing, views: int, cache: Array, keep: bool, t: int) -> int:
    """For a new frame at place `t` of a clip. Return where it lies in the cache, or ABSENT."""
    words = views * shared.size // 4
    at = reserve(cache, words) if keep else ABSENT
    shared.sources[t] = (shared.room[t * words :] if at == ABSENT else cache[at:]).ctypes.data
    return at  # type: ignore[no-any-return]


class _Record:
    def __init__(self, address: Lanes, points: Lanes) -> None:
        self.header = buffer_at(address, np.float64, [9])
        self.outer = buffer_at(address + _OUTER, np.float32, [OUTER_FLOATS])
        self.blocked = buffer_at(address + HEADER, np.float32, [1, points, 3])


@traced(apart=True)
def complete_record(address: Lanes, finish: Any, is_turned: Lanes, scratch: Any) -> None:
    """Level its points, and measure them."""
    record = _Record(address, scratch.picks.size)
    header, blocked = record.header, record.blocked
    with only_if(is_turned):
        turn_blocked(scratch.turn, blocked)
    for axis, middle in enumerate(mean := BlockedClip(blocked).mean()):
        header.store(_MEAN + axis, middle)
    with only_if(finish.unit_ball):
        squares = scratch.picks.view(np.float32)
        find_outer_points(
            blocked, [middle.astype(np.float32) for middle in mean], squares, record.outer
        )
    with only_if(finish.height):
        lows, highs = BlockedClip(blocked).bounds()
        for at, bound in enumerate(lows + highs):
            header.store(_LOWS + at, bound)


class _SharedClip(BlockedClip):
    """A clip's points, each frame in a record of its own. They are read only once."""

    def __init__(self, sources: Buffer, offset: Lanes, points: Lanes, streams: Lanes) -> None:
        self._sources, self._offset, self._count, self._streams = sources, offset, points, streams

    def _records(self) -> Iterator[tuple[Lanes, _Record]]:
        for t in steps(0, self._sources.size):
            yield t, _Record(self._sources.load(t) + self._offset, self._count)

    def blocks(self) -> Iterator[tuple[Lanes, list[Lanes]]]:
        for t, record in self._records():
            for point, axes in blocks_between(record.blocked, constant(0, np.int64), self._count):
                record.blocked.prefetch(3 * point + _AHEAD, lines=3)
                yield t * self._count + point, axes

    def put(self, out: Buffer, at: Lanes, values: Lanes) -> None:
        """Memory bounds this path, and a plain store first reads what it replaces."""
        if len(values) == 3:
            out.store(at, values)
            return
        with only_if(self._streams):
            out.stream(at, values)
        with only_if(~self._streams):
            out.store(at, values)

    def _combined(self, at: int, first: float, combine: Any) -> list[Lanes]:
        total = Variable(constant([first] * 3, np.float64))
        for _, record in self._records():
            record.outer.prefetch(constant(0, np.int64), lines=OUTER_FLOATS // 16)
            total.value = combine(total.value, record.header.load(at, 3))
        return [total.value[axis] for axis in range(3)]

    def mean(self) -> list[Lanes]:
        frames = self._sources.size.astype(np.float64)
        return [total / frames for total in self._combined(_MEAN, 0, Lanes.__add__)]

    def bounds(self) -> list[list[Lanes]]:
        return [self._combined(_LOWS, np.inf, minimum), self._combined(_HIGHS, -np.inf, maximum)]

    def squared_radius(self, centre: Sequence[Lanes]) -> Lanes:
        largest = Variable(constant(0, np.float32))
        for _, record in self._records():
            largest.value = maximum(largest.value, farthest_outer(record.outer, centre))
        for _, record in self._records():
            search_inner(record.outer, record.blocked, centre, largest)
        return largest.value


@traced(apart=True)
def finish_shared(key: Lanes, shared: Any, view: Lanes, out: Buffer, affine: Buffer) -> None:
    streams = shared.is_last & ((out.address | 12 * out.shape[1]) & 15 == 0)
    blocked = _SharedClip(shared.sources, view * shared.size, out.shape[1], streams)
    finish_into(key, shared.finish, blocked, out, affine)
    fence()
