"""Running tasks on any executor, with progress and cancellation carried by a shared folder."""

from __future__ import annotations

import shutil
import uuid
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, wait
from pathlib import Path
from typing import TypeVar

from ntukit._core.ctrl_c import ctrl_c_held
from ntukit._core.text import progress_bar

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")
# NTU120 becomes about 150 parts of five files, and an interruption costs each worker minutes.
_MAX_PART_VIDEOS = 768
_MIN_PARTS = 12


def in_parts(videos: list[_Task], workers: int) -> list[list[_Task]]:
    size = min(-(-len(videos) // max(_MIN_PARTS, 2 * workers)), _MAX_PART_VIDEOS) or 1
    return [videos[first : first + size] for first in range(0, len(videos), size)]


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
    sizes: Sequence[int],
    description: str,
    scratch: Path,
) -> Generator[tuple[_Task, _Result]]:
    """Yield tasks with their results as they finish. `sizes` counts each task's videos."""
    if not tasks:
        return
    folder = scratch / f"progress-{uuid.uuid4().hex}"
    folder.mkdir()
    tickers = [Ticker(folder / str(number)) for number in range(len(tasks))]
    pending, finished = {}, 0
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
                    yield tasks[number], future.result()
                running = sum(min(tickers[n].count(), sizes[n]) for n in pending.values())
                bar.update(finished + running - bar.n)
    finally:
        for future in pending:
            future.cancel()
        shutil.rmtree(folder, ignore_errors=True)
