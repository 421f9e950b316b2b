"""Videos whose compressed bytes are in memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ntukit._core.arrays import Array
from ntukit._store.catalog import Catalog
from ntukit._store.fetch import read_spans
from ntukit._store.io.native import pread_address


class HeldVideo(NamedTuple):
    """A piece of a part's file that holds a video, or its even frames."""

    offset: int
    data: Array


class Needs(NamedTuple):
    """Some videos, and how much of each is wanted."""

    videos: Array
    whole: Array  # false where the even frames are enough

    def spans(self, catalog: Catalog) -> list[tuple[int, int]]:
        """The offset and size of each in its part's file."""
        places = map(catalog.locate, self.videos.tolist())
        return [part.span(slot, whole) for (part, slot), whole in zip(places, self.whole.tolist())]

    def room(self, catalog: Catalog) -> list[HeldVideo]:
        """For `read_videos` to fill."""
        return [HeldVideo(offset, np.empty(size, np.uint8)) for offset, size in self.spans(catalog)]


def read_videos(catalog: Catalog, videos: Sequence[int], held: Sequence[HeldVideo]) -> None:
    """Fill `held`, with one read each, and without the GIL unless one fails."""
    files = [catalog.file(video) for video in videos]
    spans = [
        (file.descriptor, piece.offset, len(piece.data), piece.data.ctypes.data)
        for file, piece in zip(files, held)
    ]
    table, first = np.array(spans, np.int64).reshape(-1, 4), 0
    while (failed := read_spans(pread_address(), table[first:])) >= 0:
        first += failed
        with catalog.reading(videos[first]):
            catalog.locate(videos[first])[0].stream.read_stored(*held[first])  # It tries again.
        first += 1
