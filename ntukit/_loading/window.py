"""A window of videos: from its first clip to its last, each is read once and decoded once."""

from __future__ import annotations

from collections import deque

import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.machine import available_memory, check_fits
from ntukit._core.pools import Task, ThreadPool
from ntukit._sampling.cache import make_cache
from ntukit._sampling.store_plan import StorePlan
from ntukit._store.held import CheckedFiles, HeldVideo, read_videos

DEFAULT_WINDOW = 256
_VIDEOS_PER_TASK = 16  # One wait for the GIL serves them all, and a stop waits for no more.
_MOST_BYTES, _MOST_OF_RAM = 512 * 10**6, 1 / 16  # of caches, besides the batches under way
_SLACK = 1.125  # for the frames that two threads decode at once


class Window:
    """Serves the batches of one order, given as the video of each clip.

    If it `reads`, each video comes in one piece, ahead of its first clip. If it `decodes`, each
    video has a cache of frames. While there is no room for one, its clips decode their own frames,
    as in a full shuffle.
    """

    def __init__(self, plan: StorePlan, videos: Array, reads: bool, decodes: bool) -> None:
        self._plan, self._videos, self._clips_left = plan, videos, np.bincount(videos).tolist()
        self._first_uses = _first_uses(videos if reads else videos[:0])
        if len(self._first_uses):
            mean_bytes = plan.estimate_bytes(videos) // len(self._first_uses)
            check_fits(mean_bytes * most_open(videos), "The window that window_videos asks for")
        self._held: dict[int, HeldVideo] = {}
        self._caches: dict[int, Array] = {}
        self._free = min(_MOST_BYTES, _MOST_OF_RAM * available_memory()) if decodes else -1
        self._reads: deque[tuple[int, Task]] = deque()  # with the videos asked for before
        self._asked = self._served = 0
        self._reader = ThreadPool(plan.catalog.readers, "ntukit-read")
        self._checked = CheckedFiles()
        if plan.catalog.is_remote:  # All at once.
            plan.catalog.load(videos[self._first_uses])

    def take(self, count: int) -> tuple[dict[int, HeldVideo], dict[int, Array]]:
        """The videos and caches of the next clips. Those without a later clip leave the window."""
        videos = self._videos[self._served : self._served + count]
        self._served += count
        needed = int(self._first_uses.searchsorted(self._served))
        self._ask(min(needed + max(2 * count, self._plan.catalog.readers), len(self._first_uses)))
        while self._reads and self._reads[0][0] < needed:
            self._reader.result(self._reads.popleft()[1])
        held, caches = {v: self._held[v] for v in videos.tolist() if v in self._held}, {}
        for video, whole in zip(videos.tolist(), self._plan.needs(videos).whole.tolist()):
            if video in self._caches or self._make_cache(video, whole):
                caches[video] = self._caches[video]
            self._clips_left[video] -= 1
            if not self._clips_left[video]:
                self._held.pop(video, None)
                self._free += self._caches.pop(video).nbytes if video in self._caches else 0
        return held, caches

    def _ask(self, total: int) -> None:
        catalog = self._plan.catalog
        while self._asked < total:
            stop = min(self._asked + (1 if catalog.is_remote else _VIDEOS_PER_TASK), total)
            needs = self._plan.needs(self._videos[self._first_uses[self._asked : stop]])
            videos, held = needs.videos.tolist(), needs.room(catalog)
            self._held.update(zip(videos, held))
            read = self._reader.submit(read_videos, catalog, videos, held, self._checked)
            self._reads.append((self._asked, read))
            self._asked = stop

    def _make_cache(self, video: int, whole: bool) -> bool:
        catalog, config = self._plan.catalog, self._plan.config
        frames = int(catalog.frames[video])
        in_reach = frames if whole else (frames + 1) // 2
        words = int(_SLACK * catalog.decoded_words[video, int(whole)])
        if self._clips_left[video] * config.frames_per_clip > in_reach and 4 * words <= self._free:
            self._caches[video] = make_cache(frames, words)
            self._free -= self._caches[video].nbytes
        return video in self._caches

    def close(self) -> None:
        self._reader.stop()
        self._held.clear()


def _first_uses(videos: Array) -> Array:
    return np.sort(np.unique(videos, return_index=True)[1])


def most_open(videos: Array) -> int:
    """The most videos that are begun and not finished at once, given each clip's video."""
    firsts, lasts = _first_uses(videos), (len(videos) - 1 - _first_uses(videos[::-1]))[::-1]
    return int((np.arange(1, len(firsts) + 1) - lasts.searchsorted(firsts)).max(initial=0))
