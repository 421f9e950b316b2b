"""What this machine and this disk deliver, and the settings that follow."""

from __future__ import annotations

import contextlib
import itertools
import os
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ntukit._core.machine import usable_cores
from ntukit._core.pools import prefetch
from ntukit._loading.batches import BatchMaker, Memory, Request
from ntukit._loading.preload import USABLE_SHARE
from ntukit._sampling.engine import Engine
from ntukit._sampling.plan import StorePlan
from ntukit._store.held import CheckedFiles, HeldVideo, read_videos

_BATCH_SIZE = 16
_VIDEOS_IN_RAM = 64
CAN_EVICT = hasattr(os, "posix_fadvise")


class Rates(NamedTuple):
    """Clips a second."""

    by_threads: dict[int, float]  # from RAM
    full: float  # what the disk allows with one read per clip
    windowed: float  # and with one read per video


def _rate_from_ram(engine: Engine, threads: int, seconds: float) -> float:
    plan, rng = engine.plan, np.random.default_rng(0)
    held = dict(zip(plan.videos.tolist(), plan.needs(plan.videos).room(plan.catalog)))
    read_videos(plan.catalog, list(held), list(held.values()))
    draws = (rng.integers(len(plan), size=_BATCH_SIZE) for _ in itertools.count())
    maker = BatchMaker(engine)
    tasks = (maker.task(Request(draw, 0, held=held), Memory()) for draw in draws)
    with contextlib.closing(prefetch(tasks, threads)) as batches:
        next(batches)  # Compiles the kernels, or loads them.
        started, clips = time.perf_counter(), 0
        for _ in itertools.islice(batches, 2 * threads + 1):  # Made before the clock started.
            started = time.perf_counter()
        while not clips or time.perf_counter() < started + seconds:
            clips += next(batches)["points"].shape[0]
        return clips / (time.perf_counter() - started)


def _cold_reads(plan: StorePlan, positions: list[int], whole: bool) -> Iterator[tuple[int, float]]:
    """For each video, the clips that a read serves, and its seconds with the cache emptied."""
    catalog, config = plan.catalog, plan.config
    for position in positions:
        video = int(plan.videos[position])
        needs = plan.needs(np.array([video]))
        ((offset, size),) = needs.spans(catalog)
        if CAN_EVICT:  # With a margin, since the system keeps large pages that a range only cuts.
            file, margin = catalog.file(video), 2**21
            region = max(file.start + offset - margin, 0), size + 2 * margin
            os.posix_fadvise(file.descriptor, *region, os.POSIX_FADV_DONTNEED)
        if not whole:
            frames = plan.lengths[position] / (1 if needs.whole[0] else 2)
            share = 1.5 * config.frames_per_clip / frames  # It reads from its heads to its tails.
            size = min(size, int(size * share))
        piece, started = HeldVideo(offset, np.empty(size, np.uint8)), time.perf_counter()
        read_videos(catalog, [video], [piece])
        yield int(plan.counts[position]) if whole else 1, time.perf_counter() - started


def _rate_from_disk(plan: StorePlan, positions: list[int], whole: bool, seconds: float) -> float:
    clips, spent = 0, 0.0
    for served, took in _cold_reads(plan, positions, whole):
        clips, spent = clips + served, spent + took
        if spent > seconds:
            break
    return clips / spent


def _rates_from_network(plan: StorePlan, positions: list[int], seconds: float) -> list[float]:
    """Either shuffle asks for as much of a video, with several requests under way."""
    catalog, checked, done, spent = plan.catalog, CheckedFiles(), 0, 0.0
    while done < len(positions) and spent < seconds:
        needs = plan.needs(plan.videos[positions[done : done + 4 * catalog.readers]])
        room, started = needs.room(catalog), time.perf_counter()
        read_videos(catalog, needs.videos.tolist(), room, checked)
        done, spent = done + len(room), spent + time.perf_counter() - started
    return [done / spent, plan.counts[positions[:done]].sum() / spent]


def measure(plan: StorePlan, seconds: float) -> Rates:
    positions = np.random.default_rng().permutation(np.flatnonzero(plan.counts)).tolist()
    few = [plan.names[position] for position in positions[:_VIDEOS_IN_RAM]]
    small = Engine(StorePlan(plan.catalog, plan.config, few, train=True, seed=0), cache_mb=0)
    counts = [n for n in (1, 2, 4, 8, 16) if n <= usable_cores()]
    by_threads = {n: _rate_from_ram(small, n, seconds) for n in counts}
    if plan.catalog.is_remote:
        return Rates(by_threads, *_rates_from_network(plan, positions, seconds))
    # Apart from each other and from the videos above, in case the cache cannot be emptied.
    return Rates(
        by_threads,
        _rate_from_disk(plan, positions[::-2], False, seconds),
        _rate_from_disk(plan, positions[-2::-2] or positions, True, seconds),
    )


def advise(rates: Rates, size: int, ram: int, medium: str = "disk") -> str:
    best = max(rates.by_threads.values())
    threads = min(n for n, rate in rates.by_threads.items() if rate >= 0.85 * best)
    if rates.full >= best:
        choice, why = "shuffle='full'", f"The {medium} keeps up with the cores."
    elif size <= USABLE_SHARE * ram:
        choice, why = "shuffle='full', preload=True", "What this config reads fits in RAM."
    else:
        choice = "shuffle='windowed'"
        why = f"What this config reads is larger than RAM, and the {medium} is the limit."
    return f"Use num_threads={threads}, {choice}. {why} Ranks share the cores and the {medium}."
