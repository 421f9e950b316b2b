"""Farthest-point sampling of one frame."""

from __future__ import annotations

import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.jit import allocating_kernel, kernel
from ntukit._core.random import word

_BLOCK = 64
_TAKEN = -1


@kernel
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
        pick = min(block * _BLOCK + _first_largest(nearest[block]), total - 1)  # in case of NaN


@kernel
def _first_largest(values: Array) -> int:
    """`argmax` as two reductions that vectorise."""
    largest, first = np.int32(_TAKEN), np.int32(len(values))
    for i in range(len(values)):
        largest = max(largest, values[i])
    for i in range(len(values)):
        first = min(first, np.int32(i if values[i] == largest else len(values)))
    return int(np.int64(first))
