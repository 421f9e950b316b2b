"""Caches of decoded frames for the videos of a window, so that a pass decodes each frame once."""

from __future__ import annotations

import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.jit import in_python
from ntukit._core.machine import available_memory
from ntukit._sampling.cache import make_cache
from ntukit._sampling.engine import Engine
from ntukit._store.decoded import words_for

_MOST_BYTES, _MOST_OF_RAM = 512 * 10**6, 1 / 16  # for a pass, besides the batches under way
_SLACK = 1.125  # for the frames that two threads decode at once


class WindowCaches:
    """Serves the batches of one order, given as the video of each clip.

    A video has a cache from its first clip to its last. While there is no room for one, its clips
    decode their own frames, as in a full shuffle.
    """

    def __init__(self, engine: Engine, videos: Array) -> None:
        self._engine, self._clips_left = engine, np.bincount(videos)
        self._free = min(_MOST_BYTES, _MOST_OF_RAM * available_memory())
        self._caches: dict[int, Array] = {}
        self._sizes: dict[int, tuple[int, int]] = {}  # the frames in reach, and their words

    def take(self, videos: Array) -> dict[int, Array]:
        """The caches for the next clips. Those of videos without a later clip are given up."""
        taken = {}
        for video in videos.tolist():
            if video not in self._caches:
                self._make(video)
            self._clips_left[video] -= 1
            if video in self._caches:
                taken[video] = self._caches[video]
            if not self._clips_left[video]:
                del self._sizes[video]
                if video in self._caches:
                    self._free += self._caches.pop(video).nbytes
        return taken

    def _make(self, video: int) -> None:
        if video not in self._sizes:
            self._sizes[video] = self._measure(video)
        frames, words = self._sizes[video]
        is_reused = self._clips_left[video] * self._engine.config.frames_per_clip > frames
        if is_reused and 4 * words <= self._free:
            self._caches[video] = make_cache(int(self._engine.catalog.frames[video]), words)
            self._free -= self._caches[video].nbytes

    def _measure(self, video: int) -> tuple[int, int]:
        catalog, (whole,) = self._engine.catalog, self._engine.needs(np.array([video])).whole
        table = catalog.tables.frames[catalog.tables.first_frame[video] :][: catalog.frames[video]]
        points, detail = table[:: 1 if whole else 2].astype(np.int64).T
        return len(points), int(
            _SLACK * in_python(words_for)(points, detail, catalog.spec.xyz).sum()
        )
