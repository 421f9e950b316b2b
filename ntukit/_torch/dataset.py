"""`ClipDataset`: a sampler as a map-style dataset, for plain PyTorch."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch.utils.data import Dataset

from ntukit._core import options
from ntukit._core.arrays import Array
from ntukit._core.pickled import Restoring
from ntukit._loading.batches import Batch, BatchMaker, Request, Transform, check_transform
from ntukit._sampling.sampler import ClipSampler, check_indices, engine_of
from ntukit._torch.memory import Tensors

_NO_EPOCH = -1
_Item = TypeVar("_Item")


def draw_nonces(count: int) -> Array:
    """Stand-ins for the epoch from torch's generator, which a DataLoader seeds in each worker."""
    return torch.randint(2**62, (count,), device="cpu").numpy()


class BatchedDataset(Restoring, Dataset[_Item], abc.ABC):
    """A dataset that makes a whole batch in one call. `ntukit.DataLoader` uses its steps apart."""

    _maker: BatchMaker
    _warned_of_size = False

    def __len__(self) -> int:
        return self._count()

    def _count(self) -> int:
        """The length, even where a subclass has its own `__len__`."""
        return len(self._maker.plan)

    def _clips(self, indices: Sequence[int] | Array) -> Array:
        """The engine's numbers for these items."""
        if not self._has_own_items() and len(self) < self._count():
            return check_indices(indices, len(self))
        return check_indices(indices, self._count())

    def _has_own_items(self) -> bool:
        return type(self).__getitem__ is not BatchedDataset.__getitem__

    def _request(self, indices: Any, nonces: Callable[[int], Array]) -> Request:
        clips = self._clips(indices)
        return Request(clips, nonces(len(clips)) if self._maker.plan.train else 0)

    @abc.abstractmethod
    def _items(self, batch: Batch) -> list[_Item]:
        """A batch of tensors as this dataset's items."""

    @abc.abstractmethod
    def _collated(self, batch: Batch) -> Any:
        """What torch's default would make of those items, without a copy of the points."""

    def _fetch(self, indices: Sequence[Any]) -> list[_Item]:
        return self._items(self._maker.task(self._request(indices, draw_nonces), Tensors())())

    def __getitem__(self, index: int) -> _Item:
        return self._fetch([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[_Item]:
        if self._has_own_items():  # A user's `__getitem__` must not be skipped.
            return [self[index] for index in indices]
        return self._fetch(indices)


class DictDataset(BatchedDataset[Batch]):
    """Each item is one row of a batch."""

    def _items(self, batch: Batch) -> list[Batch]:
        rows = range(len(batch["video"]))
        return [{key: values[row] for key, values in batch.items()} for row in rows]

    def _collated(self, batch: Batch) -> Batch:
        return batch


class ClipDataset(DictDataset):
    """Each item is a dict of tensors: `points`, `label`, `video`, `start` and `valid`.

    A training dataset draws anew at each access, from torch's generator, so a run repeats under
    `torch.manual_seed`. After `set_epoch` it gives the sampler's clips of that epoch instead.

    Examples:
        >>> dataset = ClipDataset(ClipSampler("ntu.zarr", train=True))
        >>> loader = DataLoader(dataset, batch_size=16, shuffle=True)

    Args:
        sampler: The clips.
        transform: `transform(clip, rng)` gets a (T, N, 3) array and a NumPy generator seeded for
            that sample, and returns the new clip.
    """

    __module__ = "ntukit"

    def __init__(self, sampler: ClipSampler, transform: Transform | None = None) -> None:
        self._maker = BatchMaker(engine_of(sampler), check_transform(transform))
        self.sampler = sampler
        # In shared memory, because persistent workers never see an attribute change.
        self._epoch = torch.tensor(_NO_EPOCH, device="cpu").share_memory_()

    def __len__(self) -> int:
        return len(self.sampler)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "sampler" and "_maker" in vars(self):
            self._maker = BatchMaker(engine_of(value), self._maker.transform)
            self._maker.engine.compile()
        super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._epoch.share_memory_()  # A copy's tensor is private until now.

    def set_epoch(self, epoch: int) -> None:
        """Fix the draws to those of `epoch`. Call it between epochs; running workers follow."""
        self._epoch.fill_(options.integer("epoch", epoch, 0, 2**63 - 1))

    def _request(self, indices: Any, nonces: Callable[[int], Array]) -> Request:
        if (epoch := int(self._epoch)) == _NO_EPOCH:
            return super()._request(indices, nonces)
        return Request(self._clips(indices), epoch)
