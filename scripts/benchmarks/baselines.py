"""Loaders that a careful person would write, and the floor. All use the default config."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

import h5py
import numpy as np

import ntukit
from ntukit._core.arrays import Array
from ntukit._core.camera import Lens, lens_of
from ntukit._core.jit import allocating_kernel
from ntukit._core.random import word
from ntukit._sampling.finish import Finish, finish_clip, finish_of
from ntukit._sampling.pick import Scratch, make_scratch, pick_from_depth
from ntukit._store.records import decode_depth, room_for
from ntukit._store.store import catalog_of

from benchmarks.legacy import clip_index

CONFIG = ntukit.ClipConfig()
_SHAPE = (CONFIG.frames_per_clip, CONFIG.num_points, 3)


def _frames(start: int) -> range:
    return range(start, start + CONFIG.frames_per_clip * CONFIG.frame_step, CONFIG.frame_step)


def _choose(total: int, rng: np.random.Generator) -> Array:
    wanted = CONFIG.num_points
    if total > wanted:
        return rng.choice(total, wanted, replace=False)
    rest = rng.choice(total, wanted % total, replace=False)
    return np.concatenate([np.tile(np.arange(total), wanted // total), rest])


def careful_clip(clouds: Sequence[Array], rng: np.random.Generator) -> Array:
    """Idiomatic NumPy: float32, in place, and a draw that shuffles no whole frame."""
    clip = np.empty(_SHAPE, np.float32)
    for t, cloud in enumerate(clouds):
        clip[t] = cloud[_choose(len(cloud), rng)]
    flat = clip.reshape(-1, 3)
    flat -= flat.mean(axis=0)
    radius = np.sqrt(np.einsum("ij,ij->i", flat, flat).max())
    flat *= (rng.uniform(0.9, 1.1, 3) / radius).astype(np.float32)
    return clip


def tuned_clip(clouds: Sequence[Array], rng: np.random.Generator) -> Array:
    """The same after profiling: `take` and BLAS, and no loop of NumPy's along an axis of three."""
    clip, wanted = np.empty(_SHAPE, np.float32), CONFIG.num_points
    for cloud, out in zip(clouds, clip):
        cloud.take(_choose(len(cloud), rng), axis=0, out=out, mode="clip")
    flat, rows = clip.reshape(-1, 3), clip.reshape(len(clip), -1)
    rows -= np.tile(rows.sum(axis=0).reshape(-1, 3).sum(axis=0) / len(flat), wanted)
    radius = np.sqrt((np.square(flat) @ np.ones(3, np.float32)).max())
    rows *= np.tile((rng.uniform(0.9, 1.1, 3) / radius).astype(np.float32), wanted)
    return clip


class InRam:
    """NumPy on float32 points that are already in RAM."""

    def __init__(self, videos: Sequence[Sequence[Array]], make_clip: Callable[..., Array]) -> None:
        self._videos, self._make_clip = videos, make_clip
        self._index = clip_index([len(video) for video in videos], CONFIG)
        self._rng = np.random.default_rng(0)

    def __getitem__(self, index: int) -> Array:
        video, start = self._index[index]
        return self._make_clip([self._videos[video][t] for t in _frames(start)], self._rng)


class PerFrameHdf5:
    """One uncompressed float32 dataset per video, of which a clip reads only its frames."""

    def __init__(self, videos: Sequence[Sequence[Array]], path: Path) -> None:
        with h5py.File(path, "w") as file:
            for number, frames in enumerate(videos):
                file[str(number)] = np.concatenate(frames)
        self._file = h5py.File(path)
        self._datasets = [self._file[str(number)] for number in range(len(videos))]
        self._offsets = [np.cumsum([0, *map(len, frames)]).tolist() for frames in videos]
        self._index = clip_index([len(frames) for frames in videos], CONFIG)
        self._rng = np.random.default_rng(0)

    def __getitem__(self, index: int) -> Array:
        video, start = self._index[index]
        dataset, offsets = self._datasets[video], self._offsets[video]
        return tuned_clip([dataset[offsets[t] : offsets[t + 1]] for t in _frames(start)], self._rng)


@allocating_kernel
def _floor_clips(
    spans: Array,
    finders: Array,
    depths: Array,
    lens: Lens,
    finish: Finish,
    scratch: Scratch,
    out: Array,
) -> None:
    for row in range(len(out)):
        key = word(np.uint64(row), spans[row, 0, 0])
        for t in range(out.shape[1]):
            start, stop = spans[row, t, 0], spans[row, t, 1]
            finder, points = finders[start:], depths[start:stop]
            pick_from_depth(word(key, t), lens, None, finder, points, None, scratch, out[row, t])
        finish_clip(key, finish, None, out[row])


class Floor:
    """ntukit's own draw and normalisation from decoded points in RAM: no read and no decoding."""

    def __init__(self, store: ntukit.Store) -> None:
        catalog = catalog_of(store)
        videos = [part.records(slot) for part, slot in map(catalog.locate, range(len(store)))]
        records = [record for video in videos for record in video]
        counts = np.array([record.points for record in records])
        offsets = np.cumsum([0, *(room_for(record.points) for record in records)])
        self._finders, self._depths = (np.empty(offsets[-1], t) for t in (np.uint32, np.uint16))
        area = store[store.names[0]].depth(0).size
        for record, at in zip(records, offsets):
            decode_depth(record, area, 1, self._finders[at:], self._depths[at:])
        firsts = np.cumsum([0, *map(len, videos)])
        index = clip_index([len(video) for video in videos], CONFIG)
        frames = np.array([firsts[video] + np.array(_frames(start)) for video, start in index])
        self._spans = np.stack([offsets[frames], offsets[frames] + counts[frames]], axis=-1)
        self._lens = lens_of(catalog.spec.source_camera(), catalog.spec.grid.width)
        self._scratch = make_scratch(CONFIG.num_points, max(counts))

    def batch(self, indices: Array) -> Array:
        out = np.empty((len(indices), CONFIG.frames_per_clip, 3, CONFIG.num_points), np.float32)
        points, finish = (self._finders, self._depths), finish_of(CONFIG, train=True)
        _floor_clips(self._spans[indices], *points, self._lens, finish, self._scratch, out)
        return out.reshape(-1, *_SHAPE)
