"""How far a loader is into which epoch, and that position as checkpoint state."""

from collections.abc import Mapping
from typing import Any

from ntukit import _options as options
from ntukit._errors import OptionError


class Position:
    """Follows `set_epoch`, and otherwise moves on by one epoch with each pass.

    Args:
        identity: What must match for state to be taken at all.
        pacing: What must match too if the state is from the middle of an epoch.
    """

    def __init__(self, batches: int, identity: dict[str, Any], pacing: dict[str, Any]) -> None:
        self._batches, self._identity, self._pacing = batches, identity, pacing
        self.epoch = self.done = 0
        self._stage = "set"  # "set": start here. "loaded": the same, or move on. "begun": move on.

    def set_epoch(self, epoch: int) -> None:
        epoch = options.counter("epoch", epoch)
        if epoch != self.epoch or self._stage == "begun":
            self.epoch, self.done = epoch, 0
        self._stage = "set"

    def begin_pass(self) -> None:
        if self._stage == "begun" or (self._stage == "loaded" and self.done >= self._batches):
            self.epoch, self.done = self.epoch + 1, 0
        self._stage = "begun"

    def state_dict(self) -> dict[str, Any]:
        return {
            "epoch": self.epoch,
            "done": self.done,
            "finished": self.done >= self._batches,
            "identity": dict(self._identity),
            "pacing": dict(self._pacing),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if not self.state_dict().keys() <= state.keys():
            raise OptionError(f"This is not the state of an ntukit loader: it has {list(state)}.")
        _refuse_differences(
            state["identity"],
            self._identity,
            "is from another store or config. Use those that it was saved with, or load only "
            "the model's weights.",
        )
        if state["done"] and not state["finished"]:
            _refuse_differences(
                state["pacing"],
                self._pacing,
                "is from the middle of an epoch that was batched in another way. Use the settings "
                "that it was saved with, or a checkpoint from the end of an epoch.",
            )
        self.epoch, self._stage = state["epoch"], "loaded"
        self.done = self._batches if state["finished"] else state["done"]


def _refuse_differences(saved: Mapping[str, Any], ours: Mapping[str, Any], cause: str) -> None:
    # Only what was saved is compared, so state stays loadable when a release adds an option.
    lines = [
        f"\n  {key}: {value!r} in the checkpoint, {ours.get(key)!r} here"
        for key, value in saved.items()
        if ours.get(key) != value
    ]
    if lines:
        raise OptionError(f"The loader's state {cause}" + "".join(lines))
