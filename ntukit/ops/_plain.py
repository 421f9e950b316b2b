"""The operators in plain torch, for any device."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

_DISTANCES_AT_ONCE = 2**22  # With what is made from them, they take about 100 MB.


def squared_distances(points: Tensor, centres: Tensor) -> Tensor:
    """In the kernels' own steps, so that all agree to the last bit. NaN becomes infinity."""
    dx, dy, dz = (points[..., axis].float() - centres[..., axis].float() for axis in range(3))
    squares = dx * dx + dy * dy + dz * dz
    return squares.masked_fill(squares.isnan(), math.inf)


def squared_distances_to(points: Tensor, centres: Tensor, indices: Tensor) -> Tensor:
    """From each of (B, M) centres to its (B, M, K) points."""
    frames = torch.arange(len(points), device=points.device)[:, None, None]
    offsets = points[frames, indices].float() - centres[:, :, None].float()
    offsets = offsets.masked_fill(~offsets.isfinite(), math.inf)  # Stops a gradient of NaN.
    return squared_distances(offsets, offsets.new_zeros(3))


def distances_to(points: Tensor, centres: Tensor, indices: Tensor) -> Tensor:
    """The same, not squared. The gradient at a distance of 0 is 0, where a root's is NaN."""
    squares = squared_distances_to(points, centres, indices)
    return squares.masked_fill(squares == 0, 1).sqrt().masked_fill(squares == 0, 0)


def squared_radius(radius: float) -> float:
    return float(np.float32(radius) * np.float32(radius))


def new_indices(rows: Tensor, count: int) -> Tensor:
    """`count` of them for each of some rows of x, y and z."""
    return rows.new_empty((*rows.shape[:-1], count), dtype=torch.int64)


def _pieces(points: Tensor, centres: Tensor) -> Iterator[tuple[tuple[slice, slice], Tensor]]:
    """Some of the centres at a time, with their squared distances to all points of their frames."""
    rows = max(1, _DISTANCES_AT_ONCE // points.shape[1])
    frames = max(1, rows // max(1, centres.shape[1]))
    for b in range(0, len(points), frames):
        for m in range(0, centres.shape[1], rows):
            piece = slice(b, b + frames), slice(m, m + rows)
            yield piece, squared_distances(points[piece[0], None], centres[piece][:, :, None])


def farthest_points(points: Tensor, count: int) -> Tensor:
    points, frames = points.float(), torch.arange(len(points), device=points.device)
    nearest = torch.full_like(points[..., 0], math.inf).masked_fill(~points.isfinite().all(2), -1)
    picks = new_indices(points[:, 0], count).zero_()
    for n in range(1, count if len(points) else 0):
        centres = points[frames, picks[:, n - 1]]
        nearest = torch.minimum(nearest, squared_distances(points, centres[:, None]))
        picks[:, n] = nearest.argmax(dim=1)
    return picks


def ball_query(points: Tensor, centres: Tensor, radius: float, count: int) -> Tensor:
    total, out = points.shape[1], new_indices(centres, count)
    numbers = torch.arange(total, dtype=torch.int32, device=points.device)
    for piece, squares in _pieces(points, centres):
        near = numbers.expand_as(squares).masked_fill(squares >= squared_radius(radius), total)
        found = near.topk(min(count, total), largest=False).values
        first = found[..., :1] % total
        out[piece] = first
        out[piece][..., :total] = torch.where(found < total, found, first)
    return out


def nearest(points: Tensor, centres: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """One point at a time, because `topk` breaks ties as it likes."""
    out = new_indices(centres, count)
    for piece, squares in _pieces(points, centres):
        squares.clamp_(max=torch.finfo(torch.float32).max)  # Infinity marks what is taken.
        for k in range(count):
            taken = squares.argmin(dim=2, keepdim=True)
            out[piece][..., k : k + 1] = taken
            squares.scatter_(2, taken, math.inf)
    return distances_to(points, centres, out), out
