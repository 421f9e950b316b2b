"""The loaders that the DataModule hands out.

They are no DataLoaders, so Lightning leaves their sharding alone under DDP. `__iter__` makes a
generator and nothing else, because Lightning calls it as a probe, and before `set_epoch`.
"""

import contextlib
import dataclasses
import hashlib
import json
import weakref
from collections.abc import Generator, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ntukit._errors import OptionError
from ntukit._jit import Array
from ntukit._loading import order
from ntukit._loading.order import Ranks
from ntukit._sampling.engine import Engine
from ntukit._training.batches import Batch
from ntukit._training.feeds import Feed, Request, Supply
from ntukit._training.position import Position


class Loader:
    """Batches in the sampler's order: a contiguous range of clips for each rank."""

    def __init__(self, supply: Supply, feed: Feed, batch_size: int, ranks: Ranks) -> None:
        self._supply, self._feed, self._ranks = supply, feed, ranks
        self._clips = len(supply.maker.engine.plan)
        self._length = -(-self._clips // ranks.world_size)
        self._passes: weakref.WeakSet[Generator[Batch]] = weakref.WeakSet()
        self.batch_size = batch_size

    def __len__(self) -> int:
        """The batches of a whole epoch on this rank, also when resuming."""
        return -(-self._length // self.batch_size)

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
        indices, valid = order.evaluation_order(self._clips, self._ranks)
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
        self, supply: Supply, feed: Feed, batch_size: int, ranks: Ranks, shuffling: Shuffling
    ) -> None:
        super().__init__(supply, feed, batch_size, ranks)
        self._shuffling, world_size = shuffling, ranks.world_size
        pacing: dict[str, Any] = {"shuffle": shuffling.kind}
        pacing["global batch size"] = batch_size * world_size
        if shuffling.kind == "windowed":
            pacing |= {"ranks": world_size, "window_videos": shuffling.window_videos}
            self._length = order.windowed_length(self._clip_videos(), world_size)
        else:
            self._length = order.full_length(self._clips, world_size, batch_size)
        self._length -= self._length % batch_size if shuffling.drop_last else 0
        if not self._length:
            raise OptionError(
                f"{self._clips:,} training clips give no batch on each of {world_size} ranks with "
                f"batch_size={batch_size}, shuffle={shuffling.kind!r} and "
                f"drop_last={shuffling.drop_last}. Use more videos, or fewer ranks."
            )
        self._position = Position(len(self), _identity(supply.maker.engine), pacing)

    @property
    def sampler(self) -> "ShuffledLoader":
        """Where Lightning, and many a training loop, looks for `set_epoch`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. Without this, each pass moves on by one epoch."""
        self._position.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        return self._position.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._position.load_state_dict(state)

    def _clip_videos(self) -> Array:
        engine = self._supply.maker.engine
        return np.repeat(engine.videos, engine.plan.counts)

    def _run_pass(self) -> Generator[Batch]:
        position, (kind, window, _) = self._position, self._shuffling
        position.begin_pass()
        seed, epoch = self._supply.maker.engine.seed, position.epoch
        if kind == "windowed":
            indices = order.windowed_order(self._clip_videos(), seed, epoch, self._ranks, window)
        else:
            indices = order.full_order(self._clips, seed, epoch, self._ranks, self.batch_size)
        indices = indices[position.done * self.batch_size : self._length]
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
        "source": list(manifest.geometry or ()),
        "seed": engine.seed,
        **dataclasses.asdict(engine.config),
    }
    return dict(json.loads(json.dumps(identity)))  # The same after a trip through any format.
