"""A small transformer over tubes, in plain PyTorch. It needs no compiled extension."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from ntukit._torch.tubes import gather_tubes

_SPAN = 3  # frames in a tube
_DIRECTIONS = 16


class TubeTransformer(nn.Module):
    """A token says where an anchor is, how far its neighbours reach, and how they move."""

    def __init__(self, num_classes: int, width: int, depth: int, heads: int = 2) -> None:
        super().__init__()
        self.directions = nn.Linear(3, _DIRECTIONS, bias=False)
        features = _SPAN * (_DIRECTIONS + 3) + 4
        self.embed = nn.Sequential(
            nn.BatchNorm1d(features),
            nn.Linear(features, 2 * width),
            nn.BatchNorm1d(2 * width),
            nn.ReLU(),
            nn.Linear(2 * width, width),
        )
        self.place = nn.Sequential(nn.Linear(4, width), nn.ReLU(), nn.Linear(width, width))
        self.blocks = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(
                    width, heads, 2 * width, 0.0, batch_first=True, norm_first=True
                )
                for _ in range(depth)
            )
        )
        self.widen = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 4 * width))
        self.head = nn.Sequential(
            nn.LayerNorm(4 * width), nn.Dropout(0.3), nn.Linear(4 * width, num_classes)
        )

    def forward(self, batch: Mapping[str, Tensor]) -> Tensor:
        positions, offsets = gather_tubes(batch)
        if offsets.shape[3] != _SPAN:
            raise ValueError(f"tubes.frames={offsets.shape[3]}: this model needs {_SPAN}")
        # The median finds the person, and the spread in height sets the scale.
        some = batch["points"][:, :, :64].flatten(1, 2)
        centre, size = some.median(dim=1).values, some[..., 1].std(dim=1).clamp(min=1e-6)
        if self.training:  # People differ in build and stance, more than five subjects show.
            size = size * torch.empty_like(size).uniform_(0.8, 1.2)
            centre = centre + 0.2 * size[:, None] * torch.randn_like(centre)
        positions = (positions - centre[:, None, None]) / size[:, None, None, None]
        offsets = offsets[..., :3] / size[:, None, None, None, None, None]

        time = torch.linspace(-1, 1, positions.shape[1], device=positions.device)
        places = torch.cat([positions, time[:, None, None].expand_as(positions[..., :1])], dim=-1)
        shapes = torch.cat([self.directions(offsets).amax(dim=4), offsets.mean(dim=4)], dim=-1)
        before, now, after = shapes.unbind(dim=3)
        features = torch.cat([now, now - before, after - now, places], dim=-1).flatten(1, 2)
        places = places.flatten(1, 2)
        if self.training:  # Half the tokens take less than half the time, and overfit less.
            some = torch.randperm(places.shape[1], device=places.device)[::2]
            features, places = features[:, some], places[:, some]
        tokens = self.embed(features.flatten(0, 1)).view(*features.shape[:2], -1)
        tokens = self.blocks(tokens + self.place(places))
        logits: Tensor = self.head(self.widen(tokens).amax(dim=1))
        return logits
