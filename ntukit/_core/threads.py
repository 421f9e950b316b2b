"""Tasks that run on threads, ahead of whoever takes their results."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

_PATIENCE_S = 2


def run_ahead(
    tasks: Iterable[Callable[[], Any]], threads: int, under_way: int, name: str
) -> Generator[Any]:
    """The tasks' results in order. A task's error is raised here, and closing stops the threads.

    Tasks are made on the consumer's thread, which has the GIL anyway. A thread that needs it back
    from a busy training loop waits up to 5 ms each time.
    """
    if threads == 0:
        yield from (task() for task in tasks)
        return
    pool = ThreadPoolExecutor(threads, name)
    submitted: deque[Future[Any]] = deque()

    def oldest_result() -> Any:
        submitted[0].exception()  # It stays among the submitted until it is done.
        return submitted.popleft().result()

    try:
        for task in tasks:
            submitted.append(pool.submit(task))
            if len(submitted) >= under_way:
                yield oldest_result()
        while submitted:
            yield oldest_result()
    finally:
        begun = [future for future in submitted if not future.cancel()]
        pool.shutdown(wait=not wait(begun, _PATIENCE_S).not_done)  # A read may have stalled.


def map_on_threads(function: Callable[[Any], Any], items: Sequence[Any], threads: int) -> list[Any]:
    """For calls that wait. The first error ends them."""
    calls = (functools.partial(function, item) for item in items)
    threads = min(threads, len(items))
    return list(run_ahead(calls, threads if threads > 1 else 0, 2 * threads, "ntukit-read"))


def with_timeout(batches: Generator[Any], timeout_s: float) -> Generator[Any]:
    """Each is taken on a thread while the consumer waits, so the consumer can give up."""
    pool, end = ThreadPoolExecutor(1, "ntukit-wait"), object()
    taking = pool.submit(next, batches, end)
    try:
        while wait([taking], timeout_s).done:
            if taking.result() is end:
                return
            yield taking.result()
            taking = pool.submit(next, batches, end)
        raise RuntimeError(f"The loader timed out: no batch came in {timeout_s} seconds.")
    finally:
        taking.add_done_callback(lambda _: batches.close())
        pool.shutdown(wait=taking.done())
