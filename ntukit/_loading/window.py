"""A window of videos: from its first clip to its last, each is read once and decoded once."""

from __future__ import annotations

from bisect import bisect_left
from collections import deque

import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.machine import available_memory, check_fits
from ntukit._core.pools import Task, ThreadPool
from ntukit._loading.preload import Preloaded
from ntukit._sampling.kernels.frame_cache import make_cache
from ntukit._sampling.kernels.share import drawn_words
from ntukit._sampling.plan import StorePlan
from ntukit._store.held import CheckedFiles, HeldVideo, read_videos
from ntukit._store.origins import ORIGIN, Origins, origin_of

DEFAULT_WINDOW = 256
_VIDEOS_PER_TASK = 16  # One wait for the GIL serves them all, and a stop waits for no more.
_MOST_BYTES, _MOST_OF_RAM = 512 * 10**6, 1 / 16  # of caches, besides the batches under way
_SLACK = 1.125  # for the frames that two threads decode at once


class Window:
    """Serves the batches of one order, given as the video of each clip.

    If it `reads`, each video comes in one piece, ahead of its first clip. If it `decodes`, each
    video has a cache of frames. If there is no room for one, its clips decode their own frames, as
    in a full shuffle.
    """

    def __init__(
        self,
        plan: StorePlan,
        videos: Array,
        reads: bool,
        decodes: bool,
        preloaded: Preloaded | None = None,
    ) -> None:
        self._plan, self._videos, self._clips = plan, videos, np.bincount(videos)
        self._first_uses, self._preloaded = _first_uses(videos), preloaded
        self._firsts, self._lasts = self._first_uses.tolist(), _last_uses(videos).tolist()
        self._to_read = len(self._firsts) if reads else 0
        if self._to_read:
            mean_bytes = plan.estimate_bytes(videos) // self._to_read
            check_fits(mean_bytes * most_open(videos), "The window that window_videos asks for")
        self._held: dict[int, HeldVideo] = {}
        self._caches: dict[int, Array] = {}
        self._origins = np.zeros((len(self._clips), ORIGIN.itemsize // 8), np.int64)
        self._free = min(_MOST_BYTES, _MOST_OF_RAM * available_memory()) if decodes else -1
        self._reads: deque[tuple[int, Task]] = deque()  # with the videos asked for before
        self._asked = self._entered = self._left = self._served = 0
        self._reader = ThreadPool(plan.catalog.readers, "ntukit-read")
        self._checked = CheckedFiles()
        if plan.catalog.is_remote and reads:  # All at once.
            plan.catalog.load(videos[self._first_uses])

    def take(self, count: int) -> Origins:
        """Of the next clips. A video without a later clip leaves the window."""
        videos = self._videos[self._served : self._served + count]
        self._served += count
        if (needed := bisect_left(self._firsts, self._served, self._entered)) > self._entered:
            self._read(needed, max(2 * count, self._plan.catalog.readers))
            self._enter(self._videos[self._first_uses[self._entered : needed]])
            self._entered = needed
        numbers = set(videos.tolist())
        held = {video: self._held[video] for video in numbers if video in self._held}
        caches = {video: self._caches[video] for video in numbers if video in self._caches}
        while self._left < len(self._lasts) and self._lasts[self._left] < self._served:
            video, self._left = int(self._videos[self._lasts[self._left]]), self._left + 1
            self._held.pop(video, None)
            self._free += self._caches.pop(video).nbytes if video in self._caches else 0
        return Origins(videos, held, caches, self._origins.take(videos, 0).view(ORIGIN)[:, 0])

    def _read(self, needed: int, ahead: int) -> None:
        """Local videos are asked for in groups, since each task costs a switch of threads."""
        if self._plan.catalog.is_remote or self._asked < needed + ahead // 2:
            self._ask(min(needed + ahead, self._to_read))
        while self._reads and self._reads[0][0] < needed:
            self._reader.result(self._reads.popleft()[1])

    def _enter(self, videos: Array) -> None:
        self._held.update((self._preloaded and self._preloaded.held(videos)) or {})
        for video, whole in zip(videos.tolist(), self._plan.needs(videos).whole.tolist()):
            self._make_cache(video, whole)
            self._origins[video] = origin_of(self._held.get(video), self._caches.get(video))

    def _ask(self, total: int) -> None:
        catalog = self._plan.catalog
        while self._asked < total:
            stop = min(self._asked + (1 if catalog.is_remote else _VIDEOS_PER_TASK), total)
            needs = self._plan.needs(self._videos[self._first_uses[self._asked : stop]])
            videos, held = needs.videos.tolist(), needs.room(catalog)
            self._held.update(zip(videos, held))
            read = self._reader.submit(self._fetch, needs.videos, held)
            self._reads.append((self._asked, read))
            self._asked = stop

    def _fetch(self, videos: Array, held: list[HeldVideo]) -> None:
        read_videos(self._plan.catalog, videos.tolist(), held, self._checked)
        self._plan.load(videos)

    def _make_cache(self, video: int, whole: bool) -> None:
        catalog, config = self._plan.catalog, self._plan.config
        frames = int(catalog.frames[video])
        in_reach = frames if whole else (frames + 1) // 2
        words = int(
            _SLACK * (in_reach * drawn_words(config) or catalog.decoded_words[video, +whole])
        )
        if self._clips[video] * config.frames_per_clip > in_reach and 4 * words <= self._free:
            self._caches[video] = make_cache(frames, words)
            self._free -= self._caches[video].nbytes

    def close(self) -> None:
        self._reader.stop()
        self._held.clear()


def _first_uses(videos: Array) -> Array:
    return np.sort(np.unique(videos, return_index=True)[1])


def _last_uses(videos: Array) -> Array:
    return (len(videos) - 1 - _first_uses(videos[::-1]))[::-1]


def most_open(videos: Array) -> int:
    """The most videos that are begun and not finished at once, given each clip's video."""
    firsts, lasts = _first_uses(videos), _last_uses(videos)
    return int((np.arange(1, len(firsts) + 1) - lasts.searchsorted(firsts)).max(initial=0))
