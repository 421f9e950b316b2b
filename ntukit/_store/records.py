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
from ntukit._core.frames import MAX_DEPTH, DepthFrame, Frame
from ntukit._core.intrinsics import LANES, count_bits, lowest_bit, running_sum_block
from ntukit._core.jit import allocating_kernel
from ntukit._store.spec import Settings

HEAD, TAIL = 0, 1
_GAP_UNIT = 1024  # An empty run counts its gap in these.
_MAX_JUMP, _MAX_RUN = 31, 255
_EACH = 0x01010101  # One bit in each byte of a word.


class Record(NamedTuple):
    points: int
    detail: int
    head: Array
    tail: Array


@allocating_kernel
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


@allocating_kernel
def record_places(table: Array, xyz: bool, base: int, places: Array) -> None:
    """Set ``places[t, piece]`` to the start and stop of each head and tail of a video at `base`."""
    for piece, parity in ((HEAD, 0), (TAIL, 0), (TAIL, 1), (HEAD, 1)):
        for t in range(parity, len(table), 2):
            places[t, piece, 0] = base
            base += record_sizes(table[t, 0], table[t, 1], xyz)[piece]
            places[t, piece, 1] = base


@allocating_kernel
def _signed_byte(value: int) -> int:
    return ((value + 128) & 0xFF) - 128


@allocating_kernel
def _zigzag(value: int) -> int:
    return (value << 1) ^ (value >> 63)


@allocating_kernel
def _open_run(runs: Array, run: int, gap: int, jump: int) -> None:
    runs[0, run], runs[1, run], runs[2, run] = gap & 0xFF, _zigzag(jump) << 2 | gap >> 8, 0


@allocating_kernel
def _encode_depth(pixels: Array, levels: Array) -> tuple[int, Array, Array]:
    points, quads = len(pixels), (len(pixels) + 3) // 4
    changes = np.zeros(4 * quads, np.uint8)
    runs = np.empty((3, 5 * points + (pixels[-1] // _GAP_UNIT if points else 0)), np.uint8)
    count, pixel, level = 0, -1, 0
    for i in range(points):
        gap, change = int(np.int64(pixels[i])) - pixel - 1, int(np.int64(levels[i])) - level
        pixel, level = pixels[i], levels[i]
        changes[i] = _zigzag(_signed_byte(change))
        jump = _signed_byte((change + 128) >> 8)
        if i == 0 or gap != 0 or jump != 0 or runs[2, count - 1] == _MAX_RUN:
            while gap >= _GAP_UNIT or abs(jump) > _MAX_JUMP:  # Empty runs carry the excess.
                units, leap = min(gap // _GAP_UNIT, 1023), min(max(jump, -_MAX_JUMP), _MAX_JUMP)
                _open_run(runs, count, units, leap)
                count, gap, jump = count + 1, gap - units * _GAP_UNIT, jump - leap
            _open_run(runs, count, gap, jump)
            count += 1
        runs[2, count - 1] += 1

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


@allocating_kernel
def _unpack_changes(high: Array, tail: Array, words: Array) -> None:
    """Write four signed one-byte changes in depth to each 32-bit word."""
    quads = len(tail) // 3
    first, second, third = tail[:quads], tail[quads : 2 * quads], tail[2 * quads :]
    for q in range(quads):
        a, b, c, h = np.int64(first[q]), np.int64(second[q]), np.int64(third[q]), np.int64(high[q])
        low = (a | b << 8 | c << 16) & 63 * _EACH | (a >> 6 | b >> 6 << 2 | c >> 6 << 4) << 24
        zigzag = np.uint32(low | (h << 6 | h << 12 | h << 18 | h << 24) & 192 * _EACH)
        words[q] = (zigzag >> 1 & 127 * _EACH) ^ (zigzag & _EACH) * 255


@allocating_kernel
def room_for(points: int) -> int:
    """The entries that `decode_depth` needs in each of its outputs."""
    return (points + points // 16) // 32 * 32 + 64


@allocating_kernel
def decode_depth(record: Record, area: int, step_mm: int, finder: Array, depths: Array) -> bool:
    """Fill `depths` for every point, and `finder` for `pixel_of`. False if the record is invalid.

    The work per point is loops that vectorise. Only the runs, about one for 13 points, are
    handled one at a time, and a pixel is worked out only for a point that is drawn.
    """
    points, count, quads = record.points, record.detail, len(record.tail) // 3
    _unpack_changes(record.head, record.tail, finder)
    changes = finder[:quads].view(np.int8)
    for i in range(points):
        depths[i] = changes[i]

    # `finder` starts with two words for each 32 points: a bit for each point that opens a run,
    # and the place of the run before those. The pixels skipped before each run follow.
    groups = (points + 31) // 32
    finder[: 2 * groups] = 0
    gaps, mixed = record.head[quads:], record.head[quads + count :]
    lengths = record.head[quads + 2 * count :]
    at, place, skipped = np.uint64(0), np.uint64(2 * groups), 0
    for run in range(count):
        if at >= np.uint64(points):
            return False
        both, length = int(np.int64(mixed[run])), (lengths[run] + 1) & 0xFF
        skipped += ((gaps[run] + 1) & 0xFF | (both & 3) << 8) * (1 if length else _GAP_UNIT)
        depths[at] += (both >> 3 ^ -(both >> 2 & 1)) << 8
        finder[at >> np.uint64(5) << np.uint64(1)] |= np.uint64(1) << (at & np.uint64(31))
        finder[place] = skipped
        place += np.uint64(length > 0)
        at += np.uint64(length)
    if at != np.uint64(points) or points + skipped > area:
        return False
    before = 2 * groups - 1
    for group in range(groups):
        finder[2 * group + 1] = before
        before += count_bits(finder[2 * group])

    depth = np.uint16(0)
    for first in range(0, points, LANES):
        depth = running_sum_block(depths, first, depth)
    if step_mm > 1:
        for i in range(points):
            depths[i] = min(depths[i] * step_mm, MAX_DEPTH)
    return True


@allocating_kernel
def pixel_of(finder: Array, point: Any) -> np.int32:
    """The raster position of a point of a decoded frame."""
    group = np.uint64(point) >> np.uint64(5) << np.uint64(1)
    opened = count_bits(np.uint32(finder[group] << (~np.uint64(point) & np.uint64(31))))
    return np.int32(point + finder[finder[group + np.uint64(1)] + opened])


@allocating_kernel
def all_pixels(finder: Array, points: int, pixels: Array) -> None:
    """`pixel_of` for every point, as a running sum of steps. `pixels` needs `room_for` them."""
    for point in range(points):
        pixels[point] = 1
    groups, skipped = (points + 31) // 32, np.uint32(1)
    place = np.uint64(2 * groups)
    for group in range(groups):
        opens = np.uint64(finder[2 * group])
        while opens:
            point = np.uint64(32 * group) + lowest_bit(opens)
            pixels[point] = finder[place] + np.uint32(1) - skipped
            skipped, place, opens = (
                finder[place],
                place + np.uint64(1),
                opens & (opens - np.uint64(1)),
            )
    pixel = np.uint32(0)
    for first in range(0, points, LANES):
        pixel = running_sum_block(pixels, first, pixel)


@allocating_kernel
def decode_axis(data: Array, axis: int, scale: float, out: Array) -> None:
    """Fill `out` with one coordinate of every point of an xyz record, times `scale`."""
    points = len(out)
    width = len(data) // (3 * points)
    planes = data.reshape(3, width, points)[axis]
    if width == 4:
        for i in range(points):
            bits = np.uint64(0)
            for byte in range(4):
                bits |= np.uint64(planes[byte, i]) << np.uint64(8 * byte)
            out[i] = np.float64(np.uint32(bits).view(np.float32)) * scale
    else:
        for i in range(points):
            bits = np.uint64(0)
            for byte in range(8):
                bits |= np.uint64(planes[byte, i]) << np.uint64(8 * byte)
            out[i] = np.uint64(bits).view(np.float64) * scale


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


def decode(record: Record, settings: Settings, area: int) -> Frame | None:
    """The frame in a record, or None if the record is invalid."""
    points, detail, head, _ = record
    if settings.encoding == "xyz":
        interleaved = head.reshape(3, detail, points).transpose(2, 0, 1).copy()
        return interleaved.view(f"<f{detail}").reshape(points, 3)
    finder, depths = np.empty(room_for(points), np.uint32), np.empty(room_for(points), np.uint16)
    if not decode_depth(record, area, settings.depth_step_mm, finder, depths):
        return None
    pixels = np.empty_like(finder)
    all_pixels(finder, points, pixels)
    return DepthFrame(pixels[:points], depths[:points])
