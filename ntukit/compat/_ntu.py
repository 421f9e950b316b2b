"""The arguments of the legacy classes for NTU."""

from __future__ import annotations

from typing import Any

import numpy as np

from ntukit._core import options
from ntukit._core.errors import OptionError
from ntukit._core.text import count_text
from ntukit._datasets.dataset import VideoTable
from ntukit._datasets.ntu import NTU, by_subjects_of_ntu60, by_subjects_of_ntu120
from ntukit._sampling.batches import Transform
from ntukit._sampling.config import ClipConfig
from ntukit._store.catalog import Catalog
from ntukit._store.lists.select import select_videos
from ntukit.compat._dataset import Changes, LegacyDataset, Root, StrPath


class TwoStepDataset(LegacyDataset):
    """The arguments of MaST-Pre's classes."""

    _steps = ("step_between_clips", "step_between_frames")
    _normalize = "unit_ball"

    def __init__(
        self,
        root: Root,
        meta: StrPath | None,
        frames_per_clip: int = 23,
        step_between_clips: int = 2,
        num_points: int = 2048,
        step_between_frames: int = 2,
        train: bool = True,
        *,
        protocol: str | None = None,
        config: Changes = None,
        transform: Transform | None = None,
    ) -> None:
        self.frames_per_clip, self.num_points = frames_per_clip, num_points
        self.step_between_clips, self.step_between_frames = step_between_clips, step_between_frames
        self.train = bool(train)
        self._bend(config, transform)
        catalog = self._open(root, NTU, protocol)
        listed = catalog.table_of(select_videos(meta, catalog))
        if protocol is None and meta is not None:
            side = self._legacy_side(listed, meta)
        else:
            side = self._side(listed, protocol or "ntu60-xsub")
        self._begin(catalog, side)

    def _legacy_side(self, listed: VideoTable, meta: StrPath) -> VideoTable:
        trains = by_subjects_of_ntu60(listed)
        if misplaced := (by_subjects_of_ntu120(listed) & ~trains).sum():
            raise OptionError(
                f"{meta} has {count_text(misplaced, 'video')} of NTU120's training subjects, which "
                "the legacy classes would put on the test side. Give protocol='ntu120-xsub' for "
                "the standard split of NTU120, or protocol='ntu60-xsub' to leave its videos out."
            )
        return listed.take(np.flatnonzero(trains == self.train))

    def _config(self) -> ClipConfig:
        return ClipConfig(
            frames_per_clip=self.frames_per_clip,
            clip_stride=options.integer("step_between_clips", self.step_between_clips),
            frame_step=options.integer("step_between_frames", self.step_between_frames),
            num_points=self.num_points,
            normalize=self._normalize,
        )


class OneStepDataset(TwoStepDataset):
    """The arguments of PSTNet and P4Transformer, where one step is between clips and frames."""

    def __init__(
        self,
        root: Root,
        meta: StrPath | None,
        frames_per_clip: int = 23,
        step_between_clips: int = 2,
        num_points: int = 2048,
        train: bool = True,
        *,
        protocol: str | None = None,
        config: Changes = None,
        transform: Transform | None = None,
    ) -> None:
        sizes = frames_per_clip, step_between_clips, num_points, step_between_clips
        others: Any = {"protocol": protocol, "config": config, "transform": transform}
        super().__init__(root, meta, *sizes, train, **others)

    def _assign(self, name: str, value: Any, catalog: Catalog) -> None:
        super()._assign(name, value, catalog)
        if name == "step_between_clips":
            super()._assign("step_between_frames", value, catalog)
