"""The plan of a store's clips: videos, frames and keys, and no address."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.machine import check_fits
from ntukit._core.random import make_keys
from ntukit._sampling.config import ClipConfig
from ntukit._sampling.plan import ClipPlan, ClipRows, Clips, asks_for_odd_frames
from ntukit._store.catalog import Catalog
from ntukit._store.held import Needs


class PlannedBatch(NamedTuple):
    positions: Array  # of each clip's video in the plan's list
    rows: ClipRows


class StorePlan(ClipPlan):
    def __init__(
        self, catalog: Catalog, config: ClipConfig, names: Sequence[str], train: bool, seed: int
    ) -> None:
        self.catalog, self.names, self.train, self.seed = catalog, list(names), train, seed
        self.videos = np.array([catalog.number(name) for name in self.names], np.int64)
        super().__init__(self.names, catalog.usable_frames[self.videos], config)
        if config.clips_per_video:  # An epoch's order takes a few words a clip.
            check_fits(32 * len(self), f"An epoch of clips_per_video={config.clips_per_video}")

    @functools.cached_property
    def labels(self) -> Array:
        labels: Array = self.catalog.table["label"][self.videos]
        return labels

    @property
    def videos_with_clips(self) -> Array:
        videos: Array = self.videos[self.counts > 0]
        return videos

    @property
    def dropped(self) -> list[str]:
        return [self.names[i] for i in np.flatnonzero(self.counts == 0)]

    def clips_at(self, indices: Array, epoch: int | Array) -> Clips:
        return self.clips(indices, self.seed, epoch if self.train else None)

    def videos_of(self, indices: Array) -> Array:
        """The store's number for the video of each of these clips."""
        videos: Array = self.videos[self.positions(indices)]
        return videos

    @functools.cached_property
    def _asks_for_odd_frames(self) -> Array:
        """For each video of the store. A filter may empty any frame, and so need its neighbour."""
        filters = self.config.remove_floor or self.config.depth_range_mm is not None
        return asks_for_odd_frames(self.catalog.frames, self.config) | filters

    def needs(self, videos: Array) -> Needs:
        """How much of these videos their clips can ask for."""
        self.catalog.load(videos)  # An odd frame stands in for an empty even one.
        return Needs(
            videos, self._asks_for_odd_frames[videos] | self.catalog.has_empty_even[videos]
        )

    def estimate_bytes(self, videos: Array) -> int:
        """About the size of `needs`, without reading a part. A video counts once."""
        videos = np.unique(videos)
        return self.catalog.estimate_stored_bytes(videos, self._asks_for_odd_frames[videos])

    def batch(self, indices: Array, epoch: int | Array, view: int | None = None) -> PlannedBatch:
        clips = self.clips_at(indices, epoch)
        views = np.arange(self.config.num_views) if view is None else np.array([view])
        keys, videos = make_keys(clips.keys[:, None], views), self.videos[clips.positions]
        self.catalog.load(videos)
        return PlannedBatch(clips.positions, ClipRows(videos, clips.frames, keys))

    def columns(self, batch: PlannedBatch) -> dict[str, Array]:
        """What a batch says of each clip, beside its outputs."""
        return {
            "label": self.labels[batch.positions],
            "video": batch.positions,
            "start": batch.rows.frames[:, 0].copy(),
            "valid": np.ones(len(batch.positions), bool),
        }
