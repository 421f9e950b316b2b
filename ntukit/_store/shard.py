"""A Zarr array of one shard, streamed to disk and read without zarr-python.

zarr-python writes the metadata. It does not write the shard, because it would hold all of it
in memory, and it does not read it, because a chunk costs it 4 ms and an absent one reads as zeros.
"""

from __future__ import annotations

import json
import math
import os
from pathlib import Path
from typing import Any, NamedTuple

import google_crc32c
import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.errors import StoreError
from ntukit._store.files import OpenFile, read_at
from ntukit._store.zstd import CHUNK_BYTES, compress, inflate

_MAX_STORED_CHUNK = CHUNK_BYTES + 1024
_REPAIR = (
    "`ntukit verify` names the videos affected, and `ntukit preprocess` with their source "
    "repairs them."
)


def damaged(path: Path, cause: object, way_out: str = _REPAIR) -> StoreError:
    return StoreError(f"{path} is damaged or missing: {cause}. {way_out}")


def count_chunks(num_bytes: int) -> int:
    return max(1, -(-num_bytes // CHUNK_BYTES))


def stored_size(data: bytes) -> int:
    """The room that these bytes take in an array."""
    return sum(
        len(compress(data[at : at + CHUNK_BYTES])) for at in range(0, len(data), CHUNK_BYTES)
    )


class Layout(NamedTuple):
    """An array's name, type and the shape of one row. Arrays grow along their first axis."""

    name: str
    dtype: str
    row: tuple[int, ...]

    @property
    def row_bytes(self) -> int:
        return np.dtype(self.dtype).itemsize * math.prod(self.row)

    def shapes(self, num_bytes: int) -> tuple[list[int], list[int], list[int]]:
        """The shapes of the array, of its shard and of a chunk."""
        whole, shard, chunk = (
            [size // self.row_bytes, *self.row]
            for size in (num_bytes, count_chunks(num_bytes) * CHUNK_BYTES, CHUNK_BYTES)
        )
        return whole, shard, chunk

    def shard_path(self, group: Path) -> Path:
        return group.joinpath(self.name, "c", "0", *"0" * len(self.row))


class ShardWriter:
    """Appends bytes to a new array, holding less than one chunk of them."""

    def __init__(self, group: Path, layout: Layout) -> None:
        self._group, self._layout = group, layout
        path = layout.shard_path(group)
        path.parent.mkdir(parents=True)
        self._file = path.open("xb")
        self._pending = bytearray()
        self._sizes: list[int] = []
        self.num_bytes = 0

    def append(self, data: Array) -> None:
        self._pending += data.tobytes()
        self.num_bytes += data.nbytes
        while len(self._pending) >= CHUNK_BYTES:
            self._write_chunk()

    def _write_chunk(self) -> None:
        self._sizes.append(self._file.write(compress(bytes(self._pending[:CHUNK_BYTES]))))
        del self._pending[:CHUNK_BYTES]

    def finish(self) -> None:
        import zarr  # Only writers pay for the import.
        from zarr.codecs import ZstdCodec

        if self._pending or not self._sizes:
            self._write_chunk()
        sizes = np.array(self._sizes)
        index = np.stack([sizes.cumsum() - sizes, sizes], axis=1).astype("<u8").tobytes()
        self._file.write(index + google_crc32c.value(index).to_bytes(4, "little"))
        self.close()
        shape, shard, chunk = map(tuple, self._layout.shapes(self.num_bytes))
        zarr.create_array(
            self._group / self._layout.name,
            shape=shape,
            shards=shard,
            chunks=chunk,
            dtype=self._layout.dtype,
            compressors=ZstdCodec(level=1, checksum=True),
            fill_value=0,
            zarr_format=3,
        )

    def close(self) -> None:
        self._file.close()


class Shard:
    """An array whose metadata and chunk index have been read and found sound."""

    def __init__(self, group: Path, layout: Layout, num_bytes: int) -> None:
        self.path = layout.shard_path(group)
        _check_metadata(group / layout.name / "zarr.json", layout, num_bytes)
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


def _check_metadata(path: Path, layout: Layout, num_bytes: int) -> None:
    """Refuse an array that zarr-python would read in another way than this module does."""
    shape, shard, chunk = layout.shapes(num_bytes)
    little = {"name": "bytes", "configuration": {"endian": "little"}}
    zstd = {"name": "zstd", "configuration": {"level": 1, "checksum": True}}
    sharding = {
        "chunk_shape": chunk,
        "codecs": [little, zstd],
        "index_codecs": [little, {"name": "crc32c"}],
        "index_location": "end",
    }
    expected: dict[str, Any] = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": shape,
        "data_type": layout.dtype,
        "fill_value": 0,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": shard}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
    }

    def with_byte_order(node: dict[str, Any]) -> dict[str, Any]:
        return little if node == {"name": "bytes"} else node  # One-byte types may leave it out.

    try:
        found = dict(json.loads(path.read_bytes(), object_hook=with_byte_order))
    except (FileNotFoundError, ValueError, TypeError) as error:
        raise damaged(path, error) from error
    for key, value in expected.items():
        if found.get(key) != value:
            raise damaged(path, f"its {key!r} entry is not one that ntukit writes")
    if unknown := [key for key in found.keys() - expected.keys() - {"attributes"} if found[key]]:
        raise damaged(path, f"its {unknown[0]!r} entry is not one that ntukit writes")
