"""Pools that stop without running the tasks that are still waiting."""

from __future__ import annotations

import weakref
from concurrent.futures import Executor, Future, ThreadPoolExecutor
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
