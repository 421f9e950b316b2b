"""`gather_tubes`: from a batch's point numbers to the offsets that a model takes."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor

from ntukit._core import options
from ntukit._core.errors import OptionError


def gather_tubes(batch: Mapping[str, Tensor], *, view: int = 0) -> tuple[Tensor, Tensor]:
    """The anchors' positions (B, L, M, 3), and their neighbours' offsets (B, L, M, F, K, 4).

    An offset is (dx, dy, dz, dt) from the anchor, where dt counts the tube's frames from its
    centre. It is plain torch, so it runs on any device, passes gradients to `points`, and compiles.
    If you have added channels to `points`, such as colour, only the first three are used.

    Examples:
        >>> positions, offsets = gather_tubes(batch)
        >>> tokens = linear(offsets).amax(dim=(3, 4))

    Args:
        batch: A batch from a config that has `tubes`.
        view: 1 takes the keys that end in 2.
    """
    suffix = ("", "2")[options.integer("view", view, 0, 1)]
    if f"neighbours{suffix}" not in batch:
        raise OptionError(f"The batch has no neighbours{suffix}. Set the config's tubes=Tubes().")
    points, anchors = batch[f"points{suffix}"], batch[f"anchors{suffix}"]
    neighbours = batch[f"neighbours{suffix}"]
    clips, tubes, _, span, _ = neighbours.shape
    if points.dim() != 4 or len(points) != clips or points.shape[3] < 3:
        rule = f"({clips}, T, N, 3) as the loader gave it, or that with more channels"
        options.refuse(f"points{suffix}.shape", tuple(points.shape), rule)
    length = points.shape[1]
    stride = batch.get(f"tube_stride{suffix}", anchors.new_full((1,), -(-length // tubes)))

    def numbers(stop: int) -> Tensor:
        return torch.arange(stop, device=points.device)

    steps = numbers(span) - span // 2
    centres = stride.view(-1, 1) * numbers(tubes)
    frames = (centres[:, :, None] + steps).clamp(0, length - 1)
    xyz, rows = points[..., :3], numbers(clips)[:, None]

    def take(of_frames: Tensor, indices: Tensor) -> Tensor:
        """Within each frame, so that an index past its end is an error."""
        return of_frames.gather(-2, indices[..., None].expand(*indices.shape, 3))

    positions = take(xyz[rows, centres], anchors)
    near = take(xyz[rows[:, :, None], frames], neighbours.transpose(2, 3).flatten(3))
    near = near.view(clips, tubes, span, anchors.shape[2], neighbours.shape[4], 3).transpose(2, 3)
    dt = steps.to(points.dtype)[:, None, None].expand(*neighbours.shape, 1)
    return positions, torch.cat([near - positions[:, :, :, None, None], dt], dim=-1)
