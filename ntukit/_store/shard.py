"""Reading a Zarr array of one shard.

zarr-python is not used, because a chunk costs it 4 ms and an absent one reads as zeros.
"""

from __future__ import annotations

import os
from pathlib import Path

import google_crc32c
import numpy as np

from ntukit._core.arrays import Array
from ntukit._store.damage import damaged
from ntukit._store.files import OpenFile, read_at
from ntukit._store.layout import Layout, count_chunks
from ntukit._store.zstd import CHUNK_BYTES, inflate

_MAX_STORED_CHUNK = CHUNK_BYTES + 1024


class Shard:
    """An array whose metadata and chunk index have been read and found sound."""

    def __init__(self, group: Path, layout: Layout, num_bytes: int) -> None:
        self.path = layout.shard_path(group)
        layout.check_metadata(group, num_bytes)
        self.index = self._read_index(count_chunks(num_bytes))  # (offset, size) of each chunk

    def open(self) -> OpenFile:
        try:
            return OpenFile(self.path)
        except FileNotFoundError as error:
            raise damaged(self.path, error.strerror) from error

    def read_stored(self, file: OpenFile, offset: int, out: Array) -> None:
        try:
            count = read_at(file.descriptor, offset, out)
        except OSError as error:
            raise damaged(self.path, error.strerror) from error
        if count < len(out):
            raise damaged(self.path, "the file ends early")

    def _read_index(self, chunks: int) -> Array:
        file, tail = self.open(), np.empty(16 * chunks + 4, np.uint8)
        start = os.fstat(file.descriptor).st_size - len(tail)
        if start < 0:
            raise damaged(self.path, "the file ends early")
        self.read_stored(file, start, tail)
        if google_crc32c.value(tail[:-4].tobytes()) != int.from_bytes(tail[-4:].data, "little"):
            raise damaged(self.path, "its chunk index fails its checksum")
        index = tail[:-4].view("<u8").reshape(chunks, 2)
        offsets, sizes = index.T
        bad = (offsets > start) | (sizes > _MAX_STORED_CHUNK) | (offsets + sizes > start)
        if bad.any():
            raise damaged(self.path, f"chunk {bad.argmax()} is absent")
        return index.astype(np.int64)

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
        base, size = self.span(start, stop)
        stored = np.empty(size, np.uint8)
        self.read_stored(self.open(), base, stored)
        chunks = range(start // CHUNK_BYTES, count_chunks(stop))
        out = np.empty((len(chunks), CHUNK_BYTES), np.uint8)
        for chunk, target in zip(chunks, out):
            offset, size = self.index[chunk]
            if not inflate(stored[offset - base : offset - base + size].tobytes(), target):
                raise damaged(self.path, f"chunk {chunk} fails its checksum")
        return out.reshape(-1)[start % CHUNK_BYTES :][: stop - start]
