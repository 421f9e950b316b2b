"""The clips behind a dataset that a DataLoader is given, through any number of `Subset`s."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import Subset

from ntukit._core.arrays import Array
from ntukit._sampling.sampler import check_indices
from ntukit._torch.dataset import BatchedDataset


class DatasetClips(NamedTuple):
    base: BatchedDataset[Any]
    subset: Array | None  # the base's index for each of the dataset's
    plain: bool  # No user's code makes the items, so the loader's threads can.

    def in_base(self, indices: Any) -> Any:
        if self.subset is None:
            return indices
        return self.subset[check_indices(indices, len(self.subset))]

    def videos(self, indices: Any) -> Array:
        """The store's number for the video of each of these items."""
        return self.base._maker.plan.videos_of(self.base._clips(self.in_base(indices)))

    def all_videos(self) -> Array:
        if self.subset is None:
            return self.base._maker.plan.videos_with_clips
        return np.unique(self.videos(np.arange(len(self.subset))))


def find_clips(dataset: Any) -> DatasetClips | None:
    """None for a dataset that is not ntukit's."""
    if isinstance(dataset, BatchedDataset):
        return DatasetClips(dataset, None, _inherits_items(dataset, BatchedDataset))
    if isinstance(dataset, Subset) and (inner := find_clips(dataset.dataset)):
        subset = np.asarray(inner.in_base(dataset.indices))
        return DatasetClips(inner.base, subset, inner.plain and _inherits_items(dataset, Subset))
    return None


def _inherits_items(dataset: Any, parent: type) -> bool:
    return all(
        getattr(type(dataset), method, None) is getattr(parent, method, None)
        for method in ("__getitem__", "__getitems__")
    )
