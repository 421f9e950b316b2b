"""Where a kernel finds the bytes of each clip of a batch: in a file, or in memory."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.errors import StoreError
from ntukit._store.catalog import Catalog
from ntukit._store.fetch import Span
from ntukit._store.files.damage import DamageError
from ntukit._store.files.file import NO_FILE, File, InMemory, most_kept
from ntukit._store.held import Downloads, HeldVideo, Wholes

# A video is read from a descriptor, where its part's file begins at `start`, or, with NO_FILE,
# from a `Span`. It may have a cache that threads share, given by address and length.
_FIELDS = ("descriptor", "start", *Span._fields, "cache", "words")
ORIGIN = np.dtype([(key, np.int64) for key in _FIELDS])
_NOWHERE = np.array([(NO_FILE, 0, 0, 0, 0, 0, 0)], ORIGIN)
_ABSENT = InMemory(b"")
_TRIES = 4  # of one clip, while reading it the plain way succeeds


def origin_of(held: HeldVideo | None, cache: Array | None) -> tuple[int, ...]:
    span = Span(held.offset, len(held.data), held.data.ctypes.data) if held else (0, 0, 0)
    return (NO_FILE, 0, *span, *((0, 0) if cache is None else (cache.ctypes.data, len(cache))))


class Origins:
    """`table` has an ORIGIN for each clip. This object keeps alive all that they point to."""

    def __init__(
        self,
        videos: Array,
        held: Mapping[int, HeldVideo] | None = None,
        caches: Mapping[int, Array] | None = None,
        table: Array | None = None,
    ) -> None:
        self._videos, self.held, self._caches = videos, held or {}, caches or {}
        self._files: dict[int, File] = {}  # by part
        self._failures: list[int] = []
        self._is_in_doubt = False  # whether what was downloaded may be wrong
        self.table = _NOWHERE.repeat(len(videos)) if table is None else table
        if table is None and (held or caches):
            self._point_to(self.held)

    def _point_to(self, held: Mapping[int, HeldVideo]) -> None:
        self.held, videos = {**self.held, **held}, self._videos.tolist()
        origins = {v: origin_of(self.held.get(v), self._caches.get(v)) for v in set(videos)}
        self.table[:] = [origins[video] for video in videos]

    def widen(self, row: int, wholes: Wholes) -> bool:
        """Give a clip its whole video. False if it had that, and so failed for another reason."""
        tried, whole = self.held.get(video := int(self._videos[row])), None
        if tried and self.table["descriptor"][row] == NO_FILE:
            whole = wholes.fetch(video, tried)
        if whole:
            self._point_to({video: whole})
        return bool(whole)

    def open(self, catalog: Catalog, first: int, downloads: Downloads, wholes: Wholes) -> range:
        """Make the rows from `first` readable, or as many as may have their files open at once."""
        if first == len(self._videos):
            return range(first, first)
        if catalog.is_remote and (self._is_in_doubt or not self.held):
            self._point_to(downloads(self._videos[first:], anew=self._is_in_doubt))
            self._is_in_doubt = False
        if (known := wholes.held) and self.held and not self._failures:
            self._point_to({video: known[video] for video in self.held if video in known})
        if catalog.is_remote or (self.held and not self._failures):
            return range(first, len(self._videos))
        videos, most = self._videos[first:], most_kept() // 4
        self._files, files = {}, []
        for video, part in zip(videos.tolist(), catalog.part_of[videos].tolist()):
            if part not in self._files:
                if len(self._files) == most:
                    break
                self._files[part] = _ABSENT
                with contextlib.suppress(DamageError):  # The cache may serve; else its read fails.
                    self._files[part] = catalog.file(video)
            files.append(self._files[part])
        rows = self.table[first : first + len(files)]
        rows["descriptor"], rows["start"] = zip(*[(f.descriptor, f.start) for f in files])
        return range(first, first + len(files))

    def explain(self, catalog: Catalog, row: int) -> None:
        """The kernel cannot say what went wrong. This raises the cause, unless it has passed."""
        part, slot = catalog.locate(video := int(self._videos[row]))
        with catalog.reading(video):
            for _ in part.frames(slot):
                pass
        self._failures.append(row)
        self._is_in_doubt = True
        if self._failures.count(row) == _TRIES:
            raise StoreError(
                f"{part.stream.path} is not damaged, but {_TRIES} reads of "
                f"{catalog.names[video]} failed or gave wrong bytes. Check the "
                + ("server and the network." if catalog.is_remote else "disk or mount.")
            )
