"""How far a loader is into which epoch."""

from __future__ import annotations

import dataclasses
import enum

from ntukit._core.pickled import Unnamed
from ntukit._core.random import make_keys


class Phase(enum.Enum):
    READY = "the next pass starts at this position"
    RUNNING = "a pass has begun here"
    ENDED = "the pass here was complete when it was saved"

    def __reduce_ex__(self, _: object) -> tuple[type, tuple[str]]:
        return str, (self.value,)


@dataclasses.dataclass
class Position(Unnamed):
    """Follows `set_epoch`. Until that is called, each pass moves on by one epoch."""

    epoch: int = 0
    repeat: int = 0  # Earlier passes in this epoch, as when the shorter of two loaders is cycled.
    batches_done: int = 0
    epoch_is_set: bool = False
    phase: Phase = Phase.READY
    # After a stop on `max_steps`, a Trainer runs the rest of that epoch under a new number.
    epochs_ahead: int = 0  # How far its numbers are ahead of the loader's own.
    epoch_to_resume: int | None = None  # The loader's, in a position that a Trainer saved.
    steps_at_last_batch: int | None = None  # The Trainer's, when a batch was last handed out.

    def __post_init__(self) -> None:
        self.phase = Phase(self.phase)

    def set_epoch(self, epoch: int) -> None:
        """Naming the epoch of a position that was just loaded keeps its progress."""
        if epoch - self.epochs_ahead - 1 == self.epoch_to_resume:
            self.epochs_ahead += 1
        elif epoch < self.epochs_ahead:
            self.epochs_ahead = 0
        if epoch - self.epochs_ahead != self.epoch or self.phase is Phase.RUNNING:
            self.epoch, self.repeat, self.batches_done = epoch - self.epochs_ahead, 0, 0
        self.epoch_is_set, self.phase = True, Phase.READY

    def begin_pass(self) -> None:
        if self.phase is not Phase.READY:
            self.batches_done = 0
            if self.epoch_is_set:
                self.repeat += 1
            else:
                self.epoch += 1
        self.phase, self.epoch_to_resume, self.steps_at_last_batch = Phase.RUNNING, None, None

    @property
    def key(self) -> int:
        """The number that this pass's order and samples are keyed on."""
        return int(make_keys(self.epoch, self.repeat)) if self.repeat else self.epoch
