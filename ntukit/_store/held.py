"""Videos whose compressed bytes are in memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ntukit._core.arrays import Array
from ntukit._store.catalog import Catalog
from ntukit._store.damage import DamageError
from ntukit._store.fetch import read_spans
from ntukit._store.native import pread_address


class HeldVideo(NamedTuple):
    """A piece of a part's file that holds a whole video."""

    offset: int
    data: Array

    @property
    def origin(self) -> int:
        """The address that offset 0 of the file would have."""
        return self.data.ctypes.data - self.offset


def span_of(catalog: Catalog, video: int) -> tuple[int, int]:
    part, slot = catalog.locate(video)
    return part.span(slot)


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
        try:
            catalog.locate(videos[first])[0].stream.read_stored(*held[first])  # It tries again.
        except DamageError as error:
            raise catalog.explained(error, videos[first]) from None
        first += 1
