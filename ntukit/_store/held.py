"""Videos whose compressed bytes are in memory."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.pools import run_all
from ntukit._store.catalog import Catalog
from ntukit._store.fetch import read_spans
from ntukit._store.files.file import File
from ntukit._store.files.native import pread_address, safe_from_ctrl_c

_MOST_WHOLE_BYTES = 256 * 10**6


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
        catalog.load(self.videos)
        places = map(catalog.locate, self.videos.tolist())
        return [part.span(slot, whole) for (part, slot), whole in zip(places, self.whole.tolist())]

    def room(self, catalog: Catalog) -> list[HeldVideo]:
        """For `read_videos` to fill."""
        return [HeldVideo(offset, np.empty(size, np.uint8)) for offset, size in self.spans(catalog)]


class CheckedFiles:
    """It takes a request to see that a remote file is still the same, so a pass does that once."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.Lock] = {}
        self._files: dict[int, File] = {}

    def download(self, catalog: Catalog, wanted: tuple[int, HeldVideo]) -> None:
        video, piece = wanted
        with self._locks.setdefault(part := int(catalog.part_of[video]), threading.Lock()):
            if part not in self._files:
                self._files[part] = catalog.file(video)
        stream = catalog.locate(video)[0].stream
        with catalog.reading(video):
            stream.read_stored(*piece, self._files[part])


def read_videos(
    catalog: Catalog,
    videos: Sequence[int],
    held: Sequence[HeldVideo],
    checked: CheckedFiles | None = None,
) -> None:
    """Fill `held`, with one read each. From local files, that needs no GIL unless one fails."""
    if catalog.is_remote:
        download = functools.partial((checked or CheckedFiles()).download, catalog)
        run_all(download, list(zip(videos, held)), catalog.readers)
        return
    files = [catalog.file(video) for video in videos]
    spans = [
        (file.descriptor, file.start + piece.offset, len(piece.data), piece.data.ctypes.data)
        for file, piece in zip(files, held)
    ]
    table, first = np.array(spans, np.int64).reshape(-1, 4), 0
    while first < len(table):
        with safe_from_ctrl_c():
            if (failed := read_spans(pread_address(), table[first:])) < 0:
                return
        first += failed
        with catalog.reading(videos[first]):
            catalog.locate(videos[first])[0].stream.read_stored(*held[first])  # It tries again.
        first += 1


class Downloads:
    """The videos of a remote store for batches that no window serves. It keeps the last batch's."""

    def __init__(self, catalog: Catalog, needs: Callable[[Array], Needs]) -> None:
        self._catalog, self._needs = catalog, needs
        self._last: dict[int, HeldVideo] = {}

    def __call__(self, videos: Array, anew: bool) -> dict[int, HeldVideo]:
        last = {} if anew else self._last
        held = {video: last[video] for video in videos.tolist() if video in last}
        needs = self._needs(np.setdiff1d(videos, list(held)))
        absent, room = needs.videos.tolist(), needs.room(self._catalog)
        read_videos(self._catalog, absent, room)
        held = self._last = {**held, **dict(zip(absent, room))}
        return held


class Wholes:
    """Whole videos, for when their even frames were not enough. It keeps the last few."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.held: dict[int, HeldVideo] = {}  # It is replaced and not changed, as threads read it.

    def fetch(self, video: int, tried: HeldVideo) -> HeldVideo | None:
        """None if what was `tried` is the whole video."""
        (room,) = Needs(np.array([video]), np.array([True])).room(self._catalog)
        if len(room.data) <= len(tried.data):
            return None
        read_videos(self._catalog, [video], [room])
        newest = [(video, room), *(each for each in self.held.items() if each[0] != video)]
        fit = np.cumsum([len(piece.data) for _, piece in newest]) <= _MOST_WHOLE_BYTES
        self.held = dict(newest[: fit.sum()])
        return room
