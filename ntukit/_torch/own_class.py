"""A window and preloading for a code base's own dataset class that reads through `compat.load`.

The loader reads whole videos, and each batch's indices bring theirs to whichever process makes it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sized
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import Subset

from ntukit._core.arrays import Array
from ntukit._core.errors import NtukitError
from ntukit._loading.preload import Preloaded
from ntukit._loading.window import Window
from ntukit._sampling.config import ClipConfig
from ntukit._sampling.plan import StorePlan
from ntukit._store.as_files import video_at
from ntukit._store.catalog import Catalog
from ntukit._store.clouds import SERVED, Clouds, key_of

_ANY_FRAME = ClipConfig(frame_sampling="segments")


class OwnClips(NamedTuple):
    catalog: Catalog
    of_items: Array  # the store's number for each item's video

    @property
    def plan(self) -> StorePlan:
        """One that tells what to read."""
        return StorePlan(self.catalog, _ANY_FRAME, [], False, 0)

    def videos(self, indices: Any) -> Array:
        videos: Array = self.of_items[np.asarray(indices, np.int64)]
        return videos

    def all_videos(self) -> Array:
        return np.unique(self.of_items)


def stored_video(entry: Any) -> tuple[Catalog, int] | None:
    """What an entry of a class's `videos` stands for: a path, or what `compat.load` gave."""
    return (entry._catalog, entry._video) if isinstance(entry, Clouds) else video_at(entry)


def find_own_clips(dataset: Any) -> OwnClips | None:
    """None unless `index_map` leads from each item to one of `videos`, and all lie in one store."""
    if isinstance(dataset, Subset):
        inner = find_own_clips(dataset.dataset)
        return inner and inner._replace(of_items=inner.videos(dataset.indices))
    videos, pairs = getattr(dataset, "videos", None), getattr(dataset, "index_map", None)
    if not all(isinstance(each, Sized) and len(each) for each in (dataset, videos, pairs)):
        return None
    with contextlib.suppress(NtukitError, LookupError, TypeError, ValueError):
        if len(pairs) == len(dataset) and stored_video(videos[0]):  # type: ignore[arg-type,index]
            catalogs, numbers = zip(*map(stored_video, videos))  # type: ignore[arg-type]
            if len({(str(each.path), len(each.names)) for each in set(catalogs)}) == 1:
                return OwnClips(catalogs[0], np.array(numbers)[[pair[0] for pair in pairs]])  # type: ignore[union-attr]
    return None


def _serve(held: dict[Any, Any], indices: list[Any]) -> list[Any]:
    SERVED.clear()
    SERVED.update(held)
    return indices


class _Served(list):  # type: ignore[type-arg]
    """A worker unpickles a batch's indices just before it makes that batch."""

    held: dict[Any, Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return _serve, (self.held, list(self))


class ServedBatches:
    """Wraps a batch sampler. Without `preloaded` videos, it reads through a window."""

    def __init__(self, batches: Any, dataset: Any, preloaded: Preloaded | None) -> None:
        self._batches, self._dataset, self._preloaded = batches, dataset, preloaded

    def __len__(self) -> int:
        return len(self._batches)

    def _with_videos(self, clips: OwnClips) -> Iterator[tuple[Any, Any]]:
        if (block := self._preloaded) and block.covers(clips.plan.needs(clips.all_videos())):
            yield from ((each, block.held(clips.videos(each)) or {}) for each in self._batches)
            return
        batches = list(self._batches)
        videos = clips.videos([item for batch in batches for item in batch])
        with contextlib.closing(Window(clips.plan, videos, not block, decodes=False)) as window:
            yield from ((each, window.take(len(each)).held) for each in batches)

    def __iter__(self) -> Iterator[Any]:
        if (clips := find_own_clips(self._dataset)) is None:
            yield from self._batches
            return
        try:
            for indices, held in self._with_videos(clips):
                batch = _Served(indices)
                batch.held = {key_of(clips.catalog, video): each for video, each in held.items()}
                yield _serve(batch.held, batch)
        finally:
            SERVED.clear()
