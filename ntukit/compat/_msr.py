"""What the legacy classes for MSR-Action3D share. Each has its own name for the step."""

from __future__ import annotations

from ntukit._core import options
from ntukit._datasets.msr import MSR
from ntukit._sampling.config import ClipConfig
from ntukit.compat._dataset import LegacyDataset, StrPath


class MSRDataset(LegacyDataset):
    _starts_follow_step = False

    def __init__(
        self,
        root: StrPath,
        frames_per_clip: int,
        step: int,
        num_points: int,
        train: bool,
        protocol: str | None,
    ) -> None:
        setattr(self, self._steps[0], step)
        self.frames_per_clip, self.num_points = frames_per_clip, num_points
        self.train = bool(train)
        catalog = self._open(root, MSR, protocol)
        self._begin(catalog, self._side(catalog.table, protocol or "msr-xsub"))
        self.num_classes = max(self.labels, default=-1) + 1

    def _config(self) -> ClipConfig:
        step = options.integer(self._steps[0], getattr(self, self._steps[0]))
        return ClipConfig.preset(
            "msr",
            frames_per_clip=self.frames_per_clip,
            frame_step=step,
            clip_stride=step if self._starts_follow_step else 1,
            num_points=self.num_points,
        )
