"""One frame as bytes: a record. docs/format.md defines the layout.

A record's length follows from two numbers in the frame table: its points, and its `detail`,
which is the number of runs in a depth record and the bytes per coordinate in an xyz record.
"""

from typing import Any, NamedTuple

import numpy as np

from ntukit._frames import DepthFrame, Frame
from ntukit._intrinsics import LANES, running_sum_block
from ntukit._jit import Array, kernel
from ntukit._store.settings import Settings

MAX_DEPTH = 65535
_MAX_GAP = 65535
_MAX_RUN = 255


class Record(NamedTuple):
    points: int
    detail: int
    data: Array


@kernel
def record_size(points: Any, detail: Any, xyz: bool) -> Any:
    """The length of one record, or of an array of them."""
    return 3 * points * detail if xyz else points + 4 * detail


@kernel
def record_offsets(table: Array, xyz: bool, offsets: Array) -> int:
    """Set where each frame's record starts within its video, and return the video's length.

    Even frames come before odd ones, which makes a clip with a step of 2 one range of bytes.
    """
    at = 0
    for parity in range(2):
        for t in range(parity, len(table), 2):
            offsets[t] = at
            at += record_size(table[t, 0], table[t, 1], xyz)
    return at


@kernel
def _zigzag(byte: int) -> int:
    signed = np.int8(byte)
    return int((signed << 1) ^ (signed >> 7)) & 0xFF


@kernel
def _unzigzag(byte: int) -> int:
    return int(byte >> 1) ^ -int(byte & 1)


@kernel
def _encode_depth(pixels: Array, levels: Array) -> tuple[int, Array]:
    points = len(pixels)
    most_runs = points + (pixels[-1] // _MAX_GAP if points else 0)
    data = np.empty(points + 4 * most_runs, np.uint8)
    runs = np.zeros((most_runs, 4), np.uint8)  # jump, gap (low, high), length
    count, pixel, level = 0, -1, 0
    for i in range(points):
        gap, change = np.int64(pixels[i]) - pixel - 1, np.int64(levels[i]) - level
        pixel, level = pixels[i], levels[i]
        data[i] = _zigzag(int(change))
        jump = _zigzag(int(change + 128) >> 8)
        if i == 0 or gap or jump or runs[count - 1, 3] == _MAX_RUN:
            while gap > _MAX_GAP:  # An empty run bridges what two bytes cannot.
                runs[count, 1:3] = 255
                count, gap = count + 1, gap - _MAX_GAP
            runs[count, 0], runs[count, 1], runs[count, 2] = jump, gap & 0xFF, gap >> 8
            count += 1
        runs[count - 1, 3] += 1
    for field in range(4):
        for run in range(count):
            data[points + field * count + run] = runs[run, field]
    return count, data[: points + 4 * count].copy()


@kernel
def _running_sum(values: Array) -> None:
    whole = len(values) - len(values) % LANES
    carry = values.dtype.type(0)
    for at in range(0, whole, LANES):
        carry = running_sum_block(values, at, carry)
    for i in range(max(whole, 1), len(values)):
        values[i] += values[i - 1]


@kernel
def decode_depth(data: Array, area: int, step_mm: int, pixels: Array, depths: Array) -> bool:
    """Fill `pixels` and `depths`, which have one entry per point. False if the record is invalid.

    Both are running sums, so the work per point is four loops that vectorise, and only the
    runs, about one for 13 points, are handled one at a time.
    """
    points = len(pixels)
    runs = data[points:].reshape(4, (len(data) - points) // 4)
    for i in range(points):
        depths[i] = _unzigzag(data[i])
    for i in range(points):
        pixels[i] = 1
    at, skipped = np.uint64(0), 0
    for run in range(runs.shape[1]):
        if at >= np.uint64(points):
            return False
        gap = np.int64(runs[1, run]) + (np.int64(runs[2, run]) << 8)
        pixels[at] += gap
        depths[at] += _unzigzag(runs[0, run]) << 8
        at += np.uint64(runs[3, run])
        skipped += int(gap)
    if at != np.uint64(points) or points + skipped > area:
        return False
    if points:
        pixels[0] -= 1
    _running_sum(pixels)
    _running_sum(depths)
    if step_mm > 1:
        for i in range(points):
            depths[i] = min(depths[i] * step_mm, MAX_DEPTH)
    return True


@kernel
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
    return Record(len(frame), width, planes.flatten())


def decode(record: Record, settings: Settings, area: int) -> Frame | None:
    """The frame in a record, or None if the record is invalid."""
    points, detail, data = record
    if settings.encoding == "xyz":
        interleaved = data.reshape(3, detail, points).transpose(2, 0, 1).copy()
        return interleaved.view(f"<f{detail}").reshape(points, 3)
    frame = DepthFrame(np.empty(points, np.uint32), np.empty(points, np.uint16))
    return frame if decode_depth(data, area, settings.depth_step_mm, *frame) else None
