"""Turns clip indices into jobs for the batch kernel, and keeps each thread's working memory."""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.camera import Lens
from ntukit._core.errors import StoreError
from ntukit._core.random import make_keys
from ntukit._sampling.config import ClipConfig
from ntukit._sampling.finish import recipe_of
from ntukit._sampling.plan import ClipPlan, Clips
from ntukit._sampling.stages import NOTHING, Decoding, FrameCache, Scratch, sample_clips
from ntukit._store.catalog import Catalog, Sizes
from ntukit._store.damage import damaged
from ntukit._store.fetch import IN_MEMORY, make_fetcher
from ntukit._store.held import Resident
from ntukit._store.native import Decompressor
from ntukit._store.records import room_for
from ntukit._store.store import lens_for

DEFAULT_CACHE_MB = 64


@dataclasses.dataclass
class Job:
    """A batch with all Python work done, so that running it gives up the GIL exactly once."""

    clips: Clips
    sources: Array
    keys: Array  # (clips, views)
    holds: list[Any]  # the files and memory that `sources` points to

    @property
    def views(self) -> int:
        return int(self.keys.shape[1])


class _Workspace:
    """One thread's buffers. Pages that are never touched take no memory."""

    def __init__(self, sizes: Sizes, config: ClipConfig, xyz: bool, cache_bytes: int) -> None:
        self.sizes, self._decompressor = sizes, Decompressor()
        self.fetcher = make_fetcher(sizes, self._decompressor)
        capacity = cache_bytes // (12 if xyz else 6)
        room = capacity + room_for(sizes.frame_points)
        self.cache = FrameCache(
            capacity,
            np.array([NOTHING, 0], np.int64),
            np.empty((sizes.video_frames, 2, 2), np.int64),
            np.empty(sizes.video_frames, np.int64),
            np.empty(0 if xyz else room, np.uint32),
            np.empty(0 if xyz else room, np.uint16),
            np.empty(3 * room if xyz else 0, np.float32),
        )
        self.scratch = Scratch(
            np.empty(config.frames_per_clip, np.int64),
            np.empty(config.num_points, np.uint32),
            np.arange(sizes.frame_points, dtype=np.uint32),
            np.empty(3 * sizes.frame_points, np.float32),
        )


class Engine:
    """The sampler without its argument checks, for the package's own loaders."""

    def __init__(
        self,
        catalog: Catalog,
        config: ClipConfig,
        names: Sequence[str],
        train: bool,
        seed: int,
        cache_mb: int = DEFAULT_CACHE_MB,
    ) -> None:
        self.catalog, self.config, self.train, self.seed = catalog, config, train, seed
        self.names = list(names)
        self.videos = np.array([catalog.number(name) for name in self.names], np.int64)
        self.lengths = catalog.usable_frames[self.videos]
        self.plan = ClipPlan(self.names, self.lengths, config)
        self._decoding = Decoding(
            catalog.spec.xyz,
            catalog.spec.area,
            catalog.spec.settings.depth_step_mm,
            lens_for(catalog, config.camera) or Lens(*np.zeros(6, np.float32)),
        )
        self._recipe = recipe_of(config, train)
        self._cache_bytes = cache_mb * 10**6
        self._local = threading.local()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_local": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _local=threading.local())

    def clips(self, indices: Array, epoch: int | Array) -> Clips:
        return self.plan.clips(indices, self.seed, epoch if self.train else None)

    def prepare(
        self,
        indices: Array,
        epoch: int | Array,
        views: Sequence[int] | None = None,
        residents: Mapping[int, Resident] | None = None,
    ) -> Job:
        """Plan a batch. With `residents`, its videos come from memory and not from files."""
        clips = self.clips(indices, epoch)
        sources: list[tuple[int, int, int]] = []
        holds: list[Any] = []
        for video in self.videos[clips.positions].tolist():
            if residents is None:
                holds.append(self.catalog.file(video))
                sources.append((video, holds[-1].descriptor, 0))
            else:
                holds.append(residents[video])
                sources.append((video, IN_MEMORY, holds[-1].origin))
        wanted = np.array(range(self.config.num_views) if views is None else views)
        keys = make_keys(clips.keys[:, None], wanted)
        return Job(clips, np.array(sources, np.int64).reshape(-1, 3), keys, holds)

    def shape(self, job: Job) -> tuple[int, ...]:
        return job.views, len(job.keys), self.config.frames_per_clip, self.config.num_points, 3

    def run(self, job: Job, out: Array | None = None) -> Array:
        """The job's clips, of shape (views, clips, T, N, 3). Any thread may call this."""
        if out is None:
            out = np.empty(self.shape(job), np.float32)
        work, sizes = getattr(self._local, "work", None), self.catalog.largest
        if work is None or work.sizes != sizes:
            work = _Workspace(sizes, self.config, self._decoding.xyz, self._cache_bytes)
            self._local.work = work
        failed = sample_clips(
            job.sources,
            job.clips.frames,
            job.keys,
            self.catalog.tables,
            self._decoding,
            self._recipe,
            work.fetcher,
            work.cache,
            work.scratch,
            out.reshape(*out.shape[:3], 3, self.config.num_points),
        )
        if failed != NOTHING:
            self._explain(int(job.sources[failed, 0]))
        return out

    def _explain(self, video: int) -> None:
        """The kernel cannot say what went wrong, so read the video again the plain way."""
        part, slot = self.catalog.locate(video)
        try:
            for _ in part.frames(slot):
                pass
            raise damaged(part.stream.path, "a read failed or gave wrong bytes")
        except StoreError as error:
            raise StoreError(f"Cannot read {self.catalog.names[video]}: {error}") from None
