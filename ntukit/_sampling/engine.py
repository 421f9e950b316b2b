"""Plans batches of a store's clips for the pipeline, and keeps each thread's working memory."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.compiler.jit import as_c_function
from ntukit._core.errors import StoreError
from ntukit._core.machine import check_fits
from ntukit._core.random import make_keys
from ntukit._sampling.config import ClipConfig
from ntukit._sampling.pipeline import Pipeline, VideoForm, depth_form
from ntukit._sampling.plan import ClipPlan, Clips, asks_for_odd_frames
from ntukit._sampling.rows import ClipRows, origins_of
from ntukit._sampling.stages import ALL_FILTERED, DAMAGED
from ntukit._store.catalog import Catalog
from ntukit._store.codec.inflate import inflate_plain
from ntukit._store.fetch import NO_FILE
from ntukit._store.held import HeldVideo, Needs
from ntukit._store.io.damage import DamageError
from ntukit._store.io.open_files import OpenFile, most_kept
from ntukit._store.video import camera_for

DEFAULT_CACHE_MB = 64
_ARGUMENTS = ("catalog", "config", "names", "train", "seed")
_TRIES = 4  # of one clip, while reading it the plain way succeeds


class PlannedBatch(NamedTuple):
    """A batch with all Python work done, so that running it gives up the GIL exactly once."""

    positions: Array  # of each clip's video in the engine's list
    rows: ClipRows
    held: Mapping[int, HeldVideo] | None  # None for files
    caches: Mapping[int, Array] | None  # `rows` points into both, so they must stay alive.


def _form_of(catalog: Catalog, config: ClipConfig) -> VideoForm:
    spec, camera = catalog.spec, camera_for(catalog, config.camera)
    if camera is None:
        return VideoForm(len(catalog.names), None, spec.dataset.loader_scale)
    step_mm, videos = spec.settings.depth_step_mm, len(catalog.names)
    return depth_form(videos, camera, spec.grid.shape, spec.unit_mm, step_mm, spec.dataset)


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
        if config.clips_per_video:  # An epoch's order takes a few words a clip.
            check_fits(32 * len(self.plan), f"An epoch of clips_per_video={config.clips_per_video}")
        self.pipeline = Pipeline(config, train, _form_of(catalog, config))
        self._cache_bytes, self._clips_that_fit = cache_mb * 10**6, 0
        self._local = threading.local()

    def __getstate__(self) -> dict[str, Any]:
        """Its arguments alone, so that a user's pickle names none of the stages' classes."""
        return {key: vars(self)[key] for key in (*_ARGUMENTS, "_cache_bytes")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        arguments = {key: state[key] for key in _ARGUMENTS}
        Engine.__init__(self, **arguments, cache_mb=state["_cache_bytes"] // 10**6)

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

    def _check_size(self, clips: int) -> None:
        config = self.config
        if clips <= self._clips_that_fit:
            return
        check_fits(
            self.pipeline.count_bytes(clips),
            f"A batch of {clips:,} clips with frames_per_clip={config.frames_per_clip} and "
            f"num_points={config.num_points}"
            + (f", tubes={config.tubes}," if config.tubes else ""),
        )
        self._clips_that_fit = clips

    def prepare(
        self,
        indices: Array,
        epoch: int | Array,
        views: Sequence[int] | None = None,
        held: Mapping[int, HeldVideo] | None = None,
        caches: Mapping[int, Array] | None = None,
    ) -> PlannedBatch:
        """Plan a batch. With `held`, its videos come from memory and not from files.

        A video in `caches` keeps its decoded frames there, for any thread.
        """
        self._check_size(len(indices))
        clips = self.clips(indices, epoch)
        videos = self.videos[clips.positions]
        self.catalog.load(videos)
        wanted = np.arange(self.config.num_views) if views is None else np.array(views)
        keys = make_keys(clips.keys[:, None], wanted)
        rows = ClipRows(videos, origins_of(videos, held, caches), clips.frames, keys)
        return PlannedBatch(clips.positions, rows, held, caches)

    def run(self, batch: PlannedBatch, out: dict[str, Array] | None = None) -> dict[str, Array]:
        """Fill the pipeline's outputs, or new arrays for them. Any thread may call this."""
        if out is None:
            out = self.pipeline.allocate(batch.rows)
        work, sizes = getattr(self._local, "work", None), self.catalog.largest
        if work is None or work.sizes != sizes:
            work = self._local.work = self.pipeline.workspace(sizes, self._cache_bytes)
        rows, first, tries = batch.rows, 0, 0
        while True:
            files = [] if batch.held and not tries else self._open_files(rows, first)
            stop = first + len(files) if files else len(rows.video)
            status, row = self.pipeline.run(
                rows, range(first, stop), self.catalog.tables, work, out
            )
            if status == ALL_FILTERED:
                raise self.pipeline.all_filtered(self.names[batch.positions[row]])
            if status == DAMAGED:
                first, tries = row, tries + 1 if row == first else 1
                self._read_plainly(int(rows.video[row]), give_up=tries == _TRIES)
                work.scratch.video[0] = -1
            elif (first := stop) == len(rows.video):
                return out

    def _open_files(self, rows: ClipRows, first: int) -> list[OpenFile | None]:
        """The files of the clips from `first`, or of as many as may be open at once."""
        videos, most = rows.video[first:], most_kept() // 4
        files: list[OpenFile | None] = []
        of_part: dict[int, OpenFile | None] = {}
        for video, part in zip(videos.tolist(), self.catalog.part_of[videos].tolist()):
            if part not in of_part:
                if len(of_part) == most:
                    break
                of_part[part] = None
                with contextlib.suppress(DamageError):  # The cache may serve; else its read fails.
                    of_part[part] = self.catalog.file(video)
            files.append(of_part[part])
        descriptors = [file.descriptor if file else NO_FILE for file in files]
        rows.origin["descriptor"][first : first + len(files)] = descriptors
        return files

    def _read_plainly(self, video: int, give_up: bool) -> None:
        """The kernel cannot say what went wrong. This raises the cause, unless it has passed."""
        part, slot = self.catalog.locate(video)
        try:
            for _ in part.frames(slot):
                pass
        except DamageError as error:
            raise self.catalog.explained(error, video) from None
        if give_up:
            raise StoreError(
                f"{part.stream.path} is not damaged, but {_TRIES} reads of "
                f"{self.catalog.names[video]} failed or gave wrong bytes. Check the disk or mount."
            )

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
        as_c_function(inflate_plain)
