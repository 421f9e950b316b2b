"""The fastest other way that we know: draw each frame's points once, and keep them as float16.

It is lossy, and every epoch sees the same points. It takes as much room as a lossless store.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numba
import numpy as np
import torch
from llvmlite import ir

from ntukit._core.arrays import Array
from ntukit._jit.lanes import Lanes, builder
from ntukit._jit.traced import Buffer, steps, traced

from benchmarks.baselines import CONFIG, SHAPE, choose
from benchmarks.legacy import clip_index

FRAME_BYTES = 6 * CONFIG.num_points


class PlainMap:
    """A memory map of those points. torch normalises each clip."""

    def __init__(self, videos: Sequence[Sequence[Array]], path: Path, count: int = 0) -> None:
        """With a `count`, the videos come again and again until there are so many."""
        self._rng = np.random.default_rng(0)
        drawn = [np.array([c[choose(len(c), self._rng)] for c in v], np.float16) for v in videos]
        drawn = [drawn[i % len(videos)] for i in range(count or len(videos))]
        with path.open("wb") as file:
            for video in drawn:
                video.tofile(file)
        self._map = torch.from_numpy(np.memmap(path, np.float16, "c").reshape(-1, *SHAPE[1:]))
        firsts = np.cumsum([0, *map(len, drawn)]).tolist()
        index = clip_index([len(video) for video in drawn], CONFIG)
        self._starts = [firsts[video] + start for video, start in index]
        self._distinct = sum(video < len(videos) for video, _ in index)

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


@traced()
def _convert(frame: Buffer, following: Buffer, row: Buffer, out: Buffer) -> None:
    """`row` has the factors of 16 points, and then their shifts."""
    factors, shifts = row.load(0, 48), row.load(48, 48)
    for at in steps(0, frame.size, 48):
        following.prefetch(at, lines=2)
        halves = builder().bitcast(frame.load(at, 48).value, ir.VectorType(ir.HalfType(), 48))
        out.stream(at, Lanes(halves, np.float16).astype(np.float32) * factors + shifts)


@numba.njit
def _fill(frames: Array, numbers: Array, rows: Array, out: Array) -> None:
    for i in range(len(numbers)):
        following = frames[numbers[min(i + 1, len(numbers) - 1)]]
        _convert(frames[numbers[i]], following, rows[i * len(rows) // len(numbers)], out[i])


class TunedMap(PlainMap):
    """Since its points never change, each clip's centre and radius are worked out beforehand.

    What is left is one pass of vector code, which converts, multiplies and adds. It writes past the
    CPU's cache, as ntukit does with shared points.
    """

    def __init__(self, videos: Sequence[Sequence[Array]], path: Path, count: int = 0) -> None:
        super().__init__(videos, path, count)
        self._centres, self._radii = (np.empty((self._distinct, n), np.float32) for n in (3, 1))
        for clip in range(self._distinct):
            points = self._points(clip).reshape(-1, 3).double()
            self._centres[clip] = points.mean(dim=0).numpy()
            self._radii[clip] = (points - points.mean(dim=0)).norm(dim=1).max().item()
        self._frames = np.add.outer(self._starts, np.arange(SHAPE[0]) * CONFIG.frame_step)
        self._bits = self._map.numpy().view(np.uint16)

    def batch(self, indices: Array) -> Array:
        out, like = np.empty((len(indices), *SHAPE), np.float32), indices % self._distinct
        factors = self._rng.uniform(0.9, 1.1, (len(indices), 3)) / self._radii[like]
        maps = np.stack([factors, -factors * self._centres[like]], axis=1).astype(np.float32)
        numbers = self._frames[indices].ravel()
        _fill(self._bits, numbers, np.tile(maps, 16), out.reshape(-1, *SHAPE[1:]))
        return out
