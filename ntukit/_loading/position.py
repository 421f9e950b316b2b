"""How far a training loader is into which epoch."""

from __future__ import annotations

import dataclasses
import enum

from ntukit._core.random import make_keys


class Phase(enum.Enum):
    READY = "the next pass starts at this position"
    RUNNING = "a pass has begun here"
    ENDED = "the pass here was complete when it was saved"


@dataclasses.dataclass
class Position:
    """Follows `set_epoch`. Until that is called, each pass moves on by one epoch."""

    epoch: int = 0
    repeat: int = 0  # Earlier passes in this epoch, as when the shorter of two loaders is cycled.
    batches_done: int = 0
    epoch_is_set: bool = False
    phase: Phase = Phase.READY

    def set_epoch(self, epoch: int) -> None:
        """Naming the epoch of a position that was just loaded keeps its progress."""
        if epoch != self.epoch or self.phase is Phase.RUNNING:
            self.epoch, self.repeat, self.batches_done = epoch, 0, 0
        self.epoch_is_set, self.phase = True, Phase.READY

    def begin_pass(self) -> None:
        if self.phase is not Phase.READY:
            self.batches_done = 0
            if self.epoch_is_set:
                self.repeat += 1
            else:
                self.epoch += 1
        self.phase = Phase.RUNNING

    @property
    def key(self) -> int:
        """The number that this pass's order and samples are keyed on."""
        return int(make_keys(self.epoch, self.repeat)) if self.repeat else self.epoch
