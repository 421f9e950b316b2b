"""Plans batches for the kernel in `stages.py`, and keeps each thread's working memory."""

from __future__ import annotations

import functools
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.camera import LEGACY_LOADER_SCALE
from ntukit._core.errors import StoreError
from ntukit._core.random import make_keys
from ntukit._sampling.config import ClipConfig
from ntukit._sampling.decode import NOTHING, Depth, make_cache
from ntukit._sampling.finish import finish_of, jitter_of
from ntukit._sampling.pick import make_scratch
from ntukit._sampling.plan import ClipPlan, Clips
from ntukit._sampling.stages import Rows, sample_clips
from ntukit._store.catalog import Catalog, Sizes
from ntukit._store.damage import damaged
from ntukit._store.fetch import IN_MEMORY, make_fetcher
from ntukit._store.held import HeldVideo
from ntukit._store.native import Decompressor
from ntukit._store.store import lens_for

DEFAULT_CACHE_MB = 64


class PlannedBatch(NamedTuple):
    """A batch with all Python work done, so that running it gives up the GIL exactly once."""

    positions: Array  # of each clip's video in the engine's list
    rows: Rows
    owners: list[Any]  # of the files and the memory that `rows` points to


class Output(NamedTuple):
    """One of the named arrays that the stages fill. Its first axis is the view."""

    shape: tuple[int, ...]
    dtype: str


def by_view(outputs: Mapping[str, Any]) -> dict[str, Any]:
    """One entry for each view of each output. A second view's keys end in 2."""
    return {
        key + ("2" if view else ""): values[view]
        for key, values in outputs.items()
        for view in range(len(values))
    }


class _Workspace:
    """One thread's buffers."""

    def __init__(self, sizes: Sizes, config: ClipConfig, xyz: bool, cache_bytes: int) -> None:
        self.sizes, self._decompressor = sizes, Decompressor()
        self.fetcher = make_fetcher(sizes, self._decompressor)
        self.cache = make_cache(cache_bytes, sizes.video_frames, sizes.frame_points, xyz)
        self.scratch = make_scratch(config.num_points, sizes.frame_points)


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
        spec, lens = catalog.spec, lens_for(catalog, config.camera)
        self._depth = lens and Depth(spec.area, spec.settings.depth_step_mm, lens)
        self._xyz_scale = float(LEGACY_LOADER_SCALE) if spec.xyz else None
        self._farthest = config.point_sampling == "farthest" or None
        self._finish, self._jitter = finish_of(config, train), jitter_of(config, train)
        self._cache_bytes = cache_mb * 10**6
        self._local = threading.local()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_local": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _local=threading.local())

    @functools.cached_property
    def labels(self) -> Array:
        labels: Array = self.catalog.table["label"][self.videos]
        return labels

    @property
    def videos_with_clips(self) -> Array:
        videos: Array = self.videos[self.plan.counts > 0]
        return videos

    @property
    def dropped(self) -> list[str]:
        return [self.names[i] for i in np.flatnonzero(self.plan.counts == 0)]

    def clips(self, indices: Array, epoch: int | Array) -> Clips:
        return self.plan.clips(indices, self.seed, epoch if self.train else None)

    def videos_of(self, indices: Array) -> Array:
        """The store's number for the video of each of these clips."""
        videos: Array = self.videos[self.plan.positions(indices)]
        return videos

    def prepare(
        self,
        indices: Array,
        epoch: int | Array,
        views: Sequence[int] | None = None,
        held: Mapping[int, HeldVideo] | None = None,
    ) -> PlannedBatch:
        """Plan a batch. With `held`, its videos come from memory and not from files."""
        clips = self.clips(indices, epoch)
        videos = self.videos[clips.positions]
        descriptor, origin = np.full(len(videos), IN_MEMORY, np.int64), np.zeros_like(videos)
        owners: list[Any]
        if held is None:
            owners = [self.catalog.file(video) for video in videos.tolist()]
            descriptor[:] = [file.descriptor for file in owners]
        else:
            owners = [held[video] for video in videos.tolist()]
            origin[:] = [video.origin for video in owners]
        wanted = np.array(range(self.config.num_views) if views is None else views)
        keys = make_keys(clips.keys[:, None], wanted)
        rows = Rows(videos, descriptor, origin, clips.frames, keys)
        return PlannedBatch(clips.positions, rows, owners)

    def outputs(self, batch: PlannedBatch) -> dict[str, Output]:
        clips, views = batch.rows.keys.shape
        points = views, clips, self.config.frames_per_clip, self.config.num_points
        return {"points": Output((*points, 3), "float32")}

    def run(self, batch: PlannedBatch, out: dict[str, Array] | None = None) -> dict[str, Array]:
        """Fill the batch's `outputs`, or new arrays for them. Any thread may call this."""
        if out is None:
            out = {key: np.empty(*output) for key, output in self.outputs(batch).items()}
        work, sizes = getattr(self._local, "work", None), self.catalog.largest
        if work is None or work.sizes != sizes:
            work = _Workspace(sizes, self.config, self.catalog.spec.xyz, self._cache_bytes)
            self._local.work = work
        points = out["points"]
        failed = sample_clips(
            batch.rows,
            self.catalog.tables,
            self._depth,
            self._xyz_scale,
            self._farthest,
            self._finish,
            self._jitter,
            work.fetcher,
            work.cache,
            work.scratch,
            points.reshape(*points.shape[:3], 3, self.config.num_points),
        )
        if failed != NOTHING:
            self._explain(int(batch.rows.video[failed]))
        return out

    def columns(self, batch: PlannedBatch) -> dict[str, Array]:
        """What a batch says of each clip, beside its outputs."""
        return {
            "label": self.labels[batch.positions],
            "video": batch.positions,
            "start": batch.rows.frames[:, 0].copy(),
            "valid": np.ones(len(batch.positions), bool),
        }

    def compile(self) -> None:
        """Compile the kernels now, so that processes forked later need not each do it."""
        self.run(self.prepare(np.empty(0, np.int64), 0))

    def _explain(self, video: int) -> None:
        """The kernel cannot say what went wrong, so read the video again the plain way."""
        part, slot = self.catalog.locate(video)
        try:
            for _ in part.frames(slot):
                pass
            raise damaged(part.stream.path, "a read failed or gave wrong bytes")
        except StoreError as error:
            raise StoreError(f"Cannot read {self.catalog.names[video]}: {error}") from None
