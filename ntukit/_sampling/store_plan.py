"""The plan of a store's clips: videos, frames and keys, and no address."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.machine import check_fits
from ntukit._core.pools import run_all
from ntukit._core.random import make_keys
from ntukit._sampling.config import ClipConfig, skeleton_option
from ntukit._sampling.plan import ClipPlan, ClipRows, Clips, asks_for_odd_frames, shared_keys
from ntukit._store.catalog import Catalog
from ntukit._store.held import Needs


class PlannedBatch(NamedTuple):
    rows: ClipRows
    columns: dict[str, Array]  # what a batch says of each clip, beside its outputs

    def split(self, size: int) -> Iterator[PlannedBatch]:
        for first in range(0, len(self.rows.video), size):
            some = slice(first, first + size)
            columns = {key: column[some] for key, column in self.columns.items()}
            yield PlannedBatch(ClipRows(*[each[some] for each in self.rows]), columns)


class StorePlan(ClipPlan):
    def __init__(
        self, catalog: Catalog, config: ClipConfig, names: Sequence[str], train: bool, seed: int
    ) -> None:
        self.catalog, self.names, self.train, self.seed = catalog, list(names), train, seed
        self.videos = np.array([catalog.number(name) for name in self.names], np.int64)
        super().__init__(self.names, catalog.usable_frames[self.videos], config)
        self.uses_skeletons = bool(option := skeleton_option(config))
        if option:
            catalog.need_skeletons(option)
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
        """For each video of the store. If a filter empties a frame, `Wholes` has its stand-in."""
        return asks_for_odd_frames(self.catalog.frames, self.config)

    def needs(self, videos: Array) -> Needs:
        """How much of these videos their clips can ask for."""
        self.catalog.load(videos)  # An odd frame stands in for an empty even one.
        return Needs(
            videos, self._asks_for_odd_frames[videos] | self.catalog.has_empty_even[videos]
        )

    def load(self, videos: Array, readers: int = 1) -> list[Array] | None:
        """Read what clips of these videos need beside their depth. Return any skeletons."""
        self.catalog.load(videos)
        if not self.uses_skeletons:
            return None
        if readers > 1:
            run_all(self.catalog.skeleton, np.unique(videos).tolist(), readers)
        return list(map(self.catalog.skeleton, videos.tolist()))

    def preload_skeletons(self) -> None:
        self.catalog.skeletons.preload(self.names if self.uses_skeletons else ())

    def estimate_bytes(self, videos: Array) -> int:
        """About the size of `needs`, without reading a part. A video counts once."""
        videos = np.unique(videos)
        return self.catalog.estimate_stored_bytes(videos, self._asks_for_odd_frames[videos])

    def batch(
        self, indices: Array, epoch: int | Array, view: int | None = None, draw: int | None = None
    ) -> PlannedBatch:
        """`draw` is the epoch of the shared points, where each clip has an epoch of its own."""
        clips = self.clips_at(indices, epoch)
        views = np.arange(self.config.num_views) if view is None else np.array([view])
        keys = frame_keys = make_keys(clips.keys[:, None], views)
        if self.config.share_points:
            drawn_in = (epoch if draw is None else draw) if self.train else None
            frame_keys = shared_keys(self.seed, drawn_in, self.name_keys[clips.positions], views)
        rows = ClipRows(self.videos[clips.positions], clips.frames, keys, frame_keys)
        columns = {
            "label": self.labels[clips.positions],
            "video": clips.positions,
            "start": clips.frames[:, 0].copy(),
            "valid": np.ones(len(indices), bool),
        }
        return PlannedBatch(rows, columns)
