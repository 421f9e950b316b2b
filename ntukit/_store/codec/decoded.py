"""A decoded frame: the form in which any one of its points can be looked up.

A clip draws few of a frame's points, so decoding does only the work that vectorises well. It
leaves 2.6 bytes a point in a typical depth frame, as three tables in one array of 32-bit words:

| table | for each | holds |
| --- | --- | --- |
| groups | 32 points | a bit for each point that ends a run; the runs that have ended after them |
| runs | run | 24 bits: the pixels skipped so far; above them, the sum of the jumps so far |
| sums | point | 16 bits: the sum of the changes in depth so far, without the jumps |

A decoded xyz frame is (3, P) float32.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.frames import MAX_DEPTH, DepthFrame, Frame
from ntukit._jit.jit import allocating_kernel, in_python, kernel
from ntukit._jit.lanes import (
    Lanes,
    as_lanes,
    constant,
    count_bits,
    interleave_four,
    minimum,
    padded,
    permute,
    reduce,
    running_sum,
    shuffle,
    stack,
    where,
)
from ntukit._jit.traced import (
    BYTE_BITS,
    Buffer,
    Variable,
    blocks,
    index,
    lookup_table,
    steps,
    store_chosen,
    traced,
)
from ntukit._store.codec.records import GAP_UNIT, Record
from ntukit._store.spec import Settings

GROUP = 32  # points


class Decoded(NamedTuple):
    words: Any
    points: Any
    step_mm: Any


@kernel
def words_for(points: Any, detail: Any, xyz: bool) -> Any:
    """The room for one decoded frame, or for an array of them, in whole lines of a CPU's cache."""
    if xyz:
        return (3 * points + 15) & -16
    return (18 * (points // 32 + 1) + detail + 8 + 15) & -16  # Runs are handled 8 at once.


def _tables(words: Buffer, points: Lanes) -> tuple[Buffer, Buffer, Buffer]:
    """`sums`, `groups` and `runs`, of exactly `words_for` words."""
    groups = (points >> 5) + 1
    return words.after(words.size - 16 * groups).view(np.uint16), words, words.after(2 * groups)


def _unzigzag(values: Lanes) -> Lanes:
    return values >> 1 ^ -(values & 1)


def _sum_runs(fields: Buffer, total: Lanes, words: Buffer, points: Lanes) -> tuple[Lanes, Lanes]:
    """Fill `runs` and `groups`. Return the points and the gaps that the runs add up to.

    Both stop growing once they are too large, so an invalid record writes nothing out of bounds.
    """
    sums, groups, runs = _tables(words, points)
    marks = sums.view(np.uint8)  # In the room of `sums`: 1 at i + 1 if point i ends a run.
    for at in steps(0, points + 2, 32):
        marks.store(at, as_lanes(0, np.uint8, 32))
    entry, end, skipped = (Variable(as_lanes(0, np.uint32, 8)) for _ in range(3))
    kept = Variable(index(0))
    for at, count in blocks(total, 8):
        gap, mixed, length = (fields.load(i * total + at, count) for i in range(3))
        gap, mixed, length = (padded(x, 8).astype(np.uint32) for x in (gap + 1, mixed, length + 1))
        gap = (gap | (mixed & 3) << 8) * where(length == 0, as_lanes(GAP_UNIT, np.uint32), 1)
        entries = running_sum(gap + (_unzigzag(mixed >> 2) << 24)) + entry.value
        ends = minimum(running_sum(length) + end.value, points.astype(np.uint32) + 1)
        entry.value, end.value = entries[-1], ends[-1]
        skipped.value = minimum(skipped.value + gap, 2**25)
        kept.value += store_chosen(runs, kept.value, entries, length != 0)
        for lane in range(count):
            marks.store(ends[lane], 1)
    ended = Variable(constant(0, np.uint32))
    for at in steps(0, points, 32):
        bits = (marks.load(at + 1, 32) == 1).view(np.uint32)
        ended.value += count_bits(bits)
        groups.store(at >> 4, bits)
        groups.store((at >> 4) + 1, ended.value)
    return index(end.value[0]), index(reduce(skipped.value))


def _sum_changes(head: Buffer, tail: Buffer, sums: Buffer) -> None:
    quads, before = tail.size // 3, Variable(as_lanes(0, np.uint16, 16))
    for at, count in blocks(quads, 32):
        high, low = head.load(at, count), [tail.load(i * quads + at, count) for i in range(3)]
        low.append(low[0] >> 6 | low[1] >> 6 << 2 | low[2] >> 6 << 4)
        changes = [_unzigzag(low[i] & 63 | high << 6 - 2 * i & 192).view(np.int8) for i in range(4)]
        for first in range(0, count, 16):
            some = range(first, min(first + 16, count))
            a, b, c, d = (shuffle([each], some).astype(np.uint16) for each in changes)
            summed = running_sum(a + b + c + d)
            fourth = summed + shuffle([before.value], range(len(some)))
            before.value += summed[-1]
            quad = fourth - d - c - b, fourth - d - c, fourth - d, fourth
            sums.store(4 * (at + first), interleave_four(*quad))


@traced(bool, apart=True)
def decode_depth(record: Any, area: Lanes, words: Buffer) -> Lanes:
    """Fill `words` from a record. False if the record is invalid."""
    points, total, head, tail = record
    covered, skipped = _sum_runs(head.after(tail.size // 3), total, words, points)
    _sum_changes(head, tail, _tables(words, points)[0])
    return (covered == points) & (points + skipped <= area)  # type: ignore[no-any-return]


def _pixels_and_depths(frame: Decoded, points: Lanes, runs: Lanes, sums: Lanes) -> Any:
    levels = ((sums.astype(np.uint32) + (runs >> 24 << 8)) & 0xFFFF).view(np.int32)
    depths = levels.astype(np.float32) * frame.step_mm.astype(np.float32)
    return (points + runs) & 0xFFFFFF, minimum(depths, MAX_DEPTH)


def look_up(frame: Decoded, picks: Buffer, found: Buffer) -> None:
    """Fill the (2, N) `found` with the entries of some points in `runs` and in `sums`.

    Each table has a loop of its own, since both together do not fit the CPU's first cache.
    """
    sums, groups, runs = _tables(frame.words, frame.points)

    def run_of(point: Lanes) -> Lanes:
        group = 2 * index(point >> 5)
        return runs.load(groups.load(group + 1) - count_bits(groups.load(group) >> (point & 31)))

    def sum_of(point: Lanes) -> Lanes:  # With the next one above it, which saves a conversion.
        return sums.load(point, 2).view(np.uint32)

    for row, entry_of in enumerate((run_of, sum_of)):
        for at, count in blocks(picks.size, 8):
            entries = [entry_of(picks.load(at + i)) for i in range(count)]
            found.store(row * picks.size + at, stack(entries))


def picked(frame: Decoded, picks: Buffer, found: Buffer, at: Lanes, count: int) -> Any:
    """The raster positions and the depths of ``picks[at : at + count]``, after `look_up`.

    In one loop with that, each step would wait too long for the one before.
    """
    entries = found.load(at, count), found.load(picks.size + at, count)
    return _pixels_and_depths(frame, picks.load(at, count), *entries)


def each_point(frame: Decoded) -> Iterator[tuple[Lanes, ...]]:
    """A loop over the numbers, raster positions and depths of all points, a GROUP at a time.

    The last group may run past the end, with arbitrary values there. With fewer lanes, the CPU
    would wait for each step of the long arithmetic that follows.
    """
    sums, groups, runs = _tables(frame.words, frame.points)
    ended_before = lookup_table((BYTE_BITS.cumsum(axis=1) - BYTE_BITS).astype(np.uint8))
    run = Variable(index(0))
    for at in steps(0, frame.points, GROUP):
        bits, chosen = index(groups.load(at >> 4)), []
        for ends in (bits >> shift & 255 for shift in range(0, GROUP, 8)):
            choices = ended_before.load(8 * ends, 8).astype(np.uint32)
            chosen.append(permute(runs.load(run.value, 8), choices))
            run.value += count_bits(ends)
        points = at.astype(np.uint32) + constant(range(GROUP), np.uint32)
        entries = shuffle(chosen, range(GROUP)), sums.load(at, GROUP)
        yield (points, *_pixels_and_depths(frame, points, *entries))


@traced()
def _write_all(frame: Decoded, pixels: Buffer, depths: Buffer) -> None:
    for points, their_pixels, their_depths in each_point(frame):
        pixels.store(points[0], their_pixels)
        depths.store(points[0], their_depths.astype(np.int32).astype(np.uint16))


@kernel
def _decode_for_python(record: Record, area: int, words: Array) -> bool:
    return decode_depth(record, area, words)  # type: ignore[no-any-return]


@kernel
def _expand(frame: Decoded, pixels: Array, depths: Array) -> None:
    _write_all(frame, pixels, depths)


@allocating_kernel
def decode_cloud(head: Array, points: int, scale: float, words: Array) -> None:
    """Fill `words` with the coordinates of an xyz record, times `scale`."""
    width, cloud = len(head) // (3 * points), words[: 3 * points].view(np.float32)
    for axis in range(3):
        planes, out = head.reshape(3, width, points)[axis], cloud[axis * points :]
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


def decoded_words(record: Record, area: int) -> Array | None:
    """Of a depth record, or None if it is invalid."""
    words = np.empty(in_python(words_for)(record.points, record.detail, False), np.uint32)
    return words if _decode_for_python(record, area, words) else None


def decode(record: Record, settings: Settings, area: int) -> Frame | None:
    """The frame in a record, or None if the record is invalid."""
    points, detail, head, _ = record
    if settings.encoding == "xyz":
        interleaved = head.reshape(3, detail, points).transpose(2, 0, 1).copy()
        return interleaved.view(f"<f{detail}").reshape(points, 3)
    if (words := decoded_words(record, area)) is None:
        return None
    pixels, depths = np.empty(points + GROUP, np.uint32), np.empty(points + GROUP, np.uint16)
    _expand(Decoded(words, points, settings.depth_step_mm), pixels, depths)
    return DepthFrame(pixels[:points], depths[:points])
