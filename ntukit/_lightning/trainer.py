"""What loaders ask of their Trainer. They ask each time, since it may start after they do."""

from __future__ import annotations

import dataclasses
from typing import Any

from ntukit._loading.order import Ranks
from ntukit._loading.position import Phase, Position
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


def begin_interrupted_epoch(trainer: Any) -> None:
    """After an interrupt at an epoch's start, it would count the last epoch's batches as done."""
    if trainer is not None and trainer.fit_loop.restarting:
        epochs = trainer.fit_loop.epoch_progress.total
        if epochs.ready == epochs.started + 1:
            trainer.fit_loop.epoch_loop.batch_progress.reset_on_run()


def as_trained(position: Position, trainer: Any) -> Position:
    """The position to save. It may hold a batch that it has not trained on."""
    if trainer is None or position.phase is not Phase.RUNNING:
        return position
    untrained = position.steps_at_last_batch == steps_taken(trainer)
    return dataclasses.replace(
        position,
        batches_done=position.batches_done - untrained,
        epoch_to_resume=position.epoch + (trainer.is_last_batch and not untrained),
    )
