"""The loader: from an order of clips to batches, read and made ahead of time."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Generator
from typing import Any, Protocol

from ntukit._core.arrays import Array
from ntukit._core.errors import warn
from ntukit._core.machine import available_memory, cores_per_rank
from ntukit._core.pools import prefetch, with_timeout
from ntukit._core.text import size_text
from ntukit._loading.batches import Batch, BatchMaker, Memory, Request
from ntukit._loading.window import Window
from ntukit._sampling.plan import StorePlan

_MAX_DEFAULT_THREADS = 4
_CLIPS_PLANNED_AT_ONCE = 1024


def default_threads(local_ranks: int | None = None) -> int:
    return min(cores_per_rank(local_ranks), _MAX_DEFAULT_THREADS)


def why_shuffling_is_slow(plan: StorePlan, videos: Array, subject: str) -> str | None:
    """The start of a sentence that advises a window, if no file cache can hold these videos."""
    if plan.catalog.is_remote:
        return f"A full shuffle asks {plan.catalog.path} for each clip, which is slow. So"
    size, ram = plan.estimate_bytes(videos), available_memory()
    sizes = f"{subject} takes {size_text(size)}, and {size_text(ram)} of RAM is available"
    return f"{sizes}. If the disk is slow," if size > ram else None


def split_into_batches(
    maker: BatchMaker, whole: Request, batch_size: int, windowed: bool, here: bool = True
) -> Generator[Request]:
    """A pass as batches. If `windowed`, each video is read and decoded once, and then let go.

    If they are not made `here`, other processes find each video in the system's file cache.
    That holds no remote file, so those videos go with the requests.
    """
    requests = _batches_of(whole, batch_size, maker if here else None)
    if not windowed:
        yield from requests
        return
    block = maker.block_with(videos := maker.plan.videos_of(whole.indices))
    window = Window(maker.plan, videos, not block, here, block if here else None)
    with contextlib.closing(window):
        for request in requests:
            origins = window.take(len(request.indices))
            if here:
                yield request._replace(origins=origins)
            else:
                yield (
                    request._replace(held=origins.held) if maker.plan.catalog.is_remote else request
                )


def _batches_of(whole: Request, size: int, planner: BatchMaker | None) -> Generator[Request]:
    """NumPy takes little longer to plan a thousand clips than one batch."""
    step = size * max(_CLIPS_PLANNED_AT_ONCE // size, 1)
    for first in range(0, len(whole.indices), step):
        some = whole.rows(slice(first, first + step))
        plans = planner.planned(some).split(size) if planner else itertools.repeat(None)
        for at, planned in zip(range(0, len(some.indices), size), plans):
            yield some.rows(slice(at, at + size))._replace(planned=planned)


def read_ahead_of_torch(
    maker: BatchMaker, whole: Request, batch_size: int, windowed: bool
) -> Generator[Request]:
    """For a loader that takes only indices. The window just fills the system's file cache."""
    if windowed and (catalog := maker.plan.catalog).is_remote:
        windowed = False
        if not maker.preloaded:
            warn(
                f"Under torch's own loader, no window can hold the videos of {catalog.path}, so "
                "each batch asks for its own. Use preload=True, or a local copy."
            )
    return split_into_batches(maker, whole, batch_size, windowed, here=False)


def load(
    maker: BatchMaker,
    requests: Generator[Request],
    memory: Memory,
    threads: int,
    ahead: int = 2,
    timeout_s: float | None = None,
) -> Generator[Batch]:
    """The batches in order, with `ahead` of them under way on each thread."""

    def planned() -> Generator[Any]:
        with contextlib.closing(requests):
            yield from (request and maker.task(request, memory) for request in requests)

    # Planning reads too: a part's tables, and the videos of a window.
    with contextlib.closing(
        with_timeout(planned(), timeout_s) if timeout_s else planned()
    ) as tasks:
        yield from prefetch(tasks, threads, ahead, timeout_s)


class Order(Protocol):
    """What a framework's adapter gives the loader."""

    def begin_pass(self) -> tuple[Generator[Request], int | None]:
        """The batches that are left of this pass, and their count if it is known."""

    def count_batch(self) -> None:
        """One is being handed out. The threads run ahead, so requests cannot be counted."""


def run_pass(order: Order, feed: Callable[[Generator[Request]], Generator[Any]]) -> Generator[Any]:
    """Nothing happens before the first batch is asked for: Lightning calls `set_epoch` late."""
    requests, count = order.begin_pass()
    if count == 0:
        return
    with contextlib.closing(feed(requests)) as batches:
        for number, batch in enumerate(batches, 1):
            if number == count:  # Lightning never asks past the last, so end the feed now.
                next(batches, None)
            order.count_batch()
            yield batch
