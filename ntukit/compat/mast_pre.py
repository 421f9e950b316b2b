"""MaST-Pre's dataset classes. Those for NTU normalise clips to the unit ball."""

from __future__ import annotations

from typing import Any

import torch

from ntukit._sampling.batches import Batch, Transform
from ntukit.compat._dataset import Changes, Root
from ntukit.compat._msr import MSRDataset, SubClips
from ntukit.compat._ntu import TwoStepDataset

__all__ = ["CLRNTU60Subject", "ContrastiveLearningDataset", "MSRAction3D", "NTU60Subject"]


class NTU60Subject(TwoStepDataset):
    """Gives (clip, label, video index), for fine-tuning."""


class CLRNTU60Subject(TwoStepDataset):
    """Gives (clip, video index), for pre-training. With `train=False` it is the test side."""

    _with_label = False


class MSRAction3D(MSRDataset):
    """Gives (clip, label, video index). The step is between clips and between frames."""

    _steps = ("step_between_clips",)
    _starts_follow_step = True

    def __init__(
        self,
        root: Root,
        frames_per_clip: int = 16,
        step_between_clips: int = 1,
        num_points: int = 2048,
        train: bool = True,
        *,
        protocol: str | None = None,
        config: Changes = None,
        transform: Transform | None = None,
    ) -> None:
        sizes = frames_per_clip, step_between_clips, num_points
        super().__init__(root, None, sizes, train, protocol, config, transform)


class ContrastiveLearningDataset(SubClips):
    """Gives (clip, video index) of MSR-Action3D, for pre-training.

    A clip is a tensor of (sub_clips, frames_per_clip / sub_clips, num_points, 3). The step is
    between clips and between frames. With `train=False` it is the test side.
    """

    _steps = ("step_between_clips",)

    def __init__(
        self,
        root: Root,
        frames_per_clip: int = 16,
        step_between_clips: int = 1,
        num_points: int = 2048,
        sub_clips: int = 5,
        train: bool = True,
        *,
        protocol: str | None = None,
        config: Changes = None,
        transform: Transform | None = None,
    ) -> None:
        self.sub_clips, sizes = sub_clips, (frames_per_clip, step_between_clips, num_points)
        super().__init__(root, None, sizes, train, protocol, config, transform)
        self._check_sub_clips(self.frames_per_clip)

    def _items(self, batch: Batch) -> list[tuple[Any, ...]]:
        return [(torch.from_numpy(clip), index) for clip, index in super()._items(batch)]
