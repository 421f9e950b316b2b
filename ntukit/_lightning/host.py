"""What loaders need to know of the Trainer, or of the process group, that runs them."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from ntukit._loading.order import Ranks


class Progress(NamedTuple):
    """Where a Trainer is in its epoch."""

    at_last_batch: bool
    step_pending: bool  # It has taken a batch, and not trained on it.


class Host:
    """Asked anew each time, since a loader may be made before its Trainer starts the ranks."""

    def __init__(self, datamodule: Any) -> None:
        self._datamodule = datamodule

    def ranks(self) -> Ranks:
        trainer = self._datamodule.trainer
        if trainer is not None and (sharding := trainer.distributed_sampler_kwargs):
            return Ranks(sharding["rank"], sharding["num_replicas"])
        grouped = torch.distributed.is_available() and torch.distributed.is_initialized()
        if grouped and trainer is None:
            return Ranks(torch.distributed.get_rank(), torch.distributed.get_world_size())
        return Ranks()

    def progress(self) -> Progress | None:
        trainer = self._datamodule.trainer
        if trainer is None:
            return None
        batches = trainer.fit_loop.epoch_loop.batch_progress.current
        return Progress(trainer.is_last_batch, batches.ready > batches.processed)

    def training_loaders(self) -> list[Any]:
        """The loaders that a Trainer is training on, or has trained on."""
        found = [getattr(self._datamodule.trainer, "train_dataloader", None)]
        for item in found:
            if isinstance(item, (dict, list, tuple)):
                found.extend(item.values() if isinstance(item, dict) else item)
        return found
