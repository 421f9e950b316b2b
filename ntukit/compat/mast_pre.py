"""MaST-Pre's dataset classes. Those for NTU normalise clips to the unit ball."""

from __future__ import annotations

from ntukit.compat._dataset import StrPath
from ntukit.compat._msr import MSRDataset
from ntukit.compat._ntu import TwoStepDataset

__all__ = ["CLRNTU60Subject", "MSRAction3D", "NTU60Subject"]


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
        root: StrPath,
        frames_per_clip: int = 16,
        step_between_clips: int = 1,
        num_points: int = 2048,
        train: bool = True,
        *,
        protocol: str | None = None,
    ) -> None:
        super().__init__(root, frames_per_clip, step_between_clips, num_points, train, protocol)
