"""Running tasks in this process, in worker processes or on Dask, with progress and cancellation."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import shutil
import signal
import sys
import threading
import types
import uuid
from collections.abc import Callable, Generator, Iterator, Sequence, Sized
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    CancelledError,
    Executor,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
    wait,
)
from pathlib import Path
from typing import Any, TypeVar

from ntukit._core import options
from ntukit._core.ctrl_c import ctrl_c_held
from ntukit._core.errors import NtukitError
from ntukit._core.extras import require
from ntukit._core.machine import usable_cores
from ntukit._core.text import progress_bar
from ntukit._core.windows import children_ignoring_ctrl_c

_RUN_AGAIN = "Nothing finished is lost: run the same command again"
_Task = TypeVar("_Task", bound=Sized)  # Its length is the count of its videos.
_Result = TypeVar("_Result")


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
def _local(count: int) -> Iterator[Executor]:
    executor: Executor = ThreadPoolExecutor(1)
    if count > 1:
        count = min(count, 61) if os.name == "nt" else count  # The most that Windows can wait on.
        executor = _ProcessPool(count, multiprocessing.get_context("spawn"), _start_worker)
    try:
        yield executor
    except BrokenExecutor as error:
        raise NtukitError(
            f"A worker process died, perhaps for lack of memory. {_RUN_AGAIN}, "
            "with fewer --workers if it happens again."
        ) from error
    finally:
        executor.shutdown()  # `run_tasks` has ended what was left.


@contextlib.contextmanager
def _dask(address: str) -> Iterator[Executor]:
    dask = require("distributed", "dask", "--scheduler")
    try:
        client = dask.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise NtukitError(f"--scheduler {address}: cannot connect ({error}).") from None
    with client:
        try:
            yield client.get_executor(pure=False)
        except (dask.KilledWorker, CancelledError) as error:
            raise NtukitError(f"Dask gave up on a task ({error}). {_RUN_AGAIN}.") from error


def start_workers(
    count: int | None, scheduler: str | None = None
) -> contextlib.AbstractContextManager[Executor]:
    if count is not None:
        options.integer("--workers", count)
    return _dask(scheduler) if scheduler else _local(count or usable_cores())


class Ticker:
    """A task adds a byte to its file for each video. That fails once the run has ended."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def tick(self) -> None:
        with self._path.open("ab") as file:
            file.write(b".")

    def count(self) -> int:
        try:
            return self._path.stat().st_size
        except FileNotFoundError:
            return 0


def run_tasks(
    executor: Executor,
    function: Callable[[_Task, Ticker], _Result],
    tasks: Sequence[_Task],
    description: str,
    scratch: Path,
) -> Generator[tuple[int, _Result]]:
    """Yield each task's place and its result, as they finish."""
    if not tasks:
        return
    folder = scratch / f"progress-{uuid.uuid4().hex}"
    folder.mkdir()
    tickers = [Ticker(folder / str(number)) for number in range(len(tasks))]
    pending, finished, sizes = {}, 0, list(map(len, tasks))
    try:
        for number, task in enumerate(tasks):
            with ctrl_c_held():  # It could leave a future's lock taken.
                pending[executor.submit(function, task, tickers[number])] = number
        with progress_bar(description, sum(sizes)) as bar:
            while pending:
                with ctrl_c_held():
                    done = wait(pending, 0.2, FIRST_COMPLETED).done
                # Hand over what succeeded before raising what failed.
                for future in sorted(done, key=lambda future: future.exception() is not None):
                    number = pending.pop(future)
                    finished += sizes[number]
                    yield number, future.result()
                running = sum(min(tickers[n].count(), sizes[n]) for n in pending.values())
                bar.update(finished + running - bar.n)
    finally:
        for future in pending:
            future.cancel()
        shutil.rmtree(folder, ignore_errors=True)
