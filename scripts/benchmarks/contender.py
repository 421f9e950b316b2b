"""Times the ntukit on its path, on request. It must also run on the last release.

`processes.py` starts it. Each line of its input names a measurement, a store and a config, with
tabs between them. It answers with the clips a second.
"""

from __future__ import annotations

import functools
import itertools
import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import ntukit

_BATCH_SIZE, _LEAST_SECONDS = 16, 0.5
_FIRST_BATCHES, _SHUFFLED_BATCHES, _SOME_CLIPS, _LEGACY_CLIPS = 4, 500, 1600, 100
_NEW_LOADER = {"new batch": 1, "new batches": _SHUFFLED_BATCHES, "new epoch": None}


def _sample(make_batch: Callable[[Any], object], order: Any) -> int:
    for first in range(0, len(order), _BATCH_SIZE):
        make_batch(order[first : first + _BATCH_SIZE])
    return len(order)


def _from_new_loader(store: str, settings: dict[str, Any], batches: int | None) -> int:
    loader = ntukit.NTUDataModule(store, **settings).train_dataloader()
    return sum(len(batch["video"]) for batch in itertools.islice(loader, batches))


def _legacy_class(path: str) -> Callable[[], int]:
    from benchmarks.legacy import LoaderOnStore

    store = ntukit.open_store(path)
    dataset = LoaderOnStore(store, store.names, ntukit.ClipConfig(), train=True)
    order = np.random.default_rng(0).permutation(len(dataset))[:_LEGACY_CLIPS].tolist()
    return lambda: sum(1 for _ in map(dataset.__getitem__, order))


def _map(kind: str, path: str) -> Any:
    from benchmarks import presampled  # It needs this checkout.

    store = ntukit.open_store(path)
    distinct: dict[bytes, Any] = {}
    for video in (store[name] for name in store):  # A large store repeats a few videos.
        distinct.setdefault(video.depth(0).tobytes(), video)
    videos = [[video.points(t) for t in range(video.num_frames)] for video in distinct.values()]
    with tempfile.TemporaryDirectory() as folder:  # The map outlives its file's name.
        return getattr(presampled, kind)(videos, Path(folder, "points"), len(store))


@functools.lru_cache(maxsize=None)
def _epoch(kind: str, store: str, fields: str) -> Callable[[], int]:
    config = json.loads(fields)
    if kind in _NEW_LOADER:  # `fields` are the DataModule's own.
        return functools.partial(_from_new_loader, store, config, _NEW_LOADER[kind])
    if kind == "legacy class":
        return _legacy_class(store)
    if kind in ("windowed epoch", "first batches", "evaluation loader"):
        data = ntukit.NTUDataModule(store, config, shuffle="windowed", num_threads=0)
        loader = data.dataloader("train", train=kind != "evaluation loader")
        most = _FIRST_BATCHES if kind == "first batches" else None
        return lambda: sum(len(batch["video"]) for batch in itertools.islice(loader, most))
    if kind in ("shuffled loader", "ordered loader", "windowed loader"):
        shuffle = "full" if kind == "shuffled loader" else "windowed"
        data = ntukit.NTUDataModule(store, config, shuffle=shuffle)
        loader = data.dataloader("train", train=kind != "ordered loader")
        batches = itertools.chain.from_iterable(itertools.repeat(loader))
        return lambda: len(next(batches)["video"])  # Each turn goes on where the last has ended.
    if kind == "evaluation order":
        sampler = ntukit.ClipSampler(store, config)
        return functools.partial(_sample, sampler.sample_batch, np.arange(len(sampler)))
    sampler = ntukit.ClipSampler(store, config, train=True, cache_mb=0)
    order = np.random.default_rng(0).permutation(len(sampler))
    if kind.startswith("shuffled batches"):  # with their extras
        if kind.endswith("no skeleton kept"):
            held: Any = sampler._maker.plan.catalog.skeletons
            held.read = held.read.__wrapped__
        return functools.partial(_sample, sampler.batch, order[:_SOME_CLIPS])
    make_batch = sampler.sample_batch if kind == "shuffled" else _map(kind, store).batch
    return functools.partial(_sample, make_batch, order)


if __name__ == "__main__":
    for line in sys.stdin:
        epoch, clips = _epoch(*line.rstrip("\n").split("\t")), 0
        started = time.perf_counter()
        while (took := time.perf_counter() - started) < _LEAST_SECONDS:
            clips += epoch()
        print(clips / took, flush=True)
