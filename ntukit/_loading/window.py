"""A window of compressed videos: each is read once, in one piece, ahead of its first clip."""

from __future__ import annotations

from collections import deque
from concurrent.futures import Future

import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.machine import check_fits
from ntukit._core.pools import ThreadPool
from ntukit._sampling.engine import Engine
from ntukit._store.held import HeldVideo, read_videos

DEFAULT_WINDOW = 256
_VIDEOS_PER_TASK = 16  # One wait for the GIL serves them all, and a stop waits for no more.


class Window:
    """Serves the batches of one order, given as the video of each clip.

    One thread reads, because a hard disk is slower under several.
    """

    def __init__(self, engine: Engine, videos: Array, batch_size: int) -> None:
        self._engine, self._videos, self._ahead = engine, videos, 2 * batch_size
        self._first_uses, last_uses = _first_and_last_uses(videos)
        self._is_last_use = np.zeros(len(videos), bool)
        self._is_last_use[last_uses] = True
        mean_bytes = engine.estimate_bytes(videos) // max(len(self._first_uses), 1)
        check_fits(mean_bytes * most_open(videos), "The window that window_videos asks for")
        self._held: dict[int, HeldVideo] = {}
        self._reads: deque[tuple[int, Future[None]]] = deque()  # with the videos asked for before
        self._asked = self._served = 0
        self._reader = ThreadPool(1, "ntukit-read")

    def take(self, count: int) -> dict[int, HeldVideo]:
        """The videos of the next `count` clips. Those that have no later clip leave the window."""
        batch = slice(self._served, self._served + count)
        self._served += count
        needed = int(self._first_uses.searchsorted(self._served))
        self._ask(min(needed + self._ahead, len(self._first_uses)))
        while self._reads and self._reads[0][0] < needed:
            self._reads.popleft()[1].result()
        held = {video: self._held[video] for video in self._videos[batch].tolist()}
        for video in self._videos[batch][self._is_last_use[batch]].tolist():
            del self._held[video]
        return held

    def _ask(self, total: int) -> None:
        while self._asked < total:
            stop = min(self._asked + _VIDEOS_PER_TASK, total)
            needs = self._engine.needs(self._videos[self._first_uses[self._asked : stop]])
            videos, held = needs.videos.tolist(), needs.room(self._engine.catalog)
            self._held.update(zip(videos, held))
            read = self._reader.submit(read_videos, self._engine.catalog, videos, held)
            self._reads.append((self._asked, read))
            self._asked = stop

    def close(self) -> None:
        self._reader.stop()
        self._held.clear()


def _first_and_last_uses(videos: Array) -> tuple[Array, Array]:
    """The places at which each video comes first, and last. Both are sorted."""
    firsts, from_end = (np.unique(each, return_index=True)[1] for each in (videos, videos[::-1]))
    return np.sort(firsts), np.sort(len(videos) - 1 - from_end)


def most_open(videos: Array) -> int:
    """The most videos that are begun and not finished at once, given each clip's video."""
    firsts, lasts = _first_and_last_uses(videos)
    return int((np.arange(1, len(firsts) + 1) - lasts.searchsorted(firsts)).max(initial=0))
