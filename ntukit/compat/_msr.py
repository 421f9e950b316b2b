"""What the legacy classes for MSR-Action3D share. Each has its own names for the steps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ntukit._core import options
from ntukit._datasets.msr import MSR
from ntukit._sampling.batches import Batch, Transform
from ntukit._sampling.config import ClipConfig
from ntukit._store.lists.select import select_videos
from ntukit.compat._dataset import Changes, LegacyDataset, Root, StrPath


class MSRDataset(LegacyDataset):
    """`sizes` are a clip's frames, the steps and the points. The last step is between frames."""

    _starts_follow_step = False
    _takes_list = False

    def __init__(
        self,
        root: Root,
        meta: StrPath | None,
        sizes: Sequence[int],
        train: bool,
        protocol: str | None,
        config: Changes,
        transform: Transform | None,
    ) -> None:
        for name, value in zip(("frames_per_clip", *self._steps, "num_points"), sizes):
            setattr(self, name, value)
        self.train = bool(train)
        self._bend(config, transform)
        catalog = self._open(root, MSR, protocol)
        side = self._side(catalog.table_of(select_videos(meta, catalog)), protocol or "msr-xsub")
        self._begin(catalog, side)

    def _config(self) -> ClipConfig:
        steps = [options.integer(name, getattr(self, name)) for name in self._steps]
        return ClipConfig.preset(
            "msr",
            frames_per_clip=self.frames_per_clip,
            frame_step=steps[-1],
            clip_stride=steps[0] if self._starts_follow_step else 1,
            num_points=self.num_points,
        )


class SubClips(MSRDataset):
    """For pre-training: no label, and a clip as (sub_clips, T / sub_clips, N, 3)."""

    sub_clips: int
    _starts_follow_step, _with_label = True, False

    def _check_sub_clips(self, frames: int) -> int:
        if frames % (count := options.integer("sub_clips", self.sub_clips)):
            options.refuse("sub_clips", count, f"a divisor of the {frames} frames of a clip")
        return count

    def _split(self, batch: Batch) -> Batch:
        clips, frames, *rest = batch["points"].shape
        count = self._check_sub_clips(frames)
        return {**batch, "points": batch["points"].reshape(clips, count, frames // count, *rest)}

    def _items(self, batch: Batch) -> list[tuple[Any, ...]]:
        return super()._items(self._split(batch))

    def _collated(self, batch: Batch) -> list[Any]:
        return super()._collated(self._split(batch))
