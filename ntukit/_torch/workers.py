"""Worker processes in place of the loader's threads, for a slow transform in Python."""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from ntukit._core.pickled import Restoring
from ntukit._loading.batches import Batch, BatchMaker, Request
from ntukit._torch.memory import Tensors


class _Requested(Restoring, Dataset[Batch]):
    def __init__(self, maker: BatchMaker) -> None:
        self._maker = maker

    def __getitem__(self, request: Request) -> Batch:
        return self._maker.task(request, Tensors())()


class _Relay:
    """A DataLoader's sampler whose keys can be replaced. They carry the epoch to the workers."""

    def __init__(self) -> None:
        self.keys: Iterator[Any] = iter(())

    def __iter__(self) -> Iterator[Any]:
        return self.keys


class WorkerProcesses:
    """Processes that persist from one whole pass to the next.

    They read their clips from the files. A window reads each video ahead of them, so that they
    find it in the system's file cache and the disk still sees one read per video.
    """

    def __init__(self, maker: BatchMaker, count: int, context: str | None) -> None:
        self._maker, self._count, self._context = maker, count, context
        self._idle: list[tuple[DataLoader[Batch], _Relay]] = []

    def _start(self, pin: bool) -> tuple[DataLoader[Batch], _Relay]:
        self._maker.engine.compile()
        if (plan := self._maker.plan).catalog.is_remote:  # Or each fork would ask for the parts.
            plan.catalog.load(plan.videos)
        relay = _Relay()
        loader = DataLoader(
            _Requested(self._maker),
            batch_size=None,
            sampler=relay,
            num_workers=self._count,
            persistent_workers=True,
            multiprocessing_context=self._context,
            pin_memory=pin,
            generator=torch.Generator(),  # Leaves the model's random numbers alone.
        )
        return loader, relay

    def load(self, requests: Generator[Request], pin: bool) -> Generator[Batch]:
        loader, relay = self._idle.pop() if self._idle else self._start(pin)
        with contextlib.closing(requests):
            relay.keys = requests
            try:
                yield from loader
            except BaseException:
                _stop_workers(loader)
                raise
        self._idle.append((loader, relay))

    def close(self) -> None:
        while self._idle:
            _stop_workers(self._idle.pop()[0])


def _stop_workers(loader: DataLoader[Batch]) -> None:
    # The public way is to let go of the DataLoader, but a traceback may hold it for long.
    if shut_down := getattr(getattr(loader, "_iterator", None), "_shutdown_workers", None):
        shut_down()
