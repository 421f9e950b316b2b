"""The loaders that the DataModule hands out.

`__iter__` makes a generator and nothing else, because Lightning calls it before `set_epoch`.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Generator, Mapping
from typing import Any

from ntukit._core import options
from ntukit._lightning.samplers import SideBatches, SideSampler
from ntukit._loading.batches import Batch, Request
from ntukit._loading.loader import closed_before_last, default_threads, load, split_into_batches
from ntukit._torch.loader import DataLoader
from ntukit._torch.memory import should_pin, tensors
from ntukit._torch.workers import WorkerProcesses


def count_threads(datamodule: Any) -> int:
    trainer, threads = datamodule.trainer, datamodule.hparams["num_threads"]
    return default_threads(trainer and trainer.num_devices) if threads is None else int(threads)


class SideLoader(DataLoader):
    """A loader that `NTUDataModule` gives: a torch DataLoader over one side.

    It divides the clips among the ranks by itself. `len(loader)` is the number of batches in a
    whole epoch on this rank. You may assign a new `loader.batch_size`.
    """

    # Lightning builds it anew for `predict`, with the same sampler, and for `overfit_batches`,
    # with another. With another, it is an ordinary `ntukit.DataLoader`.

    def __init__(self, dataset: Any, **arguments: Any) -> None:
        super().__init__(dataset, **arguments)
        sampler = self.batch_sampler.sampler  # type: ignore[union-attr]
        self._side = sampler if isinstance(sampler, SideSampler) else None
        self._workers: WorkerProcesses | None = None
        self._passes: weakref.WeakSet[Generator[Batch]] = weakref.WeakSet()
        if self._side is None:
            return
        if self.sampler is sampler:
            vars(self)["batch_sampler"] = SideBatches(sampler, self.batch_size, self.drop_last)  # type: ignore[arg-type]
        settings = self._side.datamodule.hparams
        if count := settings["num_workers"]:
            context = settings["multiprocessing_context"]
            self._workers = WorkerProcesses(self._side.maker, count, context)
        self._side.datamodule._loaders.add(self)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_passes": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _passes=weakref.WeakSet())

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "batch_size" and (side := getattr(self, "_side", None)) is not None:
            size = side.epochs.batch_size = options.integer("batch_size", value)
            vars(self).update(batch_size=size, batch_sampler=SideBatches(side, size, False))
        elif name == "dataset" and getattr(self, "_side", None) is not None:
            vars(self)[name] = value  # Release 1.0 had none, so scripts gave it one to ask.
        else:
            super().__setattr__(name, value)

    def __len__(self) -> int:
        """The batches of a whole epoch on this rank, also when resuming."""
        if self._side is None:
            return super().__len__()
        return self._side.epochs.count_batches(self._side.num_replicas)

    def __iter__(self) -> Any:
        if self._side is None:
            return super().__iter__()
        batches = self._run_pass(self._side)
        self._passes.add(batches)
        return batches

    def close(self) -> None:
        """Stop all threads and workers. The next pass starts new ones."""
        for batches in list(self._passes):
            batches.close()
        if self._workers:
            self._workers.close()

    def _run_pass(self, side: SideSampler) -> Generator[Batch]:
        epochs = side.epochs
        epochs.begin_pass()
        if not isinstance(self.batch_sampler, SideBatches):
            list(self.batch_sampler)  # type: ignore[arg-type]  # `predict` records the indices.
        whole = epochs.remaining(side.ranks)
        requests = split_into_batches(
            side.maker, whole, epochs.batch_size, epochs.windowed, not self._workers
        )
        count = -(-len(whole.indices) // epochs.batch_size)
        yield from closed_before_last(self._load(side, requests), count)

    def _load(self, side: SideSampler, requests: Generator[Request]) -> Generator[Batch]:
        trainer, wanted = side.datamodule.trainer, side.datamodule.hparams["pin_memory"]
        device = trainer and trainer.strategy.root_device
        on_gpu = device is not None and device.type == "cuda"
        pin = should_pin(wanted) and (wanted or trainer is None or on_gpu)
        if self._workers:
            return self._workers.load(requests, pin)
        memory = tensors(pin, device.index if on_gpu else None)
        return load(side.maker, requests, memory, count_threads(side.datamodule))


class TrainingLoader(SideLoader):
    """A `SideLoader` that shuffles by the seed and the epoch, and can be resumed."""

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. Later passes get new clips, also without another call."""
        if self._side is not None:
            self._side.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The loader's epoch and how far it has come, as plain Python values."""
        if (side := self._side) is None:
            return {}
        epochs: Any = side.epochs
        return dict(epochs.position.save(epochs, side.num_replicas, side.datamodule.trainer))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Carry on from a `state_dict`. One from other data or other settings is refused."""
        if (side := self._side) is not None:
            epochs: Any = side.epochs
            epochs.position.load(epochs, side.num_replicas, state)

    def _run_pass(self, side: SideSampler) -> Generator[Batch]:
        epochs: Any = side.epochs
        with contextlib.closing(super()._run_pass(side)) as batches:
            for batch in batches:
                epochs.position.count_batch(side.datamodule.trainer)  # The threads run ahead.
                yield batch
