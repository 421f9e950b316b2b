"""Caches of decoded frames for the videos of a window, so that a pass decodes each frame once."""

from __future__ import annotations

import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.machine import available_memory
from ntukit._sampling.cache import make_cache
from ntukit._sampling.engine import Engine

_MOST_BYTES, _MOST_OF_RAM = 512 * 10**6, 1 / 16  # for a pass, besides the batches under way
_SLACK = 1.125  # for the frames that two threads decode at once


class WindowCaches:
    """Serves the batches of one order, given as the video of each clip.

    A video has a cache from its first clip to its last. While there is no room for one, its clips
    decode their own frames, as in a full shuffle.
    """

    def __init__(self, engine: Engine, videos: Array) -> None:
        self._engine, self._clips_left = engine, np.bincount(videos).tolist()
        self._free = min(_MOST_BYTES, _MOST_OF_RAM * available_memory())
        self._caches: dict[int, Array] = {}

    def take(self, videos: Array) -> dict[int, Array]:
        """The caches for the next clips. Those of videos without a later clip are given up."""
        taken = {}
        for video, whole in zip(videos.tolist(), self._engine.needs(videos).whole.tolist()):
            if video not in self._caches:
                self._make(video, whole)
            self._clips_left[video] -= 1
            if video in self._caches:
                taken[video] = self._caches[video]
                if not self._clips_left[video]:
                    self._free += self._caches.pop(video).nbytes
        return taken

    def _make(self, video: int, whole: bool) -> None:
        catalog, config = self._engine.catalog, self._engine.config
        frames = int(catalog.frames[video])
        in_reach = frames if whole else (frames + 1) // 2
        words = int(_SLACK * catalog.decoded_words[video, int(whole)])
        if self._clips_left[video] * config.frames_per_clip > in_reach and 4 * words <= self._free:
            self._caches[video] = make_cache(frames, words)
            self._free -= self._caches[video].nbytes
