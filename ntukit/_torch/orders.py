"""What the order of a DataLoader's sampler allows: a windowed shuffle, or one read a video."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from torch.utils.data import BatchSampler, RandomSampler, SequentialSampler, SubsetRandomSampler
from torch.utils.data.distributed import DistributedSampler

from ntukit._core.arrays import Array
from ntukit._core.errors import OptionError
from ntukit._core.random import text_key
from ntukit._loading.batches import Request
from ntukit._loading.loader import cut
from ntukit._loading.order import Ranks, windowed_length, windowed_order
from ntukit._torch.clips import DatasetClips


def is_plain(batch_sampler: Any) -> bool:
    """Whether it only cuts its sampler's order into batches."""
    return type(batch_sampler) in (BatchSampler, WindowedBatches)


def is_sequential(batch_sampler: Any) -> bool:
    """Whether every pass has the same order, of a known length."""
    batches = getattr(batch_sampler, "_batch_sampler", batch_sampler)  # as `predict` wraps it
    if not is_plain(batches):
        return False
    if isinstance(batches.sampler, DistributedSampler):
        return not batches.sampler.shuffle
    return type(batches.sampler) is SequentialSampler


def is_shuffle(batch_sampler: Any) -> bool:
    """Whether it asks for each item once, in any random order."""
    sampler = batch_sampler.sampler if is_plain(batch_sampler) else None
    if type(sampler) is RandomSampler:
        return not sampler.replacement and len(sampler) == len(sampler.data_source)
    if type(sampler) is DistributedSampler:
        return bool(sampler.shuffle)
    return type(sampler) is SubsetRandomSampler


class WindowedBatches(BatchSampler):
    """A shuffling sampler's items in a windowed order.

    Lightning makes a copy from the first three arguments, which a new loader then completes.
    """

    def __init__(
        self,
        sampler: Any,
        batch_size: int,
        drop_last: bool,
        clips: DatasetClips | None = None,
        window_videos: int = 0,
    ) -> None:
        super().__init__(sampler, batch_size, drop_last)
        self._clips, self._window = clips, window_videos
        self._items, self._videos, self._length = np.empty(0), np.empty(0), 0
        if clips is None:
            return
        if isinstance(sampler, DistributedSampler):
            self._items = np.arange(len(sampler.dataset))  # type: ignore[arg-type]
        else:
            self._items = np.asarray(getattr(sampler, "indices", range(len(sampler))), np.int64)
        self._videos = clips.videos(self._items)
        self._length = windowed_length(self._videos, self._ranks.world_size)
        if len(self._items) and not self._length:
            raise OptionError(
                f"window_videos={window_videos}: each rank gets whole videos, and there are fewer "
                f"videos than the {self._ranks.world_size} ranks. Leave window_videos out."
            )
        if drop_last:
            self._length -= self._length % batch_size

    @property
    def _ranks(self) -> Ranks:
        if isinstance(self.sampler, DistributedSampler):
            return Ranks(self.sampler.rank, self.sampler.num_replicas)
        return Ranks()

    def order(self) -> Array:
        """This rank's items for a new pass."""
        if isinstance(self.sampler, DistributedSampler):
            seed, epoch = self.sampler.seed % 2**64, self.sampler.epoch
        else:  # Its own first draws follow whatever generator it was given.
            seed, epoch = text_key(str([int(i) for i in itertools.islice(self.sampler, 64)])), 0
        order = windowed_order(self._videos, seed, epoch, self._ranks, self._window)
        return self._items[order[: self._length]]

    def __len__(self) -> int:
        return super().__len__() if self._clips is None else -(-self._length // self.batch_size)

    def __iter__(self) -> Iterator[list[int]]:
        """For torch's own loader. The window reads ahead of it, into the system's file cache."""
        if self._clips is None:
            yield from super().__iter__()
            return
        order, base = self.order(), self._clips.base
        whole = Request(base._clips(self._clips.in_base(order)), 0)
        with contextlib.closing(cut(base._maker, whole, self.batch_size, True)) as reads:
            for first, _ in zip(range(0, len(order), self.batch_size), reads):
                yield order[first : first + self.batch_size].tolist()
