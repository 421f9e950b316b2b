"""The operators as Triton kernels, for CUDA.

The tiles are fixed and no size is compiled in, so the code that passes the trial at an operator's
first use is the code that serves every later call. A frame is (3, N), so that loads lie together.
"""
# Triton reads a kernel's annotations as its own types, and infers the rest.
# ruff: noqa: ANN001, ANN202
# mypy: disable-error-code="no-untyped-def"

from __future__ import annotations

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ntukit.ops._plain import distances_to, new_indices, squared_radius

_SIZES = ["total", "rows", "count"]
# Fused arithmetic could move a point across a ball's edge.
FRAME_OPTIONS = {"tile": 2048, "num_warps": 8, "enable_fp_fusion": False}
CENTRE_OPTIONS = {"tile": 256, "num_warps": 2, "enable_fp_fusion": False}


@triton.jit
def _squared_distances(frame, total, numbers, x, y, z):
    """Infinity in place of NaN, and past the frame's end."""
    inside = numbers < total
    dx = tl.load(frame + numbers, mask=inside, other=0.0) - x
    dy = tl.load(frame + total + numbers, mask=inside, other=0.0) - y
    dz = tl.load(frame + 2 * total + numbers, mask=inside, other=0.0) - z
    squares = dx * dx + dy * dy + dz * dz
    return tl.where(inside & (squares < float("inf")), squares, float("inf"))


@triton.jit
def _centre(centres, row):
    at = centres + 3 * row
    return tl.load(at), tl.load(at + 1), tl.load(at + 2)


@triton.jit(do_not_specialize=["total", "count"])
def farthest_kernel(axes, nearest, out, total, count, tile: tl.constexpr):
    """One program for each frame. `nearest` has each point's distance from the picks so far."""
    b = tl.program_id(0).to(tl.int64)
    frame, pick = axes + 3 * b * total, total * 0
    for n in range(count):
        tl.store(out + b * count + n, pick.to(tl.int64))
        x = tl.load(frame + pick)
        y = tl.load(frame + total + pick)
        z = tl.load(frame + 2 * total + pick)
        largest = tl.full((tile,), -1.0, tl.float32)
        places = tl.zeros((tile,), tl.int32)
        for at in range(0, total, tile):
            numbers = at + tl.arange(0, tile)
            kept = nearest + b * total + numbers
            squares = _squared_distances(frame, total, numbers, x, y, z)
            squares = tl.minimum(squares, tl.load(kept, mask=numbers < total, other=-1.0))
            tl.store(kept, squares, mask=numbers < total)
            places = tl.where(squares > largest, numbers, places)
            largest = tl.maximum(largest, squares)
        pick = tl.min(tl.where(largest == tl.max(largest, 0), places, total), 0)
        tl.debug_barrier()  # The next round reads what this one stored.


@triton.jit(do_not_specialize=_SIZES)
def ball_kernel(axes, centres, out, limit, total, rows, count, tile: tl.constexpr):
    """One program for each centre. `limit` is the squared radius."""
    row = tl.program_id(0).to(tl.int64)
    frame, result = axes + 3 * (row // rows) * total, out + row * count
    x, y, z = _centre(centres, row)
    at, found, first = total * 0, total * 0, total
    while (at < total) & (found < count):
        numbers = at + tl.arange(0, tile)
        is_near = _squared_distances(frame, total, numbers, x, y, z) < limit
        places = found + tl.cumsum(is_near.to(tl.int32), 0) - 1
        tl.store(result + places, numbers.to(tl.int64), mask=is_near & (places < count))
        first = tl.minimum(first, tl.min(tl.where(is_near, numbers, total), 0))
        found += tl.sum(is_near.to(tl.int32), 0)
        at += tile
    # A loop that began at `found`, the result of a `while`, would abort Triton's compiler.
    for start in range(0, count, tile):
        rest = start + tl.arange(0, tile)
        is_unfilled = (rest >= found) & (rest < count)
        tl.store(result + rest, (first % total).to(tl.int64), mask=is_unfilled)


@triton.jit(do_not_specialize=_SIZES)
def nearest_kernel(axes, centres, out, total, rows, count, tile: tl.constexpr):
    """One program for each centre. Each round finds the point that ranks next after the last."""
    row = tl.program_id(0).to(tl.int64)
    frame = axes + 3 * (row // rows) * total
    x, y, z = _centre(centres, row)
    last = row * 0 - 1
    for k in range(count):
        least = tl.full((tile,), 2**63 - 1, tl.int64)
        for at in range(0, total, tile):
            numbers = at + tl.arange(0, tile)
            bits = _squared_distances(frame, total, numbers, x, y, z).to(tl.int32, bitcast=True)
            ranks = (bits.to(tl.int64) << 32) + numbers  # By distance, and then by index.
            least = tl.where(ranks > last, tl.minimum(least, ranks), least)
        last = tl.min(least, 0)
        tl.store(out + row * count + k, last - (last >> 32 << 32))


def _floats(tensor: Tensor) -> Tensor:
    """A contiguous copy. Triton would compile anew for a tensor that is not aligned."""
    return tensor.new_empty(tensor.shape, dtype=torch.float32).copy_(tensor)


def _launch(
    kernel: Any, inputs: list[Tensor], out: Tensor, *numbers: float, **options: Any
) -> Tensor:
    """One program for each row of `out`. `inputs` begins with the (B, N, 3) points."""
    points, *others = inputs
    if out.numel():
        with torch.cuda.device_of(out):
            arrays = map(_floats, (points.transpose(1, 2), *others))
            kernel[(out.shape[:-1].numel(),)](*arrays, out, *numbers, **options)
    return out


def farthest_points(points: Tensor, count: int) -> Tensor:
    is_finite = points.float().isfinite().all(2)
    nearest = torch.full_like(is_finite, float("inf"), dtype=torch.float32)
    inputs, out = [points, nearest.masked_fill_(~is_finite, -1)], new_indices(points[:, 0], count)
    return _launch(farthest_kernel, inputs, out, points.shape[1], count, **FRAME_OPTIONS)


def ball_query(points: Tensor, centres: Tensor, radius: float, count: int) -> Tensor:
    numbers = squared_radius(radius), points.shape[1], centres.shape[1], count
    out = new_indices(centres, count)
    return _launch(ball_kernel, [points, centres], out, *numbers, **CENTRE_OPTIONS)


def nearest(points: Tensor, centres: Tensor, count: int) -> tuple[Tensor, Tensor]:
    numbers, out = (points.shape[1], centres.shape[1], count), new_indices(centres, count)
    _launch(nearest_kernel, [points, centres], out, *numbers, **CENTRE_OPTIONS)
    return distances_to(points, centres, out), out
