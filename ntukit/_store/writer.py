"""Writing a part. Its shards are streamed, since zarr-python would hold each whole in memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

import deflate
import google_crc32c
import numpy as np

from ntukit._core.arrays import Array
from ntukit._datasets.own import TableRows
from ntukit._store.codec.records import Record, in_stream_order
from ntukit._store.codec.zstd import CHUNK_BYTES, compress, leave_uncoded
from ntukit._store.files.publish import sync_tree, tree_size
from ntukit._store.layout import FRAMES, JOINT_ROWS, STREAM, Layout, seal_of
from ntukit._store.manifest import FileForm, Manifest, PartEntry, SkeletonEntry, write_manifest
from ntukit._store.spec import Spec


def stored_size(data: bytes) -> int:
    """The room that these bytes take in an array."""
    return sum(
        len(compress(data[at : at + CHUNK_BYTES])) for at in range(0, len(data), CHUNK_BYTES)
    )


class _ShardWriter:
    """Appends bytes to a new array, holding less than one chunk of them."""

    def __init__(
        self, group: Path, layout: Layout, encode: Callable[[bytes], bytes] = compress
    ) -> None:
        self._group, self._layout, self._encode = group, layout, encode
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
        self._sizes.append(self._file.write(self._encode(bytes(self._pending[:CHUNK_BYTES]))))
        del self._pending[:CHUNK_BYTES]

    def finish(self, seal: bytes = b"") -> None:
        if self._pending or not self._sizes:
            self._write_chunk()
        sizes = np.array(self._sizes)
        index = np.stack([sizes.cumsum() - sizes, sizes], axis=1).astype("<u8").tobytes()
        self._file.write(seal + index + google_crc32c.value(index).to_bytes(4, "little"))
        self.close()
        self._layout.write_metadata(self._group, self.num_bytes)

    def close(self) -> None:
        self._file.close()


def checksum_of(records: Sequence[Record]) -> int:
    checksum = 0
    for piece in in_stream_order(records):
        checksum = deflate.crc32(piece.data, checksum)
    return checksum


def skeleton_checksum(skeleton: Array) -> int:
    return int(deflate.crc32(skeleton.astype("<f4").tobytes()))


class PartWriter:
    """Writes one part into an empty folder, which a rename can then publish."""

    def __init__(self, folder: Path, spec: Spec, rows: TableRows | None = None) -> None:
        self._folder, self._entry = folder, PartEntry()
        self._table = bytearray()
        self._manifest = Manifest(spec, [self._entry], rows=rows)
        self._stream, self._frames = _ShardWriter(folder, STREAM), _ShardWriter(folder, FRAMES)

    def add(
        self,
        name: str,
        records: Sequence[Record],
        source_bytes: int,
        stamps: list[str],
        origin: str = "",
        drops_markers: bool = False,
    ) -> None:
        form = FileForm.of_origin(origin)
        if form and len({record.points for record in records}) > 1:  # It has lost some points.
            origin = str(FileForm(form.dtype))
        for piece in in_stream_order(records):
            self._stream.append(piece)
        rows = np.array([record[:2] for record in records], "<u4")
        self._frames.append(rows)
        self._table += rows.tobytes()
        self._entry.videos.append(name)
        self._entry.frames.append(len(records))
        self._entry.points.append(sum(record.points for record in records))
        self._entry.checksums.append(checksum_of(records))
        self._entry.source_bytes.append(source_bytes)
        self._entry.origins.append(origin)
        self._entry.drops_markers.append(drops_markers)
        self._manifest.stamps[name] = stamps

    def finish(self) -> PartEntry:
        self._stream.finish(seal_of(self._entry.checksums, bytes(self._table)))
        self._frames.finish()
        self._entry.stream_bytes = self._stream.num_bytes
        self._entry.stored_bytes = tree_size(self._folder)
        if self._manifest.rows:
            self._manifest.rows = self._manifest.rows.only(self._entry.videos)
        write_manifest(self._manifest, self._folder, self._folder)
        sync_tree(self._folder)
        return self._entry

    def close(self) -> None:
        try:
            self._stream.close()
        finally:
            self._frames.close()


class SkeletonWriter:
    """The same for a part of skeletons."""

    def __init__(self, folder: Path, spec: Spec) -> None:
        self._folder, self._entry = folder, SkeletonEntry()
        self._manifest = Manifest(spec, [], skeletons=[self._entry])
        self._joints = _ShardWriter(folder, JOINT_ROWS, leave_uncoded)

    def add(self, name: str, skeleton: Array, stamps: list[str]) -> None:
        self._joints.append(skeleton.astype("<f4"))
        self._entry.videos.append(name)
        self._entry.actors.append(skeleton.shape[0])
        self._entry.frames.append(skeleton.shape[1])
        self._entry.checksums.append(skeleton_checksum(skeleton))
        self._manifest.stamps[name] = stamps

    def finish(self) -> SkeletonEntry:
        self._joints.finish()
        self._entry.stored_bytes = tree_size(self._folder)
        write_manifest(self._manifest, self._folder, self._folder)
        sync_tree(self._folder)
        return self._entry

    def close(self) -> None:
        self._joints.close()
