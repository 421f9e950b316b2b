"""The loaders that the DataModule hands out.

They are no DataLoaders, so Lightning leaves their sharding alone under DDP. `__iter__` makes a
generator and nothing else, because Lightning calls it as a probe, and before `set_epoch`.
"""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import json
import weakref
from collections.abc import Generator, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ntukit._core import options
from ntukit._core.arrays import Array
from ntukit._core.errors import OptionError
from ntukit._lightning.host import Host
from ntukit._loading import order
from ntukit._loading.position import Position, refuse_differences
from ntukit._sampling.engine import Engine
from ntukit._torch.batches import Batch
from ntukit._torch.feeds import Feed, Request, Supply

_SAVED = ("epoch", "lap", "lag", "steered")


class Loader:
    """Batches in the sampler's order: a contiguous range of clips for each rank."""

    def __init__(self, supply: Supply, feed: Feed, batch_size: int, host: Host) -> None:
        self._supply, self._feed, self._host = supply, feed, host
        self._clips = len(supply.maker.engine.plan)
        self._passes: weakref.WeakSet[Generator[Batch]] = weakref.WeakSet()
        self.batch_size = batch_size

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_passes": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _passes=weakref.WeakSet())

    def __len__(self) -> int:
        """The batches of a whole epoch on this rank, also when resuming."""
        return -(-self._length(self._host.ranks().world_size) // self.batch_size)

    def _length(self, world_size: int) -> int:
        return -(-self._clips // world_size)

    def __iter__(self) -> Iterator[Batch]:
        batches = self._run_pass()
        self._passes.add(batches)
        return batches

    def close(self) -> None:
        """Stop all threads and workers. The next pass starts new ones."""
        for batches in list(self._passes):
            batches.close()
        self._feed.close()

    def _run_pass(self) -> Generator[Batch]:
        indices, valid = order.evaluation_order(self._clips, self._host.ranks())
        yield from self._serve(Request(indices, 0, valid), windowed=True)

    def _serve(self, epoch: Request, windowed: bool) -> Generator[Batch]:
        remaining = -(-len(epoch.indices) // self.batch_size)
        if not remaining:
            return
        with contextlib.closing(self._feed.batches(epoch, self.batch_size, windowed)) as batches:
            for _ in range(remaining - 1):
                yield next(batches)
            # Lightning never asks past the last batch, so the pass is wound up before it.
            (last,) = batches
        yield last


class Shuffling(NamedTuple):
    kind: str  # "full" or "windowed"
    window_videos: int
    drop_last: bool


class ShuffledLoader(Loader):
    """Batches in an order that follows the seed and the epoch, from a resumable position."""

    def __init__(
        self,
        supply: Supply,
        feed: Feed,
        batch_size: int,
        host: Host,
        shuffling: Shuffling,
        position: Position,
    ) -> None:
        super().__init__(supply, feed, batch_size, host)
        self._shuffling, self._position = shuffling, position
        self._identity = _identity(supply.maker.engine)
        self._lengths: dict[int, int] = {}
        len(self)  # Refuses at once if there is no batch.

    @property
    def sampler(self) -> ShuffledLoader:
        """Where Lightning, and many a training loop, looks for `set_epoch`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. Further passes without a new call still draw anew."""
        self._position.set_epoch(options.counter("epoch", epoch))

    def state_dict(self) -> dict[str, Any]:
        position = self._position
        done, owed = position.done, position.owed
        if position.stage == "begun" and (progress := self._host.progress()):
            done -= progress.step_pending and done > 0
            owed = position.epoch + (progress.at_last_batch and not progress.step_pending)
        return {
            **{key: getattr(position, key) for key in _SAVED},
            "done": done,
            "finished": done >= len(self),
            "owed": owed,
            "identity": dict(self._identity),
            "pacing": self._pacing(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if not self.state_dict().keys() <= state.keys():
            raise OptionError(f"This is not the state of an ntukit loader: it has {list(state)}.")
        refuse_differences(
            state["identity"],
            self._identity,
            "is from another store or config. Use those that it was saved with, or load only "
            "the model's weights.",
        )
        if state["done"] and not state["finished"]:
            refuse_differences(
                state["pacing"],
                self._pacing(),
                "is from the middle of an epoch that was batched in another way. Use the settings "
                "that it was saved with, or a checkpoint from the end of an epoch.",
            )
        position = self._position
        vars(position).update({key: state[key] for key in (*_SAVED, "owed")})
        position.done = len(self) if state["finished"] else state["done"]
        position.stage = "ended" if state["finished"] else "set"

    def _pacing(self) -> dict[str, Any]:
        """What decides which clips make which batch."""
        (kind, window, _), ranks = self._shuffling, self._host.ranks().world_size
        pacing = {"shuffle": kind, "global batch size": self.batch_size * ranks}
        return {
            **pacing,
            **({"ranks": ranks, "window_videos": window} if kind == "windowed" else {}),
        }

    def _clip_videos(self) -> Array:
        engine = self._supply.maker.engine
        return np.repeat(engine.videos, engine.plan.counts)

    def _length(self, world_size: int) -> int:
        kind, _, drop_last = self._shuffling
        if world_size not in self._lengths:
            if kind == "windowed":
                length = order.windowed_length(self._clip_videos(), world_size)
            else:
                length = order.full_length(self._clips, world_size, self.batch_size)
            self._lengths[world_size] = length - (length % self.batch_size if drop_last else 0)
        if not self._lengths[world_size]:
            raise OptionError(
                f"{self._clips:,} training clips give no batch on each of {world_size} ranks with "
                f"batch_size={self.batch_size}, shuffle={kind!r} and drop_last={drop_last}. "
                "Use more videos, or fewer ranks."
            )
        return self._lengths[world_size]

    def _run_pass(self) -> Generator[Batch]:
        position, (kind, window, _), ranks = self._position, self._shuffling, self._host.ranks()
        seed, epoch = self._supply.maker.engine.seed, position.begin_pass()
        if kind == "windowed":
            indices = order.windowed_order(self._clip_videos(), seed, epoch, ranks, window)
        else:
            indices = order.full_order(self._clips, seed, epoch, ranks, self.batch_size)
        indices = indices[position.done * self.batch_size : self._length(ranks.world_size)]
        request = Request(indices, epoch, np.ones(len(indices), bool))
        with contextlib.closing(self._serve(request, kind == "windowed")) as batches:
            for batch in batches:
                position.done += 1  # Counted here, since the feed runs ahead.
                yield batch


def _identity(engine: Engine) -> dict[str, Any]:
    """What a loader's samples depend on. A store counts by its content, so it may move or grow."""
    manifest = engine.catalog.manifest
    digest = hashlib.blake2b(" ".join(engine.names).encode(), digest_size=6)
    digest.update(engine.catalog.checksums[engine.videos].astype("<i8").tobytes())
    store = f"{len(engine.names)} videos, {len(engine.plan)} clips, content {digest.hexdigest()}"
    identity = {
        "store": store,
        "source": list(manifest.spec.geometry or ()),
        "seed": engine.seed,
        **dataclasses.asdict(engine.config),
    }
    return dict(json.loads(json.dumps(identity)))  # The same after a trip through any format.
