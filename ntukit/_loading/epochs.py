"""The passes of a loader over an engine's clips: in order or shuffled, and resumable."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import json
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.errors import OptionError
from ntukit._core.pickled import Unnamed, released_class
from ntukit._core.text import some_lines
from ntukit._loading import order
from ntukit._loading.batches import Request
from ntukit._loading.order import Ranks
from ntukit._loading.position import Phase, Position
from ntukit._sampling.config import ClipConfig
from ntukit._sampling.engine import Engine
from ntukit._sampling.plan import StorePlan
from ntukit._store.catalog import Catalog

_STATE_KEYS = {"epoch", "lap", "steered", "done", "finished", "lag", "owed", "identity", "pacing"}
_OTHER_DATA = (
    "another store or config. Use those that it was saved with, or load only the model's weights."
)
_OTHER_PACING = (
    "the middle of an epoch that was batched in another way. Use the settings that it was saved "
    "with, or a checkpoint from the end of an epoch."
)


class Shuffling(NamedTuple):
    kind: str = "none"  # or "full", or "windowed"
    window_videos: int = 0
    drop_last: bool = False


class Epochs(Unnamed):
    """An order follows the seed and the epoch. Unshuffled, each rank has one range of clips."""

    def __init__(
        self,
        engine: Engine,
        batch_size: int,
        shuffling: Shuffling | None = None,
        position: Position | None = None,
    ) -> None:
        self.engine, self.batch_size = engine, batch_size
        self.shuffling, self.position = shuffling or Shuffling(), position or Position()
        self.shuffled, self.windowed = self.shuffling.kind != "none", self.shuffling.kind != "full"
        self._windowed_lengths: dict[int, int] = {}

    def _clip_videos(self) -> Array:
        return np.repeat(self.engine.plan.videos, self.engine.plan.counts)

    def count_batches(self, world_size: int) -> int:
        return -(-self.count_clips(world_size) // self.batch_size)

    def count_clips(self, world_size: int) -> int:
        """The clips of a whole pass on each rank."""
        clips, (kind, _, drop_last) = len(self.engine.plan), self.shuffling
        if not self.shuffled:
            return -(-clips // world_size)
        if kind == "windowed" and world_size not in self._windowed_lengths:
            length = order.windowed_length(self._clip_videos(), world_size)
            self._windowed_lengths[world_size] = length
        full_length = order.full_length(clips, world_size, self.batch_size)
        length = self._windowed_lengths.get(world_size, full_length)
        if drop_last:
            length -= length % self.batch_size
        if not length:
            raise OptionError(
                f"{clips:,} training clips give no batch on each of {world_size} ranks with "
                f"batch_size={self.batch_size}, shuffle={kind!r} and drop_last={drop_last}. "
                "Use more videos, or fewer ranks."
            )
        return length

    def remaining(self, ranks: Ranks, skip: bool = True) -> Request:
        """What a rank has yet to get of the current pass."""
        clips, seed, epoch = len(self.engine.plan), self.engine.plan.seed, self.position.key
        if not self.shuffled:
            (indices, valid), epoch = order.evaluation_order(clips, ranks), 0
        elif self.windowed:
            videos, window = self._clip_videos(), self.shuffling.window_videos
            indices, valid = order.windowed_order(videos, seed, epoch, ranks, window), None
        else:
            indices, valid = order.full_order(clips, seed, epoch, ranks, self.batch_size), None
        first = skip * self.position.batches_done * self.batch_size
        return Request(indices, epoch, valid).rows(slice(first, self.count_clips(ranks.world_size)))

    def state(self, position: Position, world_size: int) -> dict[str, Any]:
        """In builtins. Checkpoints hold these keys, so they never change."""
        return {
            "epoch": position.epoch,
            "lap": position.repeat,
            "steered": position.epoch_is_set,
            "done": position.batches_done,
            "finished": position.batches_done >= self.count_batches(world_size),
            "lag": position.epochs_ahead,
            "owed": position.epoch_to_resume,
            "identity": identity_of(self.engine.plan),
            "pacing": self._pacing(world_size),
        }

    def restore(self, state: Mapping[str, Any], world_size: int) -> None:
        is_midway = state.get("done") and not state.get("finished")
        pacing = self._pacing(world_size) if is_midway else None
        check_state(state, _STATE_KEYS, identity_of(self.engine.plan), pacing)
        position = self.position
        position.epoch, position.repeat = state["epoch"], state["lap"]
        position.epoch_is_set = state["steered"]
        position.epochs_ahead, position.epoch_to_resume = state["lag"], state["owed"]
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


def identity_of(plan: StorePlan) -> dict[str, Any]:
    """What a loader's samples depend on. A store counts by its content, so it may move or grow."""
    spec, digest = plan.catalog.spec, hashlib.blake2b(" ".join(plan.names).encode(), digest_size=6)
    digest.update(plan.catalog.checksums[plan.videos].astype("<i8").tobytes())
    if plan.uses_skeletons:
        slots = map(plan.catalog.skeletons.places.get, plan.names)
        digest.update(ascii([s and s[0].entry.checksums[s[1]] for s in slots]).encode())
    return _plain(
        store=f"{len(plan.names)} videos, {len(plan)} clips, content {digest.hexdigest()}",
        source=list(spec.geometry or ()),
        intrinsics=spec.intrinsics and [*spec.intrinsics, spec.unit_mm],
        seed=plan.seed,
        labels=f"checksum {zlib.crc32(plan.labels.astype('<i8').tobytes()):08x}",
        classes=named_classes(plan.catalog),
        **dataclasses.asdict(plan.config),
    )


def named_classes(catalog: Catalog) -> list[str]:
    """By label. Only a table numbers its classes, so only there can the numbers change."""
    return list(catalog.manifest.rows.classes) if catalog.manifest.rows else []


def check_class_numbers(saved: Sequence[str], here: Sequence[str]) -> None:
    """A store may have gained classes, or renamed some."""
    numbers = {name: number for number, name in enumerate(here)}
    if moved := [
        f"{name!r}: {number} in the checkpoint, {numbers[name]} here"
        for number, name in enumerate(saved)
        if numbers.get(name, number) != number
    ]:
        raise OptionError(
            "The checkpoint is from a store that numbers its classes in another way. Use that "
            "store, and add new videos to it: it keeps its numbers." + some_lines(moved)
        )


def _plain(**values: Any) -> dict[str, Any]:
    """The same after a trip through any format."""
    return dict(json.loads(json.dumps(values)))


def check_state(state: Mapping[str, Any], keys: set[str], identity: Any, pacing: Any) -> None:
    """Refuse a state that does not fit. A `pacing` of None fits any."""
    if not keys.issubset(state):
        raise OptionError(f"This is not the state of such an ntukit loader: it has {list(state)}.")
    check_class_numbers(state["identity"].get("classes", []), identity["classes"])
    defaults = _plain(**dataclasses.asdict(ClipConfig()))  # for the options added since
    for saved, ours, cause in (
        ({**defaults, **state["identity"]}, identity, _OTHER_DATA),
        (state["pacing"], pacing or state["pacing"], _OTHER_PACING),
    ):
        if lines := [
            f"\n  {key}: {value!r} in the checkpoint, {ours.get(key)!r} here"
            for key, value in saved.items()
            if ours.get(key) != value and key != "classes"
        ]:
            raise OptionError(f"The loader's state is from {cause}" + "".join(lines))


__getattr__ = functools.partial(released_class, __name__)
