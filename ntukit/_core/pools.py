"""Threads that neither Ctrl-C nor a stalled read can hang, and tasks run ahead of their consumer.

`concurrent.futures` takes locks in Python code. Ctrl-C can arrive just after that, and leave a lock
taken for good. Here the consumer shares only a queue and one-shot locks, both written in C.
"""

from __future__ import annotations

import _thread
import atexit
import functools
import queue
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

_PATIENCE_S, _PATIENCE_AT_EXIT_S = 2, 10
_END: Any = object()
_POOLS: weakref.WeakSet[ThreadPool] = weakref.WeakSet()


class Task:
    def __init__(self, function: Callable[[], Any]) -> None:
        self._function, self._result = function, None
        self._errors: list[BaseException] = []
        self.done = threading.Lock()  # It is free once the task has run.
        self.done.acquire()

    def run(self) -> None:
        if (function := vars(self).pop("_function", None)) is None:
            return
        try:
            self._result = function()
        except BaseException as error:
            self._errors.append(error)
        del function
        self.done.release()

    def result(self) -> Any:
        if self._errors:
            raise self._errors.pop()  # Kept here, it would be in a cycle with its traceback.
        return self._result


def _start(thread: threading.Thread) -> None:
    """From a bare thread, which Ctrl-C cannot reach.

    `start` takes a lock of the whole process. On Python 3.14, Ctrl-C can leave it taken, and then
    no new thread ever runs.
    """
    task = Task(thread.start)
    _thread.start_new_thread(task.run, ())
    task.done.acquire()
    task.result()


class ThreadPool:
    def __init__(self, size: int, name: str) -> None:
        self._size, self._name = size, name
        self._waiting: queue.SimpleQueue[Task | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._is_stopped = self._is_stalled = False
        _POOLS.add(self)

    def _work(self) -> None:
        while (task := self._waiting.get()) and not self._is_stopped:
            task.run()
            del task
        self._waiting.put(None)  # For the next thread.

    def submit(self, function: Callable[..., Any], *args: Any) -> Task:
        task = Task(functools.partial(function, *args))
        if not self._is_stopped and len(self._threads) < self._size:
            try:
                thread = threading.Thread(target=self._work, name=self._name, daemon=True)
                _start(thread)
                self._threads.append(thread)
            except RuntimeError as error:
                if "shutdown" not in str(error):  # Python 3.12 starts none while it exits.
                    raise
        if self._is_stopped or not self._threads:
            task.run()
        else:
            self._waiting.put(task)
        return task

    def result(self, task: Task, timeout_s: float | None = None) -> Any:
        """Wait for a task, once. Its error is raised here."""
        if self._is_stopped:
            task.run()  # Unless a thread has begun it.
        if not task.done.acquire(timeout=timeout_s or -1):
            self._is_stalled = True
            raise RuntimeError(f"The loader timed out: no batch came in {timeout_s} seconds.")
        return task.result()

    def stop(self) -> None:
        """Drop the tasks that have not begun. Wait for the others, but not for one that stalls."""
        self._stop_by(time.monotonic() + (0 if self._is_stalled else _PATIENCE_S))

    def _stop_by(self, deadline: float) -> None:
        self._is_stopped = True
        self._waiting.put(None)
        for thread in self._threads:
            if thread is not threading.current_thread():  # A finaliser may run on any thread.
                thread.join(max(deadline - time.monotonic(), 0))


@atexit.register
def _stop_all() -> None:
    """A thread that is still in compiled code could crash the exit."""
    deadline = time.monotonic() + _PATIENCE_AT_EXIT_S
    for pool in list(_POOLS):
        pool._stop_by(deadline)


def prefetch(
    tasks: Iterator[Callable[[], Any] | None],
    threads: int,
    ahead: int = 2,
    timeout_s: float | None = None,
) -> Generator[Any]:
    """The tasks' results in order. A task's error is raised here, and closing stops the threads.

    Tasks are made on the consumer's thread, which has the GIL anyway. A thread that needs it
    back from a busy training loop waits up to 5 ms each time. None in place of a task means that
    the next one must wait for a result to be taken.
    """
    if threads == 0:
        yield from (task() for task in tasks if task)
        return
    pool, running = ThreadPool(threads, "ntukit-sample"), deque()  # type: ignore[var-annotated]
    try:
        while True:
            while len(running) < ahead * threads + 2 and (task := next(tasks, None)):
                running.append(pool.submit(task))
            if not running:
                return
            yield pool.result(running.popleft(), timeout_s)
    finally:
        pool.stop()


def with_timeout(items: Generator[Any], timeout_s: float) -> Generator[Any]:
    """Each item is made on a thread while the consumer waits, so the consumer can give up."""
    pool = ThreadPool(1, "ntukit-plan")
    try:
        while (item := pool.result(pool.submit(next, items, _END), timeout_s)) is not _END:
            yield item
    finally:
        pool.stop()
        if not items.gi_running:  # type: ignore[attr-defined]
            items.close()


def run_all(function: Callable[[Any], object], items: Sequence[Any], threads: int) -> None:
    """For tasks that wait. The first error ends them."""
    tasks, threads = (functools.partial(function, item) for item in items), min(threads, len(items))
    deque(prefetch(tasks, threads if threads > 1 else 0), maxlen=0)
