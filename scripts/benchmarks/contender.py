"""Times the ntukit on its path, on request. It uses only what release 1.0 made public.

`processes.py` starts it. Each line of its input names a measurement and a store, with a tab between
them. It answers with the clips a second.
"""

from __future__ import annotations

import functools
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import ntukit

_BATCH_SIZE, _EPOCHS = 16, 2


def _sample(make_batch: Callable[[Any], object], order: Any) -> int:
    for first in range(0, len(order), _BATCH_SIZE):
        make_batch(order[first : first + _BATCH_SIZE])
    return len(order)


def _map(kind: str, path: str) -> Any:
    from benchmarks import presampled  # It needs this checkout.

    store = ntukit.open_store(path)
    videos = [[store[name].points(t) for t in range(store[name].num_frames)] for name in store]
    with tempfile.TemporaryDirectory() as folder:  # The map outlives its file's name.
        return getattr(presampled, kind)(videos, Path(folder, "points"))


@functools.lru_cache(maxsize=None)
def _epoch(kind: str, store: str) -> Callable[[], int]:
    if kind == "windowed epoch":
        data = ntukit.NTUDataModule(store, shuffle="windowed", num_threads=0)
        loader = data.train_dataloader()
        return lambda: sum(len(batch["video"]) for batch in loader)
    if kind == "evaluation order":
        sampler = ntukit.ClipSampler(store)
        return functools.partial(_sample, sampler.sample_batch, np.arange(len(sampler)))
    sampler = ntukit.ClipSampler(store, train=True, cache_mb=0)
    make_batch = sampler.sample_batch if kind == "shuffled" else _map(kind, store).batch
    return functools.partial(
        _sample, make_batch, np.random.default_rng(0).permutation(len(sampler))
    )


if __name__ == "__main__":
    for line in sys.stdin:
        epoch = _epoch(*line.rstrip("\n").split("\t"))
        started = time.perf_counter()
        clips = sum(epoch() for _ in range(_EPOCHS))
        print(clips / (time.perf_counter() - started), flush=True)
