"""`ClipDataset`: a sampler as a map-style dataset, for plain PyTorch."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import Any, TypeVar

import torch
from torch.utils.data import Dataset

from ntukit._core import options
from ntukit._core.arrays import Array
from ntukit._sampling.sampler import ClipSampler, check_indices, engine_of
from ntukit._torch.batches import Batch, BatchMaker, Transform, check_transform

_NO_EPOCH = -1
_Item = TypeVar("_Item")


def draw_nonces(count: int) -> Array:
    """Stand-ins for the epoch from torch's generator, which a DataLoader seeds in each worker."""
    return torch.randint(2**62, (count,), device="cpu").numpy()


class BatchedDataset(Dataset[_Item], abc.ABC):
    """A dataset that makes the items of a DataLoader's batch in one call."""

    @abc.abstractmethod
    def _items(self, indices: Sequence[int]) -> list[_Item]: ...

    def __getitem__(self, index: int) -> _Item:
        return self._items([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[_Item]:
        # A user's own `__getitem__` must not be skipped.
        if type(self).__getitem__ is not BatchedDataset.__getitem__:
            return [self[index] for index in indices]
        return self._items(indices)


class ClipDataset(BatchedDataset[Batch]):
    """Each item is a dict of tensors: `points`, `label`, `video`, `start` and `valid`.

    A training dataset draws anew at each access, from torch's generator, so a run repeats under
    `torch.manual_seed`. After `set_epoch` it gives the sampler's clips of that epoch instead.

    >>> dataset = ClipDataset(ClipSampler("ntu.zarr", train=True))
    >>> loader = DataLoader(dataset, batch_size=16, shuffle=True)

    Args:
        sampler: The clips.
        transform: `transform(clip, rng)` gets a (T, N, 3) array and a NumPy generator seeded for
            that sample, and returns the new clip.
    """

    def __init__(self, sampler: ClipSampler, transform: Transform | None = None) -> None:
        self._maker = BatchMaker(engine_of(sampler), check_transform(transform))
        self.sampler = sampler
        # In shared memory, because persistent workers never see an attribute change.
        self._epoch = torch.tensor(_NO_EPOCH, device="cpu").share_memory_()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._epoch.share_memory_()  # A copy's tensor is private until now.

    def set_epoch(self, epoch: int) -> None:
        """Fix the draws to those of `epoch`. Call it between epochs; running workers follow."""
        self._epoch.fill_(options.integer("epoch", epoch, 0, 2**63 - 1))

    def __len__(self) -> int:
        return len(self.sampler)

    def _items(self, indices: Sequence[int]) -> list[Batch]:
        chosen = check_indices(indices, len(self))
        epoch: int | Array = int(self._epoch)
        if epoch == _NO_EPOCH:
            epoch = draw_nonces(len(chosen)) if self._maker.engine.train else 0
        batch = self._maker.task(chosen, epoch)()
        return [{key: value[row] for key, value in batch.items()} for row in range(len(chosen))]
