"""A stored video as a legacy file held it: an array of clouds, here decoded on demand."""

from __future__ import annotations

import functools
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from deflate import crc32

from ntukit._core.arrays import Array
from ntukit._core.frames import DepthFrame
from ntukit._core.pickled import Restoring
from ntukit._store.catalog import Catalog
from ntukit._store.held import HeldVideo, Needs, read_videos

# The videos that a loader has read for the batch that this process makes now: see `key_of`.
SERVED: dict[tuple[str, str], HeldVideo] = {}
_IN_USE: deque[weakref.ref[Clouds]] = deque()
_MOST_IN_USE = 4


def key_of(catalog: Catalog, video: int) -> tuple[str, str]:
    return str(catalog.locate(video)[0].stream.path), catalog.names[video]


@functools.lru_cache(maxsize=_MOST_IN_USE)
def _downloaded(catalog: Catalog, video: int) -> HeldVideo:
    (held,) = Needs(np.array([video]), np.ones(1, bool)).room(catalog)
    read_videos(catalog, [video], [held])
    return held


def _was_float16(cloud: Array) -> bool:
    """A store widens those. No sensor's fractions all fit by chance, but whole numbers may."""
    with np.errstate(over="ignore"):
        fits = cloud.dtype == np.float32 and (cloud[:99].astype(np.float16) == cloud[:99]).all()
        return bool(fits and (cloud.astype(np.float16) == cloud).all() and (cloud % 1).any())


def legacy_cloud(catalog: Catalog, video: int, t: int) -> Array:
    (part, slot), spec = catalog.locate(video), catalog.spec
    held = SERVED.get(key_of(catalog, video)) if SERVED else None
    if held is None and catalog.is_remote:
        held = _downloaded(catalog, video)
    with catalog.reading(video):
        frame = part.frame(slot, t, held)
    if isinstance(frame, DepthFrame):
        return spec.file_cloud(frame, spec.grid)
    return frame.astype(np.float16) if _was_float16(frame) else frame


def _as_objects(clouds: Sequence[Any]) -> Array:
    array = np.empty(len(clouds), object)
    for t, cloud in enumerate(clouds):
        array[t] = cloud
    return array


class Clouds(Restoring, np.lib.mixins.NDArrayOperatorsMixin):
    """Acts as a one-dimensional array of objects. Slices and arithmetic with a number stay lazy.

    A frame is kept while its video is among the last few in use, and for good if it was changed.
    So edits in place hold, and a class that keeps all its videos takes next to no memory.
    """

    __module__ = "ntukit.compat"
    dtype, ndim = np.dtype(object), 1

    def __init__(
        self, catalog: Catalog, video: int, frames: Sequence[int], steps: Sequence[Any] = ()
    ) -> None:
        self._catalog, self._video, self._frames = catalog, video, frames
        self._steps = steps  # ufuncs, each with its operands, in which None stands for the cloud
        self._kept: dict[int, Any] = {}
        self._checksums: dict[int, int] = {}  # of the kept frames as they were decoded
        self.shape, self.size = (len(frames),), len(frames)

    def __repr__(self) -> str:
        return f"<{len(self)} clouds of {self._catalog.names[self._video]}>"

    def __getstate__(self) -> dict[str, Any]:
        self._forget_unchanged()
        return {**super().__getstate__(), "_kept": dict(self._kept), "_checksums": {}}

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[Any]:
        return map(self._frame, range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        places = np.arange(len(self))[index]
        if places.ndim != 1:
            return np.asarray(self)[index] if places.ndim else self._frame(int(places))
        frames = [self._frames[at] for at in places.tolist()]
        some = Clouds(self._catalog, self._video, frames, self._steps)
        changed = self._changed()
        some._kept = {new: changed[at] for new, at in enumerate(places.tolist()) if at in changed}
        return some

    def __setitem__(self, index: Any, value: Any) -> None:
        places = np.arange(len(self))[index]
        for at, cloud in zip(places.tolist(), value) if places.ndim else [(int(places), value)]:
            self._kept[at] = cloud
            self._checksums.pop(at, None)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return _as_objects(list(self)).astype(dtype or object, copy=False)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        if any(each is self for each in options.get("out", ())):  # As in `video *= 100`.
            del options["out"]
        others = [None if each is self else each for each in operands]
        is_lazy = all(each is None or np.isscalar(each) for each in others)
        if is_lazy and method == "__call__" and not options and not self._changed():
            return Clouds(self._catalog, self._video, self._frames, [*self._steps, (ufunc, others)])
        arrays = (np.asarray(each) if isinstance(each, Clouds) else each for each in operands)
        return getattr(ufunc, method)(*arrays, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(np.asarray(self), name)

    def _frame(self, at: int) -> Any:
        if (cloud := self._kept.get(at)) is not None:
            return cloud
        if not self._checksums:
            _IN_USE.append(weakref.ref(self))
            if len(_IN_USE) > _MOST_IN_USE and (oldest := _IN_USE.popleft()()) is not None:
                oldest._forget_unchanged()
        cell = _as_objects([legacy_cloud(self._catalog, self._video, self._frames[at])])
        for ufunc, operands in self._steps:
            cell = ufunc(*(cell if each is None else each for each in operands))
        self._kept[at], self._checksums[at] = cell[0], crc32(cell[0].data)
        return cell[0]

    def _changed(self) -> dict[int, Any]:
        kept, known = dict(self._kept), dict(self._checksums)
        return {at: x for at, x in kept.items() if at not in known or crc32(x.data) != known[at]}

    def _forget_unchanged(self) -> None:
        self._kept, self._checksums = self._changed(), {}
