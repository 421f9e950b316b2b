"""Searches among points, on torch tensors of any device. They need no compiler.

Each measures its distances in float32, whatever the tensors' dtype, and gives int64 indices.
"""

from __future__ import annotations

import torch
from torch import Tensor

from ntukit._core import options
from ntukit.ops import _checks, _dispatch
from ntukit.ops._plain import distances_to

__all__ = ["ball_query", "farthest_points", "nearest"]


def farthest_points(points: Tensor, count: int) -> Tensor:
    """The (B, count) indices of farthest-point sampling, from point 0.

    Ties go to the lower index. So if there are fewer than `count` different points, the rest of
    the result is 0. After the start, a point with NaN or infinity is never taken.

    Examples:
        >>> ntukit.ops.farthest_points(torch.rand(16, 2048, 3), 64).shape
        torch.Size([16, 64])

    Args:
        points: (B, N, 3).
        count: From 1 to N.
    """
    _checks.clouds(points=points)
    return _dispatch.farthest_points(points.detach(), _checks.count_within(count, points))


def ball_query(points: Tensor, centres: Tensor, radius: float, count: int) -> Tensor:
    """The (B, M, count) indices of the first points that are closer to each centre than `radius`.

    If there are too few, the first of them fills the rest. If there is none, all are 0.

    Args:
        points: (B, N, 3).
        centres: (B, M, 3).
        radius: Above 0.
        count: At least 1. It may be above N.
    """
    _checks.clouds(points=points, centres=centres)
    radius, count = _checks.radius(radius), options.integer("count", _checks.scalar(count))
    return _dispatch.ball_query(points.detach(), centres.detach(), radius, count)


def nearest(points: Tensor, centres: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The float32 distances and the indices of the points nearest to each centre.

    Both are (B, M, count). The nearest comes first, and ties go to the lower index. A distance of
    NaN counts as infinite. The distances are not squared, and they pass gradients.

    Args:
        points: (B, N, 3).
        centres: (B, M, 3).
        count: From 1 to N.
    """
    _checks.clouds(points=points, centres=centres)
    count = _checks.count_within(count, points)
    distances, indices = _dispatch.nearest(points.detach(), centres.detach(), count)
    if torch.is_grad_enabled() and (points.requires_grad or centres.requires_grad):
        distances = distances_to(points, centres, indices)
    return distances, indices
