"""Times the ntukit on its path, on request. It uses only what release 1.0 made public.

`release.py` starts it with a store. It reads the name of a measurement from each line of its
input, and answers with the clips a second.
"""

from __future__ import annotations

import functools
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import ntukit

_BATCH_SIZE, _EPOCHS = 16, 2


def _sample(sampler: ntukit.ClipSampler, order: Any) -> int:
    for first in range(0, len(order), _BATCH_SIZE):
        sampler.sample_batch(order[first : first + _BATCH_SIZE])
    return len(order)


@functools.lru_cache(maxsize=None)
def _epoch(store: str, kind: str) -> Callable[[], int]:
    if kind == "windowed epoch":
        data = ntukit.NTUDataModule(store, shuffle="windowed", num_threads=0)
        loader = data.train_dataloader()
        return lambda: sum(len(batch["video"]) for batch in loader)
    if kind == "shuffled":
        sampler = ntukit.ClipSampler(store, train=True, cache_mb=0)
        order = np.random.default_rng(0).permutation(len(sampler))
        return functools.partial(_sample, sampler, order)
    sampler = ntukit.ClipSampler(store)
    return functools.partial(_sample, sampler, np.arange(len(sampler)))


if __name__ == "__main__":
    for line in sys.stdin:
        epoch = _epoch(sys.argv[1], line.strip())
        started = time.perf_counter()
        clips = sum(epoch() for _ in range(_EPOCHS))
        print(clips / (time.perf_counter() - started), flush=True)
