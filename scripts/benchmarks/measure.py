"""Clocks, counters and tables that all sections share."""

from __future__ import annotations

import contextlib
import itertools
import os
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import psutil


def seconds(function: Callable[[], object]) -> float:
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def take_turns(
    runs: Mapping[str, Callable[[], float]], rounds: int, turns: int = 1
) -> dict[str, list[float]]:
    """Run the contenders in turn, so that a noisy spell falls on all of them.

    A round is the mean of so many `turns`. Many short ones tell near rivals apart.
    """
    results: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds):
        taken = [[run() for run in runs.values()] for _ in range(turns)]
        for name, values in zip(runs, zip(*taken)):
            results[name].append(statistics.mean(values) if turns > 1 else values[0])
    return results


def spread(values: Sequence[float], digits: int = 0) -> str:
    """The median, with the least and the most."""
    median, low, high = (f"{f(values):,.{digits}f}" for f in (statistics.median, min, max))
    return f"{median} ({low}-{high})"


def ratios(values: Sequence[float], baseline: Sequence[float]) -> list[float]:
    return [value / base for value, base in zip(values, baseline)]


@contextlib.contextmanager
def on_cores(count: int) -> Iterator[None]:
    """Keep this thread, and whatever it starts, to that many cores, where the system can."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(before)[-count:])
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def evict(paths: Iterable[Path]) -> None:
    """Drop files from the page cache."""
    for path in paths:
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def count_reads(function: Callable[[], object]) -> tuple[int, int]:
    """The read calls that a function makes, and their bytes, as Linux counts them."""
    process = psutil.Process()
    before = process.io_counters()
    function()
    after = process.io_counters()
    return after.read_count - before.read_count, after.read_chars - before.read_chars


def peak_memory() -> int:
    """The most resident memory that this process has had."""
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n### {title}\n")
    for row in itertools.chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
