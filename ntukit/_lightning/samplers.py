"""One side of a DataModule as the dataset and the samplers that frameworks look for in a loader.

Each framework shards a DataLoader in its own way. A Trainer and Fabric leave it alone if its
sampler is a `DistributedSampler`. Accelerate always deals out its batch sampler's batches, to a
plain DataLoader of its own making.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import BatchSampler
from torch.utils.data.distributed import DistributedSampler

from ntukit._core import options
from ntukit._core.arrays import Array
from ntukit._core.pickled import Restoring
from ntukit._lightning.trainer import begin_interrupted_epoch, ranks_under, steps_taken
from ntukit._loading.batches import BatchMaker, Request
from ntukit._loading.epochs import Epochs
from ntukit._loading.loader import read_ahead_of_torch, split_into_batches
from ntukit._loading.order import Ranks
from ntukit._torch.dataset import DictDataset
from ntukit._torch.ranks import accelerate_processes, check_same_seed


class IndexWithEpoch(NamedTuple):
    """An index that carries its epoch, which a worker process has no other way to learn."""

    clip: int
    epoch: int
    valid: bool


class SideDataset(DictDataset):
    """The clips of one side, by index or by `IndexWithEpoch`."""

    def __init__(self, maker: BatchMaker, shuffled: bool) -> None:
        self._maker, self._shuffled = maker, shuffled
        self._warned_of_size = True  # The DataModule does that.

    def _request(self, indices: Any, nonces: Callable[[int], Array]) -> Request:
        if len(indices) and isinstance(indices[0], IndexWithEpoch):
            clips, epochs, valid = zip(*indices)
            return Request(self._clips(clips), np.array(epochs, np.uint64), np.array(valid))
        if self._shuffled:
            return super()._request(indices, nonces)
        return Request(self._clips(indices), 0)


class SideSampler(Restoring, DistributedSampler):  # type: ignore[type-arg]
    """This rank's clips, as the loader's `Order`. It holds all that a rebuilt loader must keep."""

    def __init__(self, datamodule: Any, name: str, maker: BatchMaker, epochs: Epochs) -> None:
        # The parent's constructor would fix the ranks, which may not have formed yet.
        self.datamodule, self.name, self.maker, self.epochs = datamodule, name, maker, epochs
        self.shuffle, self.seed = epochs.shuffled, maker.plan.seed
        self.dataset = SideDataset(maker, self.shuffle)

    @property
    def ranks(self) -> Ranks:
        return ranks_under(self.datamodule.trainer)

    @property
    def rank(self) -> int:  # type: ignore[override]
        return self.ranks.rank

    @property
    def num_replicas(self) -> int:  # type: ignore[override]
        return self.ranks.world_size

    def __len__(self) -> int:
        return self.epochs.count_clips(self.num_replicas)

    def __iter__(self) -> Iterator[int]:
        yield from self.epochs.remaining(self.ranks, skip=self.shuffle).indices.tolist()

    def set_epoch(self, epoch: int) -> None:
        if self.shuffle:
            begin_interrupted_epoch(self.datamodule.trainer)
        self.epochs.position.set_epoch(options.counter("epoch", epoch))

    def begin_pass(self) -> tuple[Generator[Request], int]:
        if self.shuffle and self.num_replicas > 1:
            check_same_seed(self.maker.plan.seed)
        self.epochs.position.begin_pass()
        whole, size = self.epochs.remaining(self.ranks), self.epochs.batch_size
        here = not self.datamodule.hparams["num_workers"]
        requests = split_into_batches(self.maker, whole, size, self.epochs.windowed, here)
        return requests, -(-len(whole.indices) // size)

    def count_batch(self) -> None:
        position, trainer = self.epochs.position, self.datamodule.trainer
        position.batches_done += 1
        position.steps_at_last_batch = None if trainer is None else steps_taken(trainer)


class SideBatches(BatchSampler):
    """This rank's batches or, under Accelerate, those of all ranks.

    There every rank's last batch must be full, or Accelerate would fill it with repeated clips.
    So training drops the clips that are left over, and evaluation adds rows that are not valid.
    """

    sampler: Any

    def _processes(self) -> int:
        return accelerate_processes() if isinstance(self.sampler, SideSampler) else 0

    def _length(self, processes: int) -> int:
        clips, step = self.sampler.epochs.count_clips(1), processes * self.batch_size
        if processes == 1:
            return int(clips)
        if self.sampler.shuffle and clips >= step:
            return int(clips - clips % step)
        return int(clips + -clips % step)

    def __len__(self) -> int:
        if processes := self._processes():
            return -(-self._length(processes) // self.batch_size)
        return super().__len__()

    def __iter__(self) -> Iterator[list[Any]]:
        if not (processes := self._processes()):
            yield from super().__iter__()
            return
        epochs, maker = self.sampler.epochs, self.sampler.maker
        if epochs.shuffled and processes > 1:
            check_same_seed(maker.plan.seed)
        epochs.position.begin_pass()
        whole = epochs.remaining(Ranks())
        skipped = epochs.count_clips(1) - len(whole.indices)
        rows = np.arange(max(self._length(processes) - skipped, 0))
        whole = whole._replace(
            indices=whole.indices.take(rows, mode="clip"), valid=rows < len(whole.indices)
        )
        requests: Any = read_ahead_of_torch(maker, whole, self.batch_size, epochs.windowed)
        with contextlib.closing(requests):
            for clips, epoch, valid, *_ in requests:
                pairs = zip(clips.tolist(), valid.tolist())
                yield [IndexWithEpoch(clip, epoch, is_valid) for clip, is_valid in pairs]
