"""What loaders ask of their Trainer. They ask each time, since it may start after they do."""

from __future__ import annotations

from typing import Any

from ntukit._loading.order import Ranks
from ntukit._torch.ranks import group_ranks


def ranks_under(trainer: Any) -> Ranks:
    if trainer is None:
        return group_ranks()
    sharding = trainer.distributed_sampler_kwargs
    return Ranks(sharding["rank"], sharding["num_replicas"]) if sharding else Ranks()


def steps_taken(trainer: Any) -> int:
    """The batches that it has trained on, in all epochs."""
    return int(trainer.fit_loop.epoch_loop.batch_progress.total.processed)


def training_loaders(trainer: Any) -> list[Any]:
    """The loaders that it is training on, or has trained on."""
    found = [getattr(trainer, "train_dataloader", None)]
    for item in found:
        if isinstance(item, (dict, list, tuple)):
            found.extend(item.values() if isinstance(item, dict) else item)
    return found
