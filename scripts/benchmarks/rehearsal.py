"""NTU60's full size: its 56,880 names, linked to the sample's videos, built, verified and read."""

from __future__ import annotations

import itertools
import multiprocessing
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import psutil

import ntukit
from ntukit._core.machine import usable_cores
from ntukit._core.text import size_text
from ntukit._store.files.publish import tree_size

from benchmarks.measure import evict, table
from benchmarks.workspace import Workspace, preprocess_command

_VIDEOS = 56_880
_SPARE_ROOM = 1.1
_SECONDS_OF_FULL_SHUFFLE = 60


def _names(work: Workspace) -> list[str]:
    """NTU60's own, if the list is given, and else as many of the same form."""
    if work.given_list:
        names = [name for name in work.given_list.read_text().split()[::2] if int(name[-3:]) <= 60]
    else:
        fields = itertools.product(range(1, 5), (1, 2, 3), range(1, 41), (1, 2), range(1, 61))
        names = ["S{:03d}C{:03d}P{:03d}R{:03d}A{:03d}".format(*each) for each in fields][:_VIDEOS]
    count = max(round(work.fraction * len(names)), 1)
    return [names[i * len(names) // count] for i in range(count)]


def _link(work: Workspace, names: Sequence[str], folder: Path) -> None:
    folder.mkdir(parents=True)
    for name, original in zip(names, itertools.cycle(sorted(work.pngs.resolve().iterdir()))):
        (folder / name).symlink_to(original)


def _run(command: Sequence[str]) -> list[str]:
    """The minutes of a command, and the most memory that its processes held together."""
    started, most = time.perf_counter(), 0
    with psutil.Popen(command, stdout=sys.stderr) as process:
        while process.poll() is None:
            try:
                family = [process, *process.children(recursive=True)]
                most = max(most, sum(each.memory_info().rss for each in family))
            except psutil.NoSuchProcess:
                continue
            time.sleep(0.5)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return [f"{(time.perf_counter() - started) / 60:.1f}", size_text(most)]


def _read(store: Path, side: str, seconds: float = float("inf"), **settings: Any) -> list[str]:
    """One pass from a cold file cache, planning included. Reads are counted at the disk."""
    evict(store.glob("parts/*/stream/c/0"))
    process, clips, most, started = psutil.Process(), 0, 0, time.perf_counter()
    before = process.io_counters().read_bytes
    data = ntukit.NTUDataModule(store, **settings)
    for number, batch in enumerate(getattr(data, f"{side}_dataloader")()):
        clips += len(batch["video"])
        if number % 256 == 0:
            most = max(most, process.memory_info().rss)
        if time.perf_counter() - started > seconds:
            break
    took, read = time.perf_counter() - started, process.io_counters().read_bytes - before
    return [
        f"{took / 60:.1f}",
        size_text(most),
        f"{clips:,}",
        f"{clips / took:,.0f}",
        size_text(read),
    ]


def _read_apart(*arguments: Any, **settings: Any) -> list[str]:
    """In a new process, whose memory holds nothing of the sections before."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_read, *arguments, **settings).result()


def _steps(source: Path, store: Path) -> Iterator[list[str]]:
    yield ["preprocess", *_run(preprocess_command(source, store)), "", "", ""]
    yield ["verify", *_run([sys.executable, "-m", "ntukit", "verify", str(store)]), "", "", ""]
    yield ["a training epoch, windowed", *_read_apart(store, "train", shuffle="windowed")]
    yield ["the test side", *_read_apart(store, "test")]
    yield ["a full shuffle, its start", *_read_apart(store, "train", _SECONDS_OF_FULL_SHUFFLE)]


def rehearsal(work: Workspace) -> None:
    names, folder = _names(work), work.folder / "rehearsal"
    shutil.rmtree(folder, ignore_errors=True)
    needed = int(_SPARE_ROOM * len(names) * tree_size(work.store.path) / len(work.store))
    if needed > (free := shutil.disk_usage(work.folder).free):
        raise SystemExit(
            f"The rehearsal needs {size_text(needed)} in {work.folder}, and {size_text(free)} is "
            f"free. Use another --work, or --fraction {0.99 * work.fraction * free / needed:.2g}."
        )
    _link(work, names, folder / "videos")
    next(iter(ntukit.NTUDataModule(work.store.path).train_dataloader()))  # Compiles the kernels.
    header = ["", "minutes", "memory", "clips", "clips a second", "read from disk"]
    title = f"A rehearsal with {len(names):,} videos, on {usable_cores()} cores"
    table(title, header, _steps(folder / "videos", folder / "store.zarr"))
    size, ram = tree_size(folder / "store.zarr"), psutil.virtual_memory().total
    print(f"\nThe store takes {size_text(size)}, and the machine has {size_text(ram)} of RAM.")
    shutil.rmtree(folder)
