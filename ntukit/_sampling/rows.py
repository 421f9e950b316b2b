"""The clips of a batch, as the kernel takes them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ntukit._core.arrays import Array
from ntukit._store.fetch import NO_FILE, Span
from ntukit._store.held import HeldVideo

# Where a clip's video is. It is read from a descriptor or, with NO_FILE, from a `Span`. It may
# have a cache that threads share, given by address and length.
ORIGIN = np.dtype(
    [(name, np.int64) for name in ("descriptor", *Span._fields, "cache", "cache_words")]
)

_NOWHERE = np.array([(NO_FILE, 0, 0, 0, 0, 0)], ORIGIN)


class ClipRows(NamedTuple):
    """The clips of a batch, one per row."""

    video: Array  # its number in the store
    origin: Array  # see ORIGIN
    frames: Array  # (clips, T)
    keys: Array  # (clips, views)


def origins_of(
    videos: Array, held: Mapping[int, HeldVideo] | None, caches: Mapping[int, Array] | None
) -> Array:
    """With NO_FILE for each. The caller keeps `held` and `caches` alive."""
    if not held and not caches:
        return _NOWHERE.repeat(len(videos))

    def origin(video: int) -> tuple[int, ...]:
        span, cache = Span(0, 0, 0), caches.get(video) if caches else None
        if held:
            span = Span(held[video].offset, len(held[video].data), held[video].data.ctypes.data)
        return (NO_FILE, *span, *((0, 0) if cache is None else (cache.ctypes.data, len(cache))))

    origins = {video: origin(video) for video in set(videos.tolist())}
    return np.array([origins[video] for video in videos.tolist()], ORIGIN)
