"""One frame as bytes: a record. docs/format.md defines the layout.

A record has a head, which compresses well, and a tail: the low six bits of each change in depth.
Those are sensor noise, so tails lie together and zstd has only to copy them. That takes 2% more
room than one mixed stream and about half the time to inflate.

Both lengths follow from two numbers in the frame table: the points, and the `detail`, which is
the number of runs in a depth record and the bytes per coordinate in an xyz record.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.frames import DepthFrame, Frame
from ntukit._jit.jit import allocating_kernel, kernel, signed
from ntukit._store.spec import Settings

HEAD, TAIL = 0, 1
GAP_UNIT = 1024  # An empty run counts its gap in these.
_MAX_JUMP, _MAX_RUN = 31, 255


class Record(NamedTuple):
    points: int
    detail: int
    head: Array
    tail: Array


@kernel
def record_sizes(points: Any, detail: Any, xyz: bool) -> tuple[Any, Any]:
    """The lengths of the head and the tail of one record, or of an array of them."""
    if xyz:
        return 3 * points * detail, 0 * points
    quads = (points + 3) // 4
    return quads + 3 * detail, 3 * quads


def in_stream_order(records: Sequence[Record]) -> list[Array]:
    """A video's pieces as they are stored. A clip with a step of 2 finds its own side by side."""
    even, odd = records[::2], records[1::2]
    return [r.head for r in even] + [r.tail for r in (*even, *odd)] + [r.head for r in odd]


@kernel
def record_places(table: Array, xyz: bool, base: int, places: Array) -> None:
    """Set ``places[t, piece]`` to the start and stop of each head and tail of a video at `base`."""
    for section in range(4):
        piece = TAIL if 0 < section < 3 else HEAD
        for t in range(section // 2, len(table), 2):
            head, tail = record_sizes(np.int64(table[t, 0]), np.int64(table[t, 1]), xyz)
            places[t, piece, 0] = base
            base += tail if piece == TAIL else head
            places[t, piece, 1] = base


@kernel
def _signed_byte(value: int) -> int:
    return ((value + 128) & 0xFF) - 128


@kernel
def _zigzag(value: int) -> int:
    return (value << 1) ^ (value >> 63)


@kernel
def _put_run(runs: Array, run: int, gap: int, jump: int, length: int) -> None:
    runs[0, run], runs[1, run], runs[2, run] = gap & 0xFF, _zigzag(jump) << 2 | gap >> 8, length


@allocating_kernel
def _encode_depth(pixels: Array, levels: Array) -> tuple[int, Array, Array]:
    points, quads = len(pixels), (len(pixels) + 3) // 4
    changes = np.zeros(4 * quads, np.uint8)
    runs = np.empty((3, 5 * points + (pixels[-1] // GAP_UNIT if points else 0)), np.uint8)
    is_break = np.ones(points + 1, np.bool_)
    if points:
        changes[0] = _zigzag(_signed_byte(signed(levels[0])))
    for i in range(points - 1):  # Without a branch, so that it becomes vector code.
        step = np.int32(np.int32(levels[1:][i]) - np.int32(levels[i]))
        changes[1:][i] = (np.int8(step) << 1) ^ (np.int8(step) >> 7)
        is_break[1:][i] = (np.uint32(pixels[1:][i] - pixels[i]) != 1) | (
            np.uint16(step + 128) > 255
        )
    count = i = 0
    while i < points:
        gap = signed(pixels[i]) - (signed(pixels[i - 1]) + 1 if i else 0)
        jump = _signed_byte((signed(levels[i]) - (signed(levels[i - 1]) if i else 0) + 128) >> 8)
        while gap >= GAP_UNIT or abs(jump) > _MAX_JUMP:  # Empty runs carry the excess.
            units, leap = min(gap // GAP_UNIT, 1023), min(max(jump, -_MAX_JUMP), _MAX_JUMP)
            _put_run(runs, count, units, leap, 0)
            count, gap, jump = count + 1, gap - units * GAP_UNIT, jump - leap
        length = 1
        while length < _MAX_RUN and not is_break[np.uint64(i + length)]:
            length += 1
        _put_run(runs, count, gap, jump, length)
        count, i = count + 1, i + length

    head, tail = np.empty(quads + 3 * count, np.uint8), np.empty((3, quads), np.uint8)
    for q in range(quads):
        a, b, c, d = changes[4 * q], changes[4 * q + 1], changes[4 * q + 2], changes[4 * q + 3]
        head[q] = a >> 6 | b >> 6 << 2 | c >> 6 << 4 | d >> 6 << 6
        tail[0, q] = a & 63 | (d & 3) << 6
        tail[1, q] = b & 63 | (d >> 2 & 3) << 6
        tail[2, q] = c & 63 | (d >> 4 & 3) << 6
    for field in range(3):  # Gaps and lengths are stored less one: a head's commonest byte is 0.
        for run in range(count):
            head[quads + field * count + run] = runs[field, run] - (field != 1)
    return count, head, tail.reshape(-1)


def encode(frame: Frame, settings: Settings) -> Record:
    """The record of a frame whose depths are already on the store's steps."""
    if isinstance(frame, DepthFrame):
        levels = frame.depths
        if settings.depth_step_mm > 1:  # Rounding up undoes the cap at MAX_DEPTH.
            levels = (-(-levels.astype(np.int32) // settings.depth_step_mm)).astype(np.uint16)
        return Record(len(levels), *_encode_depth(frame.pixels, levels))
    width = max(frame.dtype.itemsize, 4)  # float32 holds every float16 exactly.
    axes = np.ascontiguousarray(frame.T, f"<f{width}")
    planes = axes.view(np.uint8).reshape(3, len(frame), width).transpose(0, 2, 1)
    return Record(len(frame), width, planes.flatten(), np.empty(0, np.uint8))
