"""The fastest other way that we know: draw each frame's points once, and keep them as float16.

It is lossy, and every epoch sees the same points. It takes as much room as a lossless store.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from ntukit._core.arrays import Array

from benchmarks.baselines import CONFIG, SHAPE, choose
from benchmarks.legacy import clip_index


class PlainMap:
    """A memory map of those points. torch normalises each clip."""

    def __init__(self, videos: Sequence[Sequence[Array]], path: Path) -> None:
        self._rng = np.random.default_rng(0)
        frames = [cloud[choose(len(cloud), self._rng)] for video in videos for cloud in video]
        np.array(frames, np.float16).tofile(path)
        self._map = torch.from_numpy(np.memmap(path, np.float16, "c").reshape(-1, *SHAPE[1:]))
        firsts = np.cumsum([0, *map(len, videos)]).tolist()
        index = clip_index([len(video) for video in videos], CONFIG)
        self._starts = [firsts[video] + start for video, start in index]

    def _points(self, clip: int) -> torch.Tensor:
        return self._map[self._starts[clip] :: CONFIG.frame_step][: CONFIG.frames_per_clip]

    def batch(self, indices: Array) -> Array:
        out = torch.from_numpy(np.empty((len(indices), *SHAPE), np.float32))
        scales = torch.from_numpy(self._rng.uniform(0.9, 1.1, (len(indices), 3))).float()
        for clip, points, scale in zip(indices.tolist(), out, scales):
            points.copy_(self._points(clip))
            points -= points.mean(dim=0).mean(dim=0)
            points *= scale / points.norm(dim=2).max()
        return out.numpy()


class TunedMap(PlainMap):
    """Since its points never change, each clip's centre and radius are worked out beforehand.

    What is left is a conversion, and one pass along whole frames that multiplies and adds.
    """

    def __init__(self, videos: Sequence[Sequence[Array]], path: Path) -> None:
        super().__init__(videos, path)
        self._centres, self._radii = (np.empty((len(self._starts), n), np.float32) for n in (3, 1))
        for clip in range(len(self._starts)):
            points = self._points(clip).reshape(-1, 3).double()
            self._centres[clip] = points.mean(dim=0).numpy()
            self._radii[clip] = (points - points.mean(dim=0)).norm(dim=1).max().item()

    def batch(self, indices: Array) -> Array:
        out = torch.from_numpy(np.empty((len(indices), *SHAPE), np.float32))
        factors = self._rng.uniform(0.9, 1.1, (len(indices), 3)) / self._radii[indices]
        maps = np.stack([factors, -factors * self._centres[indices]], axis=1).astype(np.float32)
        rows = torch.from_numpy(np.tile(maps, CONFIG.num_points))
        for clip, points, (factor, shift) in zip(indices.tolist(), out, rows):
            flat = points.copy_(self._points(clip)).view(len(points), -1)
            torch.addcmul(shift, flat, factor, out=flat)
        return out.numpy()
