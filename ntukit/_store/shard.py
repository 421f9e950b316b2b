"""Reading a Zarr array of one shard.

zarr-python is not used, because a chunk costs it 4 ms and an absent one reads as zeros.
"""

from __future__ import annotations

import os
import weakref
from pathlib import Path

import google_crc32c
import numpy as np

from ntukit._core.arrays import Array
from ntukit._store.codec.zstd import CHUNK_BYTES, inflate
from ntukit._store.io import open_files
from ntukit._store.io.damage import damaged, retrying
from ntukit._store.io.files import read_at
from ntukit._store.io.open_files import OpenFile
from ntukit._store.layout import SEAL_BYTES, Layout, count_chunks

_MAX_STORED_CHUNK = CHUNK_BYTES + 1024


class Shard:
    """An array whose metadata and chunk index have been read and found sound."""

    def __init__(self, group: Path, layout: Layout, num_bytes: int) -> None:
        self.path, self._key = layout.shard_path(group), object()
        weakref.finalize(self, open_files.forget, self._key).atexit = False
        layout.check_metadata(group, num_bytes)
        chunks = count_chunks(num_bytes)
        # The (offset, size) of each chunk, and the seal that lies before them, if there is one.
        self.index, self.seal = retrying(self.path, lambda: self._read_index(chunks))

    def _read_index(self, chunks: int) -> tuple[Array, bytes | None]:
        file, end = OpenFile(self.path), np.empty(SEAL_BYTES + 16 * chunks + 4, np.uint8)
        self._size, tail = os.fstat(file.descriptor).st_size, end[SEAL_BYTES:]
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

    def _fill(self, file: OpenFile, offset: int, out: Array) -> None:
        if read_at(file.descriptor, offset, out) < len(out):
            raise damaged(self.path, "the file ends early")

    def _open(self) -> OpenFile:
        """The file again, if it is still the one whose index was read."""
        file = OpenFile(self.path)
        first, last = np.empty(SEAL_BYTES, np.uint8), np.empty(4, np.uint8)
        got = read_at(file.descriptor, self._size - 4 - self.index.nbytes - SEAL_BYTES, first)
        got += read_at(file.descriptor, self._size - 4, last)
        if got < SEAL_BYTES + 4:
            raise damaged(self.path, "it has changed since the store was opened, and ends early")
        if (first.tobytes(), last.tobytes()) != self._marks:
            raise damaged(self.path, "it has changed since the store was opened")
        open_files.keep(self._key, file)
        return file

    def file(self) -> OpenFile:
        """It stays open while the caller keeps the result."""
        return open_files.kept(self._key) or retrying(self.path, self._open)

    def _read_stored(self, offset: int, out: Array) -> None:
        file = open_files.kept(self._key) or self._open()
        try:
            self._fill(file, offset, out)
        except Exception:
            open_files.forget(self._key)  # A descriptor can go stale.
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
