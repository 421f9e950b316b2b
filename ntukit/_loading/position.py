"""How far a training loader is into which epoch."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from ntukit._core.errors import OptionError
from ntukit._core.random import make_keys


@dataclasses.dataclass
class Position:
    """Follows `set_epoch`. Until that is called, each pass moves on by one epoch."""

    epoch: int = 0
    lap: int = 0  # Passes within one epoch, as when Lightning cycles the shorter of two loaders.
    done: int = 0  # batches of this pass
    lag: int = 0  # How far the Trainer's count of epochs is ahead: see `set_epoch`.
    steered: bool = False
    stage: str = "set"  # The next pass starts here, unless this one is "begun" or "ended".
    owed: int | None = None  # The epoch that comes next, in a position that a Trainer saved.

    def set_epoch(self, epoch: int) -> None:
        # Resumed after a stop on `max_steps`, a Trainer is one epoch ahead: it runs the rest of
        # the last one under a new number, even if no step of it is left.
        if self.owed is not None and epoch - self.lag == self.owed + 1:
            self.lag += 1
        elif epoch < self.lag:
            self.lag = 0
        if epoch - self.lag != self.epoch or self.stage == "begun":
            self.epoch, self.lap, self.done = epoch - self.lag, 0, 0
        self.steered, self.stage = True, "set"

    def begin_pass(self) -> int:
        """Return the number that this pass's order and samples are keyed on."""
        if self.stage != "set":
            self.lap += self.steered
            self.epoch += not self.steered
            self.done = 0
        self.stage, self.owed = "begun", None
        return int(make_keys(self.epoch, self.lap)) if self.lap else self.epoch


def refuse_differences(saved: Mapping[str, Any], ours: Mapping[str, Any], cause: str) -> None:
    # Only what was saved is compared, so state stays loadable when a release adds an option.
    lines = [
        f"\n  {key}: {value!r} in the checkpoint, {ours.get(key)!r} here"
        for key, value in saved.items()
        if ours.get(key) != value
    ]
    if lines:
        raise OptionError(f"The loader's state {cause}" + "".join(lines))
