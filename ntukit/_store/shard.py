"""Reading a Zarr array of one shard.

zarr-python is not used, because a chunk costs it 4 ms and an absent one reads as zeros.
"""

from __future__ import annotations

import weakref
from pathlib import Path

import google_crc32c
import numpy as np

from ntukit._core.arrays import Array
from ntukit._store.codec.zstd import CHUNK_BYTES, inflate
from ntukit._store.io.damage import damaged, retrying
from ntukit._store.io.file import KEPT, File, LocalFile, keep
from ntukit._store.layout import SEAL_BYTES, Layout, count_chunks

_MAX_STORED_CHUNK = CHUNK_BYTES + 1024


class Shard:
    """An array whose metadata and chunk index have been read and found sound."""

    def __init__(self, group: Path, layout: Layout, num_bytes: int) -> None:
        self.path, self._key = layout.shard_path(group), object()
        weakref.finalize(self, KEPT.pop, self._key, None).atexit = False
        layout.check_metadata(group, num_bytes)
        chunks = count_chunks(num_bytes)
        # The (offset, size) of each chunk, and the seal that lies before them, if there is one.
        self.index, self.seal = retrying(self.path, lambda: self._read_index(chunks))

    def _read_index(self, chunks: int) -> tuple[Array, bytes | None]:
        file, end = LocalFile(self.path), np.empty(SEAL_BYTES + 16 * chunks + 4, np.uint8)
        self._size, tail = file.size, end[SEAL_BYTES:]
        if self._size < len(end):
            raise damaged(self.path, "the file ends early")
        self._fill(file, self._size - len(end), end)
        if google_crc32c.value(tail[:-4].tobytes()) != int.from_bytes(tail[-4:].data, "little"):
            raise damaged(self.path, "its chunk index fails its checksum")
        index, start = tail[:-4].view("<u8").reshape(chunks, 2), self._size - len(tail)
        offsets, sizes = index.T
        bad = (offsets > start) | (sizes > _MAX_STORED_CHUNK) | (offsets + sizes > start)
        if bad.any():
            raise damaged(self.path, f"chunk {bad.argmax()} is absent")
        # The last chunk's checksum or the seal, and the index's, tell this file from another.
        self._marks = end[:SEAL_BYTES].tobytes(), end[-4:].tobytes()
        is_sealed = int((offsets + sizes).max()) == start - SEAL_BYTES
        return index.astype(np.int64), self._marks[0] if is_sealed else None

    def _fill(self, file: File, offset: int, out: Array) -> None:
        if file.read_into(offset, out) < len(out):
            raise damaged(self.path, "the file ends early")

    def _open(self) -> File:
        """The file, if it is still the one whose index was read."""
        if (file := KEPT.get(self._key)) is not None and not file.may_have_changed():
            return file
        KEPT.pop(self._key, None)
        file, first, last = LocalFile(self.path), np.empty(SEAL_BYTES, "B"), np.empty(4, "B")
        got = file.read_into(self._size - 4 - self.index.nbytes - SEAL_BYTES, first)
        got += file.read_into(self._size - 4, last)
        if got < SEAL_BYTES + 4:
            raise damaged(self.path, "it has changed since the store was opened, and ends early")
        if (first.tobytes(), last.tobytes()) != self._marks:
            raise damaged(self.path, "it has changed since the store was opened")
        keep(self._key, file)
        return file

    def file(self) -> File:
        return retrying(self.path, self._open)

    def _read_stored(self, offset: int, out: Array) -> None:
        try:
            self._fill(self._open(), offset, out)
        except Exception:
            KEPT.pop(self._key, None)  # A descriptor can go stale.
            raise

    def read_stored(self, offset: int, out: Array) -> None:
        """Fill `out` with bytes as they lie in the file."""
        retrying(self.path, lambda: self._read_stored(offset, out))

    def span(self, start: int, stop: int) -> tuple[int, int]:
        """The offset and size of the piece of the file that holds these bytes of the array."""
        rows = self.index[start // CHUNK_BYTES : count_chunks(stop)]
        if start == stop:
            return 0, 0
        offset = int(rows[:, 0].min())
        return offset, int(rows.sum(axis=1).max()) - offset

    def read(self, start: int, stop: int) -> Array:
        """These bytes of the array, with one read of the file."""
        if start == stop:
            return np.empty(0, np.uint8)
        return retrying(self.path, lambda: self._read(start, stop))

    def _read(self, start: int, stop: int) -> Array:
        base, size = self.span(start, stop)
        stored = np.empty(size, np.uint8)
        self._read_stored(base, stored)
        chunks = range(start // CHUNK_BYTES, count_chunks(stop))
        out = np.empty((len(chunks), CHUNK_BYTES), np.uint8)
        for chunk, target in zip(chunks, out):
            offset, size = self.index[chunk]
            if not inflate(stored[offset - base : offset - base + size].tobytes(), target):
                raise damaged(self.path, f"chunk {chunk} fails its checksum")
        return out.reshape(-1)[start % CHUNK_BYTES :][: stop - start]
