"""Where tasks run: this process, local worker processes, or a Dask cluster."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
import types
from collections.abc import Iterator
from concurrent.futures import (
    BrokenExecutor,
    CancelledError,
    Executor,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
)
from typing import Any, NamedTuple

from ntukit._core import options
from ntukit._core.ctrl_c import ctrl_c_held
from ntukit._core.errors import NtukitError
from ntukit._core.extras import require
from ntukit._core.machine import usable_cores
from ntukit._core.windows import children_ignoring_ctrl_c

_RUN_AGAIN = "Nothing finished is lost: run the same command again"


class Workers(NamedTuple):
    executor: Executor
    size: int


def _start_worker() -> None:
    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent stops the run in good order.
    threading.Thread(target=exit_with_parent, daemon=True).start()


@contextlib.contextmanager
def _main_module_hidden() -> Iterator[None]:
    """A new process would run the user's script again, which no task needs."""
    main, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


class _ProcessPool(ProcessPoolExecutor):
    def submit(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """A worker that Ctrl-C meets while it starts or imports would end with a traceback."""
        with ctrl_c_held(), children_ignoring_ctrl_c(), _main_module_hidden():
            return super().submit(function, *args, **kwargs)


@contextlib.contextmanager
def _local(count: int) -> Iterator[Workers]:
    executor: Executor = ThreadPoolExecutor(1)
    if count > 1:
        count = min(count, 61) if os.name == "nt" else count  # The most that Windows can wait on.
        executor = _ProcessPool(count, multiprocessing.get_context("spawn"), _start_worker)
    try:
        yield Workers(executor, count)
    except BrokenExecutor as error:
        raise NtukitError(
            f"A worker process died, perhaps for lack of memory. {_RUN_AGAIN}, "
            "with fewer --workers if it happens again."
        ) from error
    finally:
        executor.shutdown()  # `run_tasks` has ended what was left.


@contextlib.contextmanager
def _dask(address: str, count: int | None) -> Iterator[Workers]:
    dask = require("distributed", "dask", "--scheduler")
    try:
        client = dask.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise NtukitError(f"--scheduler {address}: cannot connect ({error}).") from None
    with client:
        try:
            yield Workers(client.get_executor(pure=False), count or sum(client.nthreads().values()))
        except (dask.KilledWorker, CancelledError) as error:
            raise NtukitError(f"Dask gave up on a task ({error}). {_RUN_AGAIN}.") from error


def start_workers(
    count: int | None, scheduler: str | None = None
) -> contextlib.AbstractContextManager[Workers]:
    if count is not None:
        options.integer("--workers", count)
    return _dask(scheduler, count) if scheduler else _local(count or usable_cores())
