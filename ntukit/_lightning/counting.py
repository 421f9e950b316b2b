"""All that mends Lightning's counting, so that a resumed run gets the batches that it missed.

A Trainer may hold a batch that it has not trained on. And after a stop on `max_steps` it runs the
rest of that epoch under a new number, even if no step of it is left. After an interrupt at an
epoch's start, it takes the last epoch's batches for that one's, and would skip it whole.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from ntukit._lightning.trainer import steps_taken
from ntukit._loading.epochs import Shuffled
from ntukit._loading.position import Phase, Position


def begin_interrupted_epoch(trainer: Any) -> None:
    """Clear the count of batches, if the Trainer resumes in an epoch that had not started."""
    if trainer is not None and trainer.fit_loop.restarting:
        epochs = trainer.fit_loop.epoch_progress.total
        if epochs.ready == epochs.started + 1:
            trainer.fit_loop.epoch_loop.batch_progress.reset_on_run()


@dataclasses.dataclass
class TrainerPosition(Position):
    """A position that takes a Trainer's epoch numbers."""

    epochs_ahead: int = 0  # How far those numbers are ahead of the loader's own.
    epoch_to_resume: int | None = None  # The loader's, in a position that a Trainer saved.
    steps_at_last_batch: int | None = None  # The Trainer's, when a batch was last handed out.

    def set_epoch(self, epoch: int) -> None:
        if epoch - self.epochs_ahead - 1 == self.epoch_to_resume:
            self.epochs_ahead += 1
        elif epoch < self.epochs_ahead:
            self.epochs_ahead = 0
        super().set_epoch(epoch - self.epochs_ahead)

    def begin_pass(self) -> None:
        self.epoch_to_resume = self.steps_at_last_batch = None
        super().begin_pass()

    def count_batch(self, trainer: Any) -> None:
        self.batches_done += 1
        self.steps_at_last_batch = None if trainer is None else steps_taken(trainer)

    def save(self, epochs: Shuffled, world_size: int, trainer: Any) -> dict[str, Any]:
        untrained, resume_in = False, self.epoch_to_resume
        if trainer is not None and self.phase is Phase.RUNNING:
            untrained = self.steps_at_last_batch == steps_taken(trainer)
            epoch_is_over = trainer.is_last_batch and not untrained
            resume_in = self.epoch + 1 if epoch_is_over else self.epoch
        state = epochs.state(world_size, unused=1 if untrained else 0)
        return {**state, "lag": self.epochs_ahead, "owed": resume_in}

    def load(self, epochs: Shuffled, world_size: int, state: Mapping[str, Any]) -> None:
        epochs.restore(state, world_size)
        self.epochs_ahead, self.epoch_to_resume = state["lag"], state["owed"]
