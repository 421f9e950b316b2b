"""A store's skeletons. They lie in parts of their own, so they can be added at any time."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import deflate
import numpy as np

from ntukit._core.arrays import Array
from ntukit._datasets.body import JOINTS, empty_skeleton
from ntukit._store.files.damage import damaged
from ntukit._store.files.paths import StorePath
from ntukit._store.layout import JOINT_ROWS
from ntukit._store.manifest import SKELETONS, SkeletonEntry
from ntukit._store.shard import Shard

_KEPT_VIDEOS = 4096  # about 160 MB


class SkeletonPart:
    """Skeletons end to end in one array. A `slot` is a video's position there."""

    def __init__(self, folder: StorePath, entry: SkeletonEntry) -> None:
        self.folder, self.entry = folder, entry
        bodies = np.cumsum([0, *np.multiply(entry.actors, entry.frames)])
        self._starts = (bodies * JOINTS * JOINT_ROWS.row_bytes).tolist()
        self._held: tuple[int, Array] | None = None
        self._opened: Shard | None = None

    @property
    def _shard(self) -> Shard:  # A `cached_property` would hold a lock, which a fork could inherit.
        if (
            self._opened is None
        ):  # Each skeleton has a checksum, which tells another file from ours.
            self._opened = Shard(self.folder, JOINT_ROWS, self._starts[-1], watched=False)
        return self._opened

    def check_files(self) -> None:
        """What reading its skeletons does not check."""
        JOINT_ROWS.check_metadata(self.folder, self._starts[-1])
        self._shard.read(0, 1)

    def _stored(self, start: int, stop: int) -> tuple[int, Array]:
        shard = self._shard
        offset, size = shard.span(start, stop)
        stored = np.empty(size, np.uint8)
        shard.read_stored(offset, stored)
        return offset, stored

    def preload(self) -> None:
        self._held = self._held or self._stored(0, self._starts[-1])

    def read(self, slot: int) -> Array:
        entry, (start, stop) = self.entry, self._starts[slot : slot + 2]
        if start == stop:
            return empty_skeleton(0, entry.frames[slot])
        data = self._shard.read(start, stop, self._held or self._stored(start, stop))
        if deflate.crc32(data.data) != entry.checksums[slot]:
            raise damaged(self._shard.path, f"{entry.videos[slot]} fails its checksum")
        return data.view("<f4").reshape(-1, entry.frames[slot], JOINTS, 4).copy()


class SkeletonSlot(NamedTuple):
    """Where a skeleton lies, for another process."""

    folder: StorePath
    entry: SkeletonEntry
    number: int

    def __str__(self) -> str:
        return f"{self.entry.videos[self.number]} of {self.folder}"


class Skeletons:
    """By the names of their videos. The last few thousand that were read are kept."""

    def __init__(self, root: StorePath, entries: Sequence[SkeletonEntry]) -> None:
        self.parts = [SkeletonPart(root / SKELETONS / entry.name, entry) for entry in entries]
        self.places = {
            name: (part, slot) for part in self.parts for slot, name in enumerate(part.entry.videos)
        }
        self.read = functools.lru_cache(_KEPT_VIDEOS)(functools.partial(_read, self.places))

    def __len__(self) -> int:
        return len(self.places)

    def count_actors(self, name: str) -> int:
        part, slot = self.places.get(name, (None, 0))
        return part.entry.actors[slot] if part else 0

    def slot_of(self, name: str) -> SkeletonSlot:
        part, slot = self.places[name]
        return SkeletonSlot(part.folder, part.entry, slot)

    def preload(self, names: Iterable[str]) -> None:
        """Hold their parts in memory, as they are stored."""
        for part in dict.fromkeys(self.places[name][0] for name in names if name in self.places):
            part.preload()


def _read(places: dict[str, tuple[SkeletonPart, int]], name: str, frames: int) -> Array:
    """Nobody may change the result. Kernels rely on its count of frames."""
    if name not in places:
        return empty_skeleton(0, frames)
    part, slot = places[name]
    if part.entry.frames[slot] != frames:
        raise damaged(part.folder, f"its skeleton of {name} is of another video")
    return part.read(slot)
