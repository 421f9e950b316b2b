"""The stage that chooses N points of a frame."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.camera import Lens, unproject
from ntukit._core.jit import allocating_kernel
from ntukit._core.random import draw_distinct, word
from ntukit._store.records import pixel_of, room_for

_BLOCK = 64
_TAKEN = -1


class Scratch(NamedTuple):
    picks: Array  # (N,) the points chosen last
    deck: Array  # see draw_distinct
    kept: Array  # the points of a frame that pass a filter


def make_scratch(num_points: int, frame_points: int) -> Scratch:
    return Scratch(
        picks=np.empty(num_points, np.uint32),
        deck=np.arange(frame_points, dtype=np.uint32),
        kept=np.empty(room_for(frame_points), np.uint32),
    )


@allocating_kernel
def pick_random(key: np.uint64, total: int, picks: Array, deck: Array) -> None:
    """The legacy rule: as many whole copies of a small frame as fit, then distinct points."""
    copied = len(picks) - len(picks) % total if total <= len(picks) else 0
    for first in range(0, copied, total):
        for i in range(total):
            picks[first + i] = i
    draw_distinct(key, total, picks[copied:], deck)


@allocating_kernel
def _order(distance: np.float32) -> np.int32:
    """A distance as an integer that sorts alike, because only an integer maximum vectorises."""
    return np.float32(distance).view(np.int32)


@allocating_kernel
def pick_farthest(key: np.uint64, x: Array, y: Array, z: Array, picks: Array) -> None:
    """Exact farthest-point sampling from a random first point. Ties go to the lower index.

    Points that follow each other lie close together, so a new pick is too far from the bounding
    box of most blocks to change any distance there, and those blocks are skipped.
    """
    total, zero = len(x), np.float32(0)
    blocks = -(-total // _BLOCK)
    points = np.empty((blocks, 3, _BLOCK), np.float32)
    nearest = np.full((blocks, _BLOCK), _TAKEN, np.int32)
    low, high = np.empty((3, blocks), np.float32), np.empty((3, blocks), np.float32)
    for axis, values in enumerate((x, y, z)):
        for b in range(blocks):
            low[axis, b] = high[axis, b] = values[b * _BLOCK]
            for i in range(_BLOCK):
                value = points[b, axis, i] = values[min(b * _BLOCK + i, total - 1)]
                low[axis, b], high[axis, b] = min(low[axis, b], value), max(high[axis, b], value)
    nearest.reshape(-1)[:total] = _order(np.float32(np.inf))
    farthest, reach = nearest[:, 0].copy(), np.empty(blocks, np.int32)

    width = nearest.shape[1]  # With a constant, LLVM would unroll the loop and not vectorise it.
    pick = int(np.int64(word(key, 0) % np.uint64(total)))
    for n in range(len(picks)):
        picks[n] = pick
        px, py, pz = x[pick], y[pick], z[pick]
        nearest[pick // _BLOCK, pick % _BLOCK] = _TAKEN
        for b in range(blocks):
            dx = max(low[0, b] - px, px - high[0, b], zero)
            dy = max(low[1, b] - py, py - high[1, b], zero)
            dz = max(low[2, b] - pz, pz - high[2, b], zero)
            reach[b] = _order(dx * dx + dy * dy + dz * dz)
        for b in range(blocks):
            if reach[b] <= farthest[b]:
                largest = np.int32(_TAKEN)
                for i in range(width):
                    dx, dy, dz = points[b, 0, i] - px, points[b, 1, i] - py, points[b, 2, i] - pz
                    nearest[b, i] = min(nearest[b, i], _order(dx * dx + dy * dy + dz * dz))
                    largest = max(largest, nearest[b, i])
                farthest[b] = largest
        block = _first_largest(farthest)
        pick = block * _BLOCK + _first_largest(nearest[block])


@allocating_kernel
def _first_largest(values: Array) -> int:
    """`argmax` as two reductions that vectorise."""
    largest, first = np.int32(_TAKEN), np.int32(len(values))
    for i in range(len(values)):
        largest = max(largest, values[i])
    for i in range(len(values)):
        first = min(first, np.int32(i if values[i] == largest else len(values)))
    return int(np.int64(first))


@allocating_kernel
def pick_from_cloud(
    key: np.uint64, farthest: bool | None, cloud: Array, scratch: Scratch, out: Array
) -> None:
    """Fill a (3, N) frame from (3, P) points."""
    total, picks = cloud.shape[1], scratch.picks
    if farthest is None or total <= len(picks):
        pick_random(key, total, picks, scratch.deck)
    elif farthest is not None:
        pick_farthest(key, cloud[0], cloud[1], cloud[2], picks)
    for axis in range(3):
        for i in range(len(picks)):
            out[axis, i] = cloud[axis, picks[i]]


@allocating_kernel
def pick_from_depth(
    key: np.uint64,
    lens: Lens,
    farthest: bool | None,
    finder: Array,
    depths: Array,
    kept: Array | None,
    scratch: Scratch,
    out: Array,
) -> None:
    """Fill a (3, N) frame from a decoded one, or from its `kept` points.

    A random draw unprojects its picks alone.
    """
    picks, total = scratch.picks, len(depths) if kept is None else len(kept)
    if farthest is None:
        pick_random(key, total, picks, scratch.deck)
    if farthest is not None:
        cloud = np.empty((3, total), np.float32)
        for i in range(total):
            point = np.uint32(i) if kept is None else kept[i]
            cloud[0, i], cloud[2, i] = pixel_of(finder, point), depths[point]
        unproject(lens, cloud[0], cloud[1], cloud[2])
        pick_from_cloud(key, farthest, cloud, scratch, out)
    if kept is not None:
        for i in range(len(picks)):
            picks[i] = kept[picks[i]]
    x, y, z = out[0], out[1], out[2]
    for i in range(len(picks)):
        x[i], z[i] = pixel_of(finder, picks[i]), depths[picks[i]]
    unproject(lens, x, y, z)


@allocating_kernel
def write_pixels(finder: Array, picks: Array, lens: Lens, out: Array) -> None:
    """Fill (N, 2) with the column and the row of each pick."""
    width = np.uint32(lens.width)
    for i in range(len(picks)):
        pixel = np.uint32(pixel_of(finder, picks[i]))
        row = np.uint32(pixel // width)
        out[i, 0], out[i, 1] = pixel - row * width, row
