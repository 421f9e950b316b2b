"""The Zarr arrays of parts: their shapes, their files and their metadata."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ntukit._store.codec.zstd import CHUNK_BYTES
from ntukit._store.files.damage import damaged, retrying
from ntukit._store.files.paths import StorePath

METADATA = "zarr.json"
SEAL_BYTES = 16
_LITTLE = {"name": "bytes", "configuration": {"endian": "little"}}
_ONE_BYTE = {"name": "bytes"}  # One-byte types may leave their byte order out.


def count_chunks(num_bytes: int) -> int:
    return max(1, -(-num_bytes // CHUNK_BYTES))


def seal_of(checksums: Sequence[int], table: bytes) -> bytes:
    """What ties a part's stream file to its videos in the manifest, and to its frame table."""
    listed = np.array(checksums, "<u4").tobytes()
    return hashlib.blake2b(listed + table, digest_size=SEAL_BYTES).digest()


class Layout(NamedTuple):
    """An array's name, type and the shape of one row. Arrays grow along their first axis."""

    name: str
    dtype: str
    row: tuple[int, ...]

    @property
    def row_bytes(self) -> int:
        return np.dtype(self.dtype).itemsize * math.prod(self.row)

    def shard_path(self, group: Any) -> Any:
        return group.joinpath(self.name, "c", "0", *"0" * len(self.row))

    def _metadata(self, num_bytes: int, byte_order: dict[str, Any]) -> dict[str, Any]:
        whole, shard, chunk = (
            [size // self.row_bytes, *self.row]
            for size in (num_bytes, count_chunks(num_bytes) * CHUNK_BYTES, CHUNK_BYTES)
        )
        zstd = {"name": "zstd", "configuration": {"level": 1, "checksum": True}}
        sharding = {
            "chunk_shape": chunk,
            "codecs": [byte_order, zstd],
            "index_codecs": [_LITTLE, {"name": "crc32c"}],
            "index_location": "end",
        }
        return {
            "shape": whole,
            "data_type": self.dtype,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": shard}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
            "fill_value": 0,
            "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
            "attributes": {},
            "zarr_format": 3,
            "node_type": "array",
            "storage_transformers": [],
        }

    def write_metadata(self, group: Path, num_bytes: int) -> None:
        """Write what zarr-python 3.1 would. That needs Python 3.11, and a build must not."""
        metadata = self._metadata(num_bytes, _ONE_BYTE if self.dtype == "uint8" else _LITTLE)
        (group / self.name / METADATA).write_bytes(json.dumps(metadata, indent=2).encode())

    def check_metadata(self, group: StorePath, num_bytes: int) -> None:
        """Refuse an array that zarr-python would read in another way than ntukit does."""
        path, expected = group / self.name / METADATA, self._metadata(num_bytes, _LITTLE)
        try:
            found = dict(json.loads(retrying(path, path.read_bytes), object_hook=_with_byte_order))
        except (ValueError, TypeError) as error:
            raise damaged(path, error) from error
        for key in sorted({*expected, *found} - {"attributes"}):
            ours, theirs = expected.get(key, []), found.get(key)
            both_unset = ours == [] and not theirs
            if ours != theirs and not both_unset:
                raise damaged(path, f"its {key!r} entry is not one that ntukit writes")


def _with_byte_order(node: dict[str, Any]) -> dict[str, Any]:
    return _LITTLE if node == _ONE_BYTE else node


STREAM = Layout("stream", "uint8", ())
FRAMES = Layout("frames", "uint32", (2,))
JOINT_ROWS = Layout("joints", "float32", (4,))
