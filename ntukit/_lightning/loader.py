"""The loader that the DataModule hands out."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Generator, Mapping
from typing import Any

from ntukit._core import options
from ntukit._core.pickled import released_class
from ntukit._lightning.samplers import SideBatches, SideSampler
from ntukit._lightning.trainer import as_trained
from ntukit._loading.batches import Batch, Request
from ntukit._loading.loader import default_threads, load, run_pass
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

    __module__, __qualname__ = "ntukit", "NTUDataModule._Loader"

    # Lightning builds it anew for `predict`, with the same sampler, and for `overfit_batches`,
    # with another. With another, it is an ordinary `ntukit.DataLoader`.

    def __init__(self, dataset: Any, **arguments: Any) -> None:
        super().__init__(dataset, **arguments)
        sampler = self.batch_sampler.sampler  # type: ignore[union-attr]
        self._side: Any = sampler if isinstance(sampler, SideSampler) else None
        self._workers: WorkerProcesses | None = None
        self._passes: weakref.WeakSet[Generator[Batch]] = weakref.WeakSet()
        if self._side is not None and self.sampler is sampler:
            vars(self)["batch_sampler"] = SideBatches(sampler, self.batch_size, self.drop_last)  # type: ignore[arg-type]

    def __getstate__(self) -> dict[str, Any]:
        state = {**super().__getstate__(), "_passes": None, "_workers": None}
        if self._side is not None:  # Lightning may have kept the constructor's arguments too.
            state = {key: value for key, value in state.items() if not key.startswith("__")}
            state.update(dataset=None, sampler=None, batch_sampler=None)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({**state, "_passes": weakref.WeakSet()})
        if (side := self._side) is not None:
            batches = SideBatches(side, side.epochs.batch_size, False)
            vars(self).update(dataset=side.dataset, sampler=side, batch_sampler=batches)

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
        return int(self._side.epochs.count_batches(self._side.num_replicas))

    def __iter__(self) -> Any:
        if self._side is None:
            return super().__iter__()
        self._side.datamodule._loaders.add(self)
        batches = run_pass(self._side, self._feed_side)
        self._passes.add(batches)
        return batches

    def close(self) -> None:
        """Stop all threads and workers. The next pass starts new ones."""
        for batches in list(self._passes):
            batches.close()
        if self._workers:
            self._workers.close()

    def _feed_side(self, requests: Generator[Request]) -> Generator[Batch]:
        if not isinstance(self.batch_sampler, SideBatches):
            list(self.batch_sampler)  # type: ignore[arg-type]  # `predict` records the indices.
        maker, data = self._side.maker, self._side.datamodule
        trainer, wanted = data.trainer, data.hparams["pin_memory"]
        device = trainer and trainer.strategy.root_device
        on_gpu = device is not None and device.type == "cuda"
        pin = should_pin(wanted) and (wanted or trainer is None or on_gpu)
        if count := data.hparams["num_workers"]:
            context = data.hparams["multiprocessing_context"]
            self._workers = self._workers or WorkerProcesses(maker, count, context)
            return self._workers.load(requests, pin)
        memory = tensors(pin, device.index if on_gpu else None)
        return load(maker, requests, memory, count_threads(data))

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. Later passes get new clips, also without another call."""
        if self._side is not None:
            self._side.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The loader's epoch and how far it has come, as plain Python values."""
        if (side := self._side) is None:
            return super().state_dict()
        position = as_trained(side.epochs.position, side.datamodule.trainer)
        return dict(side.epochs.state(position, side.num_replicas))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Carry on from a `state_dict`. One from other data or other settings is refused."""
        if self._side is None:
            super().load_state_dict(state)
        else:
            if "identity" in state:
                self._side.datamodule._resume_with_seed(state["identity"]["seed"])
            self._side.epochs.restore(state, self._side.num_replicas)


__getattr__ = functools.partial(released_class, __name__)
