"""The passes of a loader over an engine's clips: in order, or shuffled and resumable."""

from __future__ import annotations

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.errors import OptionError
from ntukit._loading import order
from ntukit._loading.batches import Request
from ntukit._loading.order import Ranks
from ntukit._loading.position import Phase, Position
from ntukit._sampling.config import ClipConfig
from ntukit._sampling.engine import Engine

_STATE_KEYS = {"epoch", "lap", "steered", "done", "finished", "identity", "pacing"}


class InOrder:
    """The same pass each time: a contiguous range of clips for each rank."""

    windowed = True

    def __init__(self, engine: Engine, batch_size: int) -> None:
        self.engine, self.batch_size = engine, batch_size

    def count_clips(self, world_size: int) -> int:
        """The clips of a whole pass on each rank."""
        return -(-len(self.engine.plan) // world_size)

    def count_batches(self, world_size: int) -> int:
        return -(-self.count_clips(world_size) // self.batch_size)

    def begin_pass(self) -> None:
        pass

    def remaining(self, ranks: Ranks) -> Request:
        """What a rank has yet to get of the current pass."""
        indices, valid = order.evaluation_order(len(self.engine.plan), ranks)
        return Request(indices, 0, valid)


class Shuffling(NamedTuple):
    kind: str  # "full" or "windowed"
    window_videos: int
    drop_last: bool


class Shuffled(InOrder):
    """Passes in an order that follows the seed and the epoch, from a resumable position."""

    def __init__(
        self, engine: Engine, batch_size: int, shuffling: Shuffling, position: Position
    ) -> None:
        super().__init__(engine, batch_size)
        self.shuffling, self.position = shuffling, position
        self.windowed = shuffling.kind == "windowed"
        self._identity = _identity(engine)
        self._windowed_lengths: dict[int, int] = {}

    def _clip_videos(self) -> Array:
        return np.repeat(self.engine.plan.videos, self.engine.plan.counts)

    def count_clips(self, world_size: int) -> int:
        clips, (kind, _, drop_last) = len(self.engine.plan), self.shuffling
        if not self.windowed:
            length = order.full_length(clips, world_size, self.batch_size)
        elif world_size in self._windowed_lengths:
            length = self._windowed_lengths[world_size]
        else:
            length = order.windowed_length(self._clip_videos(), world_size)
            self._windowed_lengths[world_size] = length
        if drop_last:
            length -= length % self.batch_size
        if not length:
            raise OptionError(
                f"{clips:,} training clips give no batch on each of {world_size} ranks with "
                f"batch_size={self.batch_size}, shuffle={kind!r} and drop_last={drop_last}. "
                "Use more videos, or fewer ranks."
            )
        return length

    def begin_pass(self) -> None:
        self.position.begin_pass()

    def remaining(self, ranks: Ranks) -> Request:
        seed, epoch = self.engine.plan.seed, self.position.key
        if self.windowed:
            window = self.shuffling.window_videos
            indices = order.windowed_order(self._clip_videos(), seed, epoch, ranks, window)
        else:
            indices = order.full_order(len(self.engine.plan), seed, epoch, ranks, self.batch_size)
        first = self.position.batches_done * self.batch_size
        return Request(indices[first : self.count_clips(ranks.world_size)], epoch)

    def state(self, world_size: int, unused: int = 0) -> dict[str, Any]:
        """The position in builtins, less the `unused` batches last handed out.

        Checkpoints hold these keys, so they never change.
        """
        position, done = self.position, self.position.batches_done - unused
        return {
            "epoch": position.epoch,
            "lap": position.repeat,
            "steered": position.epoch_is_set,
            "done": done,
            "finished": done >= self.count_batches(world_size),
            "identity": dict(self._identity),
            "pacing": self._pacing(world_size),
        }

    def restore(self, state: Mapping[str, Any], world_size: int) -> None:
        if not _STATE_KEYS.issubset(state):
            raise OptionError(f"This is not the state of an ntukit loader: it has {list(state)}.")
        defaults = _plain(dataclasses.asdict(ClipConfig()))  # for the options added since
        _refuse_differences(
            {**defaults, **state["identity"]},
            self._identity,
            "is from another store or config. Use those that it was saved with, or load only "
            "the model's weights.",
        )
        if state["done"] and not state["finished"]:
            _refuse_differences(
                state["pacing"],
                self._pacing(world_size),
                "is from the middle of an epoch that was batched in another way. Use the settings "
                "that it was saved with, or a checkpoint from the end of an epoch.",
            )
        position = self.position
        position.epoch, position.repeat = state["epoch"], state["lap"]
        position.epoch_is_set = state["steered"]
        if state["finished"]:
            position.batches_done, position.phase = self.count_batches(world_size), Phase.ENDED
        else:
            position.batches_done, position.phase = state["done"], Phase.READY

    def _pacing(self, world_size: int) -> dict[str, Any]:
        """What decides which clips make which batch."""
        pacing = {"shuffle": self.shuffling.kind, "global batch size": self.batch_size * world_size}
        if self.windowed:
            pacing.update(ranks=world_size, window_videos=self.shuffling.window_videos)
        return pacing


def _identity(engine: Engine) -> dict[str, Any]:
    """What a loader's samples depend on. A store counts by its content, so it may move or grow."""
    spec = engine.plan.catalog.spec
    digest = hashlib.blake2b(" ".join(engine.plan.names).encode(), digest_size=6)
    digest.update(engine.plan.catalog.checksums[engine.plan.videos].astype("<i8").tobytes())
    store = (
        f"{len(engine.plan.names)} videos, {len(engine.plan)} clips, content {digest.hexdigest()}"
    )
    identity = {
        "store": store,
        "source": list(spec.geometry or ()),
        "intrinsics": spec.intrinsics and [*spec.intrinsics, spec.unit_mm],
        "seed": engine.plan.seed,
        **dataclasses.asdict(engine.plan.config),
    }
    return _plain(identity)


def _plain(values: dict[str, Any]) -> dict[str, Any]:
    """The same after a trip through any format."""
    return dict(json.loads(json.dumps(values)))


def _refuse_differences(saved: Mapping[str, Any], ours: Mapping[str, Any], cause: str) -> None:
    lines = [
        f"\n  {key}: {value!r} in the checkpoint, {ours.get(key)!r} here"
        for key, value in saved.items()
        if ours.get(key) != value
    ]
    if lines:
        raise OptionError(f"The loader's state {cause}" + "".join(lines))
