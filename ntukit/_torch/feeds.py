"""Two ways to turn an order of clips into batches: on threads, or in worker processes."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple, Union

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from ntukit._core.arrays import Array
from ntukit._loading.prefetch import prefetch
from ntukit._loading.preload import Preloaded
from ntukit._loading.window import Window
from ntukit._store.held import HeldVideo
from ntukit._torch.batches import Batch, BatchMaker


class Request(NamedTuple):
    indices: Array
    epoch: int
    valid: Array


@dataclasses.dataclass
class Supply:
    """Where a loader's batches come from."""

    maker: BatchMaker
    preloaded: Preloaded | None

    def videos(self, indices: Array) -> Array:
        engine = self.maker.engine
        videos: Array = engine.videos[engine.plan.positions(indices)]
        return videos

    def held(self, indices: Array) -> dict[int, HeldVideo] | None:
        return self.preloaded.held(self.videos(indices)) if self.preloaded else None

    def requests(
        self, epoch: Request, batch_size: int, windowed: bool
    ) -> Generator[tuple[Request, dict[int, HeldVideo] | None]]:
        """Cut an epoch into batches, each with its videos if they are in memory."""
        window = None
        if windowed and self.preloaded is None:
            window = Window(self.maker.engine.catalog, self.videos(epoch.indices), batch_size)
        try:
            for first in range(0, len(epoch.indices), batch_size):
                rows = slice(first, first + batch_size)
                request = Request(epoch.indices[rows], epoch.epoch, epoch.valid[rows])
                yield (
                    request,
                    window.take(batch_size) if window else self.held(request.indices),
                )
        finally:
            if window:
                window.close()


class ThreadFeed:
    def __init__(self, supply: Supply, threads: int, pin: bool) -> None:
        self._supply, self._threads, self._pin = supply, threads, pin

    def batches(self, epoch: Request, batch_size: int, windowed: bool) -> Generator[Batch]:
        with contextlib.closing(self._supply.requests(epoch, batch_size, windowed)) as requests:
            task = self._supply.maker.task
            tasks = (task(*request, held, self._pin) for request, held in requests)
            yield from prefetch(tasks, self._threads)

    def close(self) -> None:
        """Threads end with their epoch, so there is nothing to stop."""


class _Requested(Dataset[Batch]):
    def __init__(self, supply: Supply) -> None:
        self._supply = supply

    def __getitem__(self, key: Any) -> Batch:
        request = Request(np.array(key[0]), key[1], np.array(key[2]))
        return self._supply.maker.task(*request, self._supply.held(request.indices))()


class _Relay:
    """A DataLoader's sampler whose keys can be replaced. They carry the epoch to the workers."""

    def __init__(self) -> None:
        self.keys: Iterator[Any] = iter(())

    def __iter__(self) -> Iterator[Any]:
        return self.keys


class WorkerFeed:
    """Worker processes that persist from one whole pass to the next.

    They read their clips from the files. A window here reads each video ahead of them, so that
    they find it in the system's file cache and the disk still sees one read per video.
    """

    def __init__(self, supply: Supply, workers: int, context: str | None, pin: bool) -> None:
        self._supply, self._workers, self._context, self._pin = supply, workers, context, pin
        self._idle: list[tuple[DataLoader[Batch], _Relay]] = []

    def _start(self) -> tuple[DataLoader[Batch], _Relay]:
        relay = _Relay()
        loader = DataLoader(
            _Requested(self._supply),
            batch_size=None,
            sampler=relay,
            num_workers=self._workers,
            persistent_workers=True,
            multiprocessing_context=self._context,
            pin_memory=self._pin,
            generator=torch.Generator(),  # Leaves the model's random numbers alone.
        )
        return loader, relay

    def batches(self, epoch: Request, batch_size: int, windowed: bool) -> Generator[Batch]:
        loader, relay = self._idle.pop() if self._idle else self._start()
        with contextlib.closing(self._supply.requests(epoch, batch_size, windowed)) as requests:
            relay.keys = ((r.indices.tolist(), r.epoch, r.valid.tolist()) for r, _ in requests)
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


Feed = Union[ThreadFeed, WorkerFeed]
