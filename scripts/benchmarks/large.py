"""Stores too large for the sample: a windowed epoch on a modelled disk, and NTU120's index."""

from __future__ import annotations

import contextlib
import functools
import itertools
import multiprocessing
import shutil
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import ntukit
from ntukit._core.frames import frame_of
from ntukit._core.text import size_text
from ntukit._sampling.sampler import maker_of
from ntukit._store.codec.records import encode
from ntukit._store.files.publish import tree_size
from ntukit._store.spec import Settings
from ntukit._store.store import catalog_of
from ntukit._store.video_bytes import VideoBytes
from ntukit.compat.p4transformer import NTU60Subject

from benchmarks.legacy import LoaderOnStore
from benchmarks.measure import count_reads, peak_memory, ratios, spread, table, take_turns
from benchmarks.web import distant
from benchmarks.workspace import Workspace, new_names, write_store

_WINDOW = 256
DELAY_S = 0.030
_SEEK_S, _BYTES_PER_S = 0.010, 100e6


def modelled_rate(clips: int, reads: int, size: int) -> float:
    return clips / (reads * _SEEK_S + size / _BYTES_PER_S)


def _count_videos(batch: Any) -> int:
    return len(set((batch["video"] if isinstance(batch, dict) else batch[-1]).tolist()))


@contextlib.contextmanager
def repeated(work: Workspace) -> Iterator[tuple[Path, list[int]]]:
    """A store of the sample's videos again and again, and the original of each."""
    catalog = catalog_of(work.store)
    records = [part.records(slot) for part, slot in map(catalog.locate, range(len(work.store)))]
    originals = [i % len(records) for i in range(10 * _WINDOW)]
    copies = zip(new_names(), (records[i] for i in originals))
    path = write_store(work.folder / "repeated.zarr", copies)
    try:
        yield path, originals
    finally:
        shutil.rmtree(path)


class _FirstFrames(LoaderOnStore):
    """Only the reads count here, and whole clips would take ten minutes."""

    def __getitem__(self, index: int) -> Any:
        position, start = self.index_map[index]
        return len(self.load(self.videos[position])["data"][start]), position


def disk(work: Workspace) -> None:
    with repeated(work) as (path, originals):
        _disk(work, path, originals)
    for config in ({}, {"remove_floor": True}):
        dataset = ntukit.ClipDataset(ntukit.ClipSampler(work.store, config))  # type: ignore[arg-type]
        epoch: Any = functools.partial(
            deque, ntukit.DataLoader(dataset, 16, True, window_videos=_WINDOW), 0
        )
        epoch()  # Loads the kernels.
        plan, stored = maker_of(dataset.sampler).plan, tree_size(work.store.path)
        held = sum(
            len(each.data) for each in VideoBytes(plan.catalog).read(plan.needs(plan.videos), 1)
        )
        print(
            f"\nWith {config}, a window reads {count_reads(epoch)[1] / stored:.2f}x of the stored "
            f"bytes, and preload=True holds {held / stored:.2f}x."
        )


def _disk(work: Workspace, path: Path, originals: list[int]) -> None:
    legacy = work.legacy_loader(work.store.names, train=True)
    videos = [video for video, _ in legacy.index_map]
    counts = np.bincount(videos, minlength=len(work.store))[originals]
    sizes = np.array([file.stat().st_size for file in legacy.videos])[originals]
    clips, stored = int(counts.sum()), tree_size(path)
    # The legacy loader is charged one seek a clip, as if each file were read in one piece.
    epochs = {"legacy loader": (clips, int(counts @ sizes), int(sizes.sum()), "")}
    next(iter(ntukit.NTUDataModule(work.store.path).train_dataloader()))  # Loads the kernels.
    dataset = NTU60Subject(path, None)
    loaders: dict[str, Any] = {
        f"shuffle='{shuffle}'": ntukit.NTUDataModule(path, shuffle=shuffle).train_dataloader()
        for shuffle in ("full", "windowed")
    }
    loaders["ntukit.DataLoader, window_videos=256"] = ntukit.DataLoader(
        dataset, 16, shuffle=True, window_videos=_WINDOW
    )
    store = ntukit.open_store(path)
    own: Any = _FirstFrames(store, store.names, ntukit.ClipConfig(), True)
    loaders["the same, with a class on compat.load"] = ntukit.DataLoader(
        own, 16, shuffle=True, window_videos=_WINDOW
    )
    for label, loader in loaders.items():
        distinct: list[int] = []
        per_batch = map(_count_videos, loader)
        reads, size = count_reads(functools.partial(distinct.extend, per_batch))
        epochs[label] = reads, size, stored, f"{np.mean(distinct):.1f}"
    base = modelled_rate(clips, *epochs["legacy loader"][:2])
    rows = []
    for name, (reads, size, on_disk, variety) in epochs.items():
        rate = modelled_rate(clips, reads, size)
        per_video = f"{reads / np.count_nonzero(counts):.2f}"
        rows.append(
            [
                name,
                per_video,
                f"{size / on_disk:.2f}x",
                variety,
                f"{rate:.0f}",
                f"{rate / base:.0f}x",
            ]
        )
    header = ["", "reads a video", "bytes read over stored", "videos in a batch of 16"]
    header += ["projected clips a second", "times legacy"]
    table(f"One epoch of {len(originals):,} videos and {clips:,} clips", header, rows)


def _windowed_rate(path: str) -> float:
    """It includes opening the store."""
    started = time.perf_counter()
    loader = ntukit.NTUDataModule(path, shuffle="windowed").train_dataloader()
    return sum(len(batch["video"]) for batch in loader) / (time.perf_counter() - started)


def network(work: Workspace) -> None:
    with repeated(work) as (path, _), distant(path.parent, DELAY_S) as (url, requests):
        places = {"local files": str(path), "HTTP": f"{url}/{path.name}"}
        runs = {name: functools.partial(_windowed_rate, place) for name, place in places.items()}
        take_turns(runs, 1)
        sampler = ntukit.ClipSampler(path)
        per_video = requests.value / (len(sampler.videos) - len(sampler.dropped))
        rates = take_turns(runs, min(work.rounds, 3))
    rows = [
        [name, spread(each), spread(ratios(each, rates["local files"]), 2), count]
        for (name, each), count in zip(rates.items(), ("", f"{per_video:.2f}"))
    ]
    header = ["", "clips a second", "times local", "requests a video"]
    table(f"A windowed epoch, with {1000 * DELAY_S:.0f} ms added to each request", header, rows)


def _open_and_plan(path: Path) -> tuple[float, int, int]:
    """In a new process: seconds, growth of peak memory, and clips."""
    open_store, split, sampler = ntukit.open_store, ntukit.split, ntukit.ClipSampler  # The imports.
    before, started = psutil.Process().memory_info().rss, time.perf_counter()
    store = open_store(path)
    sides = split(store.names, "ntu120-xsub")
    config = ntukit.ClipConfig()
    samplers = [sampler(store, config, sides.train, train=True), sampler(store, config, sides.test)]
    samplers[0].locate(0)
    took = time.perf_counter() - started
    return took, peak_memory() - before, sum(map(len, samplers))


def _lengths(work: Workspace) -> dict[str, int]:
    if work.given_list:
        lines = map(str.split, work.given_list.read_text().splitlines())
        return {name: int(frames) for name, frames in lines}
    fields = itertools.product(range(1, 4), (1, 2, 3), range(1, 107), (1,), range(1, 121))
    names = ["S{:03d}C{:03d}P{:03d}R{:03d}A{:03d}".format(*each) for each in fields]
    return dict(zip(names, np.random.default_rng(0).integers(26, 118, len(names)).tolist()))


def index(work: Workspace) -> None:
    """Every video is stored with its true length, and one point a frame."""
    lengths, record = _lengths(work), encode(frame_of(np.ones((1, 1), np.uint16)), Settings())
    videos = ((name, [record] * frames) for name, frames in lengths.items())
    path, results = write_store(work.folder / "index.zarr", videos), []
    for _ in range(work.rounds):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            results.append(pool.submit(_open_and_plan, path).result())
    took, grew, clips = zip(*results)
    row = [f"{len(lengths):,}", f"{clips[0]:,}", spread(took, 2), size_text(max(grew))]
    table("Opening, splitting and planning", ["videos", "clips", "seconds", "memory"], [row])
