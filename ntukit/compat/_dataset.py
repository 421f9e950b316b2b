"""What the drop-in classes share: the legacy attributes, over the one sampler."""

from __future__ import annotations

import os
from typing import Any, Sequence, Tuple, Union

import numpy as np
from torch.utils.data.dataloader import default_collate

from ntukit._core import options
from ntukit._core.errors import warn
from ntukit._datasets.ntu import by_subjects_of_ntu60
from ntukit._loading.batches import Batch, BatchMaker
from ntukit._sampling.config import ClipConfig
from ntukit._sampling.engine import Engine
from ntukit._sampling.sampler import check_dropped, check_indices
from ntukit._store.lists import select_videos
from ntukit._store.store import catalog_of
from ntukit._torch.dataset import BatchedDataset

StrPath = Union[str, "os.PathLike[str]"]


class IndexMap(Sequence[Tuple[int, int]]):
    """The legacy list of (video index, start) pairs, worked out on demand."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def __len__(self) -> int:
        return len(self._engine.plan)

    def __getitem__(self, index: Any) -> Any:
        many = isinstance(index, slice)
        indices = check_indices(range(len(self))[index] if many else [index], len(self))
        clips = self._engine.clips(indices, 0)
        pairs = list(zip(clips.positions.tolist(), clips.frames[:, 0].tolist()))
        return pairs if many else pairs[0]

    def __iter__(self) -> Any:
        return (pair for at in range(0, len(self), 4096) for pair in self[at : at + 4096])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)


class LegacyDataset(BatchedDataset[Tuple[Any, ...]]):
    """One side of the cross-subject split. It takes the legacy arguments of MaST-Pre's classes."""

    _normalize = "unit_ball"
    _with_label = True

    def __init__(
        self,
        root: StrPath,
        meta: StrPath | None,
        frames_per_clip: int = 23,
        step_between_clips: int = 2,
        num_points: int = 2048,
        step_between_frames: int = 2,
        train: bool = True,
    ) -> None:
        self.frames_per_clip, self.num_points = frames_per_clip, num_points
        self.step_between_clips = options.integer("step_between_clips", step_between_clips)
        self.step_between_frames = options.integer("step_between_frames", step_between_frames)
        self.train = bool(train)
        config = ClipConfig(
            frames_per_clip=frames_per_clip,
            frame_step=step_between_frames,
            clip_stride=step_between_clips,
            num_points=num_points,
            normalize=self._normalize,
        )
        catalog = catalog_of(root)
        listed = catalog.table_of(select_videos(meta, catalog))
        side = listed.take(np.flatnonzero(by_subjects_of_ntu60(listed) == self.train))
        self.videos, self.labels = side.names, side["label"].tolist()
        self.num_classes = 120 if (listed["label"] >= 60).any() else 60
        self._maker = BatchMaker(Engine(catalog, config, self.videos, self.train, seed=0))
        self.index_map = IndexMap(self._maker.engine)
        for report in check_dropped(self._maker.engine, advise=False):
            warn(report)
        self._maker.engine.compile()

    def _items(self, batch: Batch) -> list[tuple[Any, ...]]:
        pairs = zip(batch["points"].numpy(), batch["video"].tolist())
        if self._with_label:
            return [(clip, self.labels[video], video) for clip, video in pairs]
        return list(pairs)

    def _collated(self, batch: Batch) -> list[Any]:
        if not self._with_label:
            return [batch["points"], batch["video"]]
        labels = default_collate([self.labels[video] for video in batch["video"].tolist()])
        return [batch["points"], labels, batch["video"]]


class OneStepDataset(LegacyDataset):
    """The arguments of PSTNet and P4Transformer, where one step is between clips and frames."""

    def __init__(
        self,
        root: StrPath,
        meta: StrPath | None,
        frames_per_clip: int = 23,
        step_between_clips: int = 2,
        num_points: int = 2048,
        train: bool = True,
    ) -> None:
        step = step_between_clips
        super().__init__(root, meta, frames_per_clip, step, num_points, step, train)
