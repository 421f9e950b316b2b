"""Running tasks on threads, a few ahead of their consumer."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import wait
from typing import TypeVar

from ntukit._core.pools import ThreadPool

_Result = TypeVar("_Result")


def prefetch(
    tasks: Iterator[Callable[[], _Result]],
    threads: int,
    ahead: int = 2,
    timeout_s: float | None = None,
) -> Generator[_Result]:
    """The tasks' results in order. A task's error is raised here, and closing stops the threads.

    Tasks are made on the consumer's thread, which has the GIL anyway. A thread that needs it
    back from a busy training loop waits up to 5 ms each time.
    """
    if threads == 0:
        yield from (task() for task in tasks)
        return
    pool = ThreadPool(threads, "ntukit-sample")
    try:
        running = deque(map(pool.submit, itertools.islice(tasks, ahead * threads + 1)))
        while running:
            running.extend(map(pool.submit, itertools.islice(tasks, 1)))
            if timeout_s and not wait([running[0]], timeout_s).done:
                raise RuntimeError(f"The loader timed out: no batch came in {timeout_s} seconds.")
            yield running.popleft().result()
    finally:
        pool.stop()
