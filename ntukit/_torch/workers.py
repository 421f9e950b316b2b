"""Worker processes in place of the loader's threads, for a slow transform in Python."""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from ntukit._loading.passes import Pass, WithVideos, keys_for_torch
from ntukit._sampling.batches import Batch, BatchMaker
from ntukit._torch.dataset import Tensors


class _Requested(Dataset[Batch]):
    def __init__(self, maker: BatchMaker) -> None:
        self._maker = maker

    def __getitem__(self, keys: WithVideos) -> Batch:
        request, self._maker.plan.seed = keys
        return self._maker.make(request, Tensors())


class _Relay:
    """A DataLoader's sampler whose keys can be replaced. They carry the epoch to the workers."""

    def __init__(self) -> None:
        self.keys: Iterator[Any] = iter(())

    def __iter__(self) -> Iterator[Any]:
        return self.keys


class WorkerProcesses:
    """Processes that persist from one whole pass to the next."""

    def __init__(self, maker: BatchMaker, count: int, context: str | None) -> None:
        self._maker, self._count, self._context = maker, count, context
        self._idle: list[tuple[DataLoader[Batch], _Relay]] = []

    def _start(self, pin: bool) -> tuple[DataLoader[Batch], _Relay]:
        self._maker.compile()
        self._maker.plan.catalog.load(self._maker.plan.videos)  # Or each fork would load the parts.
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

    def make(self, whole: Pass, pin: bool) -> Generator[Batch]:
        loader, relay = self._idle.pop() if self._idle else self._start(pin)
        seed = self._maker.plan.seed  # A checkpoint may have changed it since they started.
        keys = ((request, seed) for request in whole.pieces(whole.batch_size))
        with contextlib.closing(keys_for_torch(self._maker, whole, keys)) as relay.keys:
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
