"""MSR-Action3D: from its zip to a first batch, and its loader beside the legacy one."""

from __future__ import annotations

import functools
import multiprocessing
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import psutil
import torch
from torch.utils.data import DataLoader

import ntukit
from ntukit._core.text import size_text
from ntukit._store.store import catalog_of
from ntukit.compat.p4transformer import MSRAction3D

from benchmarks.legacy import LegacyMsrLoader
from benchmarks.measure import on_cores, peak_memory, ratios, seconds, spread, table, take_turns
from benchmarks.workspace import Workspace

_FRAMES, _BATCH_SIZE, _BATCHES = 24, 16, 50
_FIRST_BATCH = """
import sys, ntukit
dataset = ntukit.compat.p4transformer.MSRAction3D(ntukit.preprocess(*sys.argv[1:]), 24)
next(iter(ntukit.DataLoader(dataset, 16, shuffle=True)))
"""


def _ours(store: Path) -> Iterable[Any]:
    return ntukit.DataLoader(MSRAction3D(store, _FRAMES), _BATCH_SIZE, shuffle=True)


def _legacy(store: Path) -> Iterable[Any]:
    """It is handed the arrays that it would load from MeteorNet's files."""
    catalog, videos = catalog_of(store), []
    for name in ntukit.split(catalog.names, "msr-xsub").train:
        part, slot = catalog.locate(catalog.number(name))
        frames: Any = part.frames(slot)
        videos.append([catalog.spec.file_cloud(frame, catalog.spec.grid) for frame in frames])
    dataset: Any = LegacyMsrLoader(videos, _FRAMES)
    return DataLoader(dataset, _BATCH_SIZE, shuffle=True)


def _rate(loader: Iterable[Any]) -> float:
    batches = zip(range(_BATCHES), loader)
    return _BATCHES * _BATCH_SIZE / seconds(lambda: sum(1 for _ in batches))


def _memory(make: Callable[[Path], Iterable[Any]], store: Path) -> int:
    """In a new process: the growth of its peak memory after its imports."""
    before = psutil.Process().memory_info().rss
    _rate(make(store))
    return peak_memory() - before


def _first_batch(work: Workspace, cache: Path) -> float:
    out = work.folder / "timed.zarr"
    shutil.rmtree(out, ignore_errors=True)
    command = [sys.executable, "-c", _FIRST_BATCH, str(work.given_msr), str(out)]
    env = {**os.environ, "NUMBA_CACHE_DIR": str(cache)}
    return seconds(lambda: subprocess.run(command, env=env, check=True, capture_output=True))


def msr(work: Workspace) -> None:
    store, cache = work.msr_store.path, work.folder / "numba"
    shutil.rmtree(cache, ignore_errors=True)
    with on_cores(2):
        rows = [[kernels, f"{_first_batch(work, cache):.0f}"] for kernels in ("new", "compiled")]
    table("From the zip to the first batch, on two cores", ["kernels", "seconds"], rows)

    makers, memory = {"legacy loader": _legacy, "ntukit": _ours}, {}
    torch.set_num_threads(1)  # On one core, a second thread would slow the legacy loader's collate.
    with on_cores(1):
        runs = {name: functools.partial(_rate, make(store)) for name, make in makers.items()}
        take_turns(runs, 1)
        rates = take_turns(runs, work.rounds)
        for name, make in makers.items():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                memory[name] = size_text(pool.submit(_memory, make, store).result())
    base = rates["legacy loader"]
    rows = [[k, spread(v), spread(ratios(v, base), 1), memory[k]] for k, v in rates.items()]
    header = ["", "clips a second", "times legacy", "memory above imports"]
    table("MSR-Action3D's training side on one core", header, rows)
