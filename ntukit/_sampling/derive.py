"""The last stage: anchors and their neighbours in space and time, from a finished clip."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.jit import allocating_kernel
from ntukit._core.lanes import (
    Lanes,
    as_lanes,
    constant,
    count_bits,
    maximum,
    minimum,
    reduce,
    trailing_zeros,
    where,
)
from ntukit._core.traced import (
    Buffer,
    Variable,
    as_long_as,
    blocks,
    index,
    steps,
    traced,
)

_STRETCH = 64  # points that are compared at once. A frame is padded to a multiple of it.
# Squared distances are compared by their bits, so that NaN cannot stop a search.
_FAR, _NEVER = int(np.float32(np.inf).view(np.int32)), -(2**31)


class TubeOutputs(NamedTuple):
    """Their leading axes are the view and the clip."""

    stride: int
    radius: np.float32
    anchors: Array
    neighbours: Array


def _points(axes: Buffer, at: Lanes, count: int = 1) -> list[Lanes]:
    """x, y and z of some points of a (3, P) frame."""
    return [axes.load(axis * axes.shape[1] + at, count) for axis in range(3)]


def _squared_distances(points: list[Lanes], centre: list[Lanes]) -> Lanes:
    dx, dy, dz = (values - middle for values, middle in zip(points, centre))
    return dx * dx + dy * dy + dz * dz


def _first_place_of(wanted: Lanes, values: Buffer) -> Lanes:
    """Past the end, if no value is the one wanted."""
    at = Variable(index(0))

    def matches() -> Lanes:
        return (values.load(at.value, _STRETCH) == wanted).view(np.uint64)

    with as_long_as(lambda: (matches() == 0) & (at.value + _STRETCH < values.size)):
        at.value += _STRETCH
    return index(at.value + index(trailing_zeros(matches())))


@traced(apart=True)
def _find_anchors(axes: Buffer, total: Lanes, nearest: Buffer, anchors: Buffer) -> None:
    """Farthest-point sampling among `total` points, from point 0. Ties go to the lower index."""
    for at in steps(0, nearest.size, 8):
        is_point = at + constant(range(8), np.int64) < total
        nearest.store(at, where(is_point, as_lanes(_FAR, np.int32), _NEVER))
    pick = Variable(index(0))
    for n in steps(0, anchors.size):
        anchors.store(n, pick.value)
        centre, largest = _points(axes, pick.value), Variable(as_lanes(0, np.int32, 16))
        for at in steps(0, nearest.size, 16):
            distances = _squared_distances(_points(axes, at, 16), centre).view(np.int32)
            distances = minimum(nearest.load(at, 16), distances)
            nearest.store(at, distances)
            largest.value = maximum(largest.value, distances)
        pick.value = minimum(_first_place_of(reduce(largest.value, maximum), nearest), total - 1)


def _mark_near(
    axes: Buffer, centre: list[Lanes], radius: Lanes, wanted: Lanes, marks: Buffer
) -> Lanes:
    """Search until `wanted` points are found near `centre`, and return how many of them there are.

    `marks` gets two words for each stretch with such a point: a bit for each, and where it begins.
    """
    at, found, end = (Variable(index(0)) for _ in range(3))
    with as_long_as(lambda: (at.value < axes.shape[1]) & (found.value < wanted)):
        distances = _squared_distances(_points(axes, at.value, _STRETCH), centre)
        bits = (distances < radius * radius).view(np.int64)
        marks.store(end.value, bits)
        marks.store(end.value + 1, at.value)
        end.value += 2 * index(bits != 0)
        found.value += count_bits(bits)
        at.value += _STRETCH
    return minimum(found.value, wanted)


def _write_marked(marks: Buffer, count: Lanes, out: Buffer) -> None:
    """The numbers of the first marked points. A loop for each stretch is a fifth slower on NTU."""
    at, bits = Variable(index(0)), Variable(marks.load(0))
    for k in steps(0, count):
        out.store(k, marks.load(at.value + 1) + trailing_zeros(bits.value))
        rest, following = bits.value & bits.value - 1, marks.load(at.value + 2)
        at.value += 2 * index(rest == 0)
        bits.value = where(rest == 0, following, rest)


@traced(apart=True)
def _find_neighbours(
    axes: Buffer,
    middle: Buffer,
    anchors: Buffer,
    radius: Lanes,
    marks: Buffer,
    f: Lanes,
    out: Buffer,
) -> None:
    """Fill ``out[:, f]`` from one frame of a tube. Too few are padded with the first, or with 0."""
    _, span, wanted = out.shape
    for m in steps(0, anchors.size):
        row = out.after((m * span + f) * wanted)
        found = _mark_near(axes, _points(middle, anchors.load(m)), radius, wanted, marks)
        row.store(0, 0)
        _write_marked(marks, found, row)
        first = row.load(0)
        for k, count in blocks(wanted - found, 4):
            row.store(found + k, as_lanes(first, np.int64, count))


@allocating_kernel
def derive_tubes(tubes: TubeOutputs, view: int, row: int, clip: Array) -> None:
    """Fill one clip's anchors and neighbours, from its (T, N, 3) points."""
    length, points, _ = clip.shape
    axes = np.empty((length, 3, -(-points // _STRETCH) * _STRETCH), np.float32)
    for t in range(length):
        flat, x, y, z = clip[t].reshape(-1), axes[t, 0], axes[t, 1], axes[t, 2]
        for i in range(points):
            x[i], y[i], z[i] = flat[3 * i], flat[3 * i + 1], flat[3 * i + 2]
        for i in range(points, len(x)):
            x[i] = y[i] = z[i] = np.nan  # The padding is near no point.
    anchors, neighbours = tubes.anchors[view, row], tubes.neighbours[view, row]
    nearest, span = np.empty(axes.shape[2], np.int32), neighbours.shape[2]
    marks = np.empty(2 * (axes.shape[2] // _STRETCH + 1), np.int64)
    for tube in range(len(anchors)):
        middle = axes[tube * tubes.stride]
        _find_anchors(middle, points, nearest, anchors[tube])
        for f in range(span):
            frame = axes[min(max(tube * tubes.stride + f - span // 2, 0), length - 1)]
            _find_neighbours(frame, middle, anchors[tube], tubes.radius, marks, f, neighbours[tube])
