"""Pools that stop without running their waiting tasks, and tasks run ahead of their consumer."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from typing import Any


class Stoppable(Executor):
    """Goes before an executor's class. `shutdown` can cancel tasks only from Python 3.9."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._submitted: weakref.WeakSet[Future[Any]] = weakref.WeakSet()

    def submit(self, function: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = super().submit(function, *args, **kwargs)
        self._submitted.add(future)
        return future

    def stop(self) -> None:
        """Cancel the tasks that have not begun, and wait for the others."""
        for future in list(self._submitted):
            future.cancel()
        self.shutdown()


class ThreadPool(Stoppable, ThreadPoolExecutor):
    pass


def prefetch(
    tasks: Iterator[Callable[[], Any]],
    threads: int,
    ahead: int = 2,
    timeout_s: float | None = None,
) -> Generator[Any]:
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


def run_all(function: Callable[[Any], object], items: Sequence[Any], threads: int) -> None:
    """For tasks that wait. The first error ends them."""
    tasks, threads = (functools.partial(function, item) for item in items), min(threads, len(items))
    deque(prefetch(tasks, threads if threads > 1 else 0), maxlen=0)
