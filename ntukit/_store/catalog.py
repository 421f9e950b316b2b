"""A store's videos as arrays, and its parts, each loaded when it is first read."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import shlex
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.errors import StoreError, UnknownVideoError
from ntukit._core.threads import map_on_threads
from ntukit._datasets.dataset import VideoTable
from ntukit._datasets.ntu import NTU
from ntukit._store.codec.zstd import CHUNK_BYTES
from ntukit._store.files.credentials import Access
from ntukit._store.files.damage import DamageError
from ntukit._store.files.file import File, let_go_below
from ntukit._store.files.paths import StorePath, VolumePath
from ntukit._store.files.roots import is_gone, readers_for, root_of
from ntukit._store.layout import count_chunks
from ntukit._store.manifest import PARTS, SKELETONS, Manifest, read_manifest
from ntukit._store.part import Part
from ntukit._store.skeletons import Skeletons

_LOCK = threading.Lock()
# A worker must not inherit the lock from a thread that held it.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release
    )


class Tables(NamedTuple):
    """The parts' tables end to end, for kernels. Rows take memory once their part is loaded."""

    frames: Array  # points and detail of each frame
    chunks: Array  # offset and size of each chunk in its part's file
    first_frame: Array  # each video's first row in `frames`
    length: Array  # its frames
    first_chunk: Array  # its part's first row in `chunks`
    first_byte: Array  # where it starts in its part's stream


class Sizes(NamedTuple):
    """The largest of each thing in the parts loaded so far."""

    video_frames: int = 0
    frame_points: int = 0
    record_bytes: int = 0
    span_bytes: int = 0


class Catalog:
    """Numbers the videos in name order. Columns such as `frames` have one entry per number."""

    def __init__(
        self, path: StorePath | str, manifest: Manifest, access: str | None = None
    ) -> None:
        self.path = root_of(path, access) if isinstance(path, str) else path
        self.access = access and Access(access)
        self.manifest, self.spec = manifest, manifest.spec
        self.dataset, entries = manifest.spec.dataset, manifest.parts
        listed = [name for entry in entries for name in entry.videos]
        latest = {name: row for row, name in enumerate(listed)}
        self.names = sorted(latest)
        self._numbers = {name: number for number, name in enumerate(self.names)}
        rows = np.array([latest[name] for name in self.names], np.int64)

        def column(field: str) -> Array:
            return np.array([x for entry in entries for x in getattr(entry, field)], np.int64)[rows]

        self.frames, self.points = column("frames"), column("points")
        self.usable_frames = np.where(self.points > 0, self.frames, 0)  # No points, no clips.
        self.checksums, self.source_bytes = column("checksums"), column("source_bytes")
        first_videos = np.cumsum([0] + [len(entry.videos) for entry in entries])
        self.part_of = np.searchsorted(first_videos, rows, "right") - 1
        self.slot_of = rows - first_videos[self.part_of]

        self._first_frames = np.cumsum([0] + [sum(entry.frames) for entry in entries])
        self._first_chunks = np.cumsum([0] + [count_chunks(e.stream_bytes) for e in entries])
        self.tables = Tables(
            frames=np.zeros((self._first_frames[-1], 2), np.uint32),
            chunks=np.zeros((self._first_chunks[-1], 2), np.int64),
            first_frame=np.zeros(len(rows), np.int64),
            length=self.frames,
            first_chunk=self._first_chunks[self.part_of],
            first_byte=np.zeros(len(rows), np.int64),
        )
        self.largest = Sizes()
        # Like `tables`, these two wait for `load`.
        self.has_empty_even = np.zeros(len(rows), bool)
        self.decoded_words = np.zeros((len(rows), 2), np.int64)  # of the even frames, and of all
        self._parts: dict[int, Part] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        path = str(self.path) if isinstance(self.path, Path) else self.path  # for any system
        return Catalog, (path, self.manifest, self.access)

    @functools.cached_property
    def fingerprint(self) -> str:
        """Two catalogs with the same one have the same bytes in the same files."""
        path = self.path.resolve() if isinstance(self.path, Path) else self.path
        parts = [(e.name, e.stored_bytes, e.videos, e.checksums) for e in self.manifest.parts]
        return hashlib.blake2b(ascii((str(path), parts)).encode(), digest_size=12).hexdigest()

    @functools.cached_property
    def table(self) -> VideoTable:
        """The videos' labels, subjects and so on, by number."""
        return (self.manifest.rows or self.dataset).tabulate(self.names)

    @functools.cached_property
    def skeletons(self) -> Skeletons:
        return Skeletons(self.path, self.manifest.skeletons)

    def need_skeletons(self, purpose: str) -> None:
        if not self.skeletons:
            why, out = self.spec.why_no_skeletons, shlex.quote(str(self.path))
            raise StoreError(
                f"{purpose} needs skeletons, and {self.path} has none. "
                + (why or f"Add them: ntukit preprocess --skeletons SOURCE... --out {out}")
            )

    def skeleton(self, video: int) -> Array:
        """See `_datasets/body.py`. A video without one has no actor."""
        try:
            return self.skeletons.read(self.names[video], int(self.frames[video]))
        except DamageError:
            with self.reading(video):  # It is slow to enter for each clip.
                raise

    @property
    def stored_bytes(self) -> int:
        manifest = self.manifest
        return sum(e.stored_bytes for each in (manifest.parts, manifest.skeletons) for e in each)

    @property
    def class_names(self) -> list[str]:
        """By label. An NTU store without NTU120's actions has 60."""
        if self.manifest.rows:
            return self.manifest.rows.class_names()
        few = self.dataset is NTU and self.table["label"].max() < 60
        return self.dataset.class_names[: 60 if few else None]

    def find_name(self, text: str) -> str:
        """The name that a user means, who may type it in any case or with a file's suffix."""
        return text if text in self else self.dataset.find_name(text) or text

    def table_of(self, names: Iterable[str]) -> VideoTable:
        return self.table.take([self.number(name) for name in names])

    def __contains__(self, name: object) -> bool:
        return name in self._numbers

    def number(self, name: str) -> int:
        if name not in self._numbers:
            cause = self.manifest.missing.get(name)
            hint = f"; it was left out of the build: {cause}" if cause else ""
            raise UnknownVideoError(f"{self.path} has no video {name!r}{hint}")
        return self._numbers[name]

    def estimate_stored_bytes(self, videos: Array, whole: Array) -> int:
        """About what these videos take on disk, without reading a part.

        Where `whole` is false, only the even frames count.
        """
        per_point = np.array([e.stored_bytes / max(sum(e.points), 1) for e in self.manifest.parts])
        sizes, frames = per_point[self.part_of[videos]] * self.points[videos], self.frames[videos]
        halves = np.minimum(sizes * ((frames + 1) // 2) / frames + CHUNK_BYTES, sizes)
        return int(np.where(whole, sizes, halves).sum())

    def locate(self, video: int) -> tuple[Part, int]:
        """A video's part and its slot there."""
        number = int(self.part_of[video])
        if number not in self._parts:
            with self.reading(video):
                self._load(number)
        return self._parts[number], int(self.slot_of[video])

    def load(self, videos: Array) -> None:
        """Fill these videos' rows of `tables`."""
        if len(self._parts) < len(self.manifest.parts):
            firsts = videos[np.unique(self.part_of[videos], return_index=True)[1]].tolist()
            absent = [video for video in firsts if self.part_of[video] not in self._parts]
            if absent:
                map_on_threads(self.locate, absent, self.readers)

    @property
    def readers(self) -> int:
        """How many reads should be under way at once."""
        return readers_for(self.path)

    def close(self) -> None:
        for group in (PARTS, SKELETONS):
            let_go_below(self.path / group)
        if isinstance(self.path, VolumePath):
            self.path.volume.close()

    def _load(self, number: int) -> None:
        entry = self.manifest.parts[number]
        is_folder = isinstance(self.path, Path)  # Only there can a Zarr writer have changed a part.
        part = Part(self.path / PARTS / entry.name, entry, self.spec, thorough=is_folder)
        frames = self.tables.frames[self._first_frames[number] : self._first_frames[number + 1]]
        chunks = self.tables.chunks[self._first_chunks[number] : self._first_chunks[number + 1]]
        frames[:], chunks[:] = part.table, part.stream.index
        part.table, part.stream.index = frames, chunks  # One copy is enough.
        videos = np.flatnonzero(self.part_of == number)
        slots = self.slot_of[videos]
        self.tables.first_frame[videos] = self._first_frames[number] + part.first_rows[slots]
        self.tables.first_byte[videos] = part.first_bytes[slots]
        self.has_empty_even[videos] = part.has_empty_even[slots]
        self.decoded_words[videos] = part.decoded_words[slots]
        span = max(part.span(slot)[1] for slot in range(len(entry.videos)))
        sizes = Sizes(max(entry.frames), part.largest_frame, part.largest_record, span)
        with _LOCK:
            self.largest = Sizes(*map(max, self.largest, sizes))
            self._parts[number] = part

    def file(self, video: int) -> File:
        """The file that holds a video."""
        stream = self.locate(video)[0].stream
        with self.reading(video):
            return stream.file()

    @contextlib.contextmanager
    def reading(self, video: int) -> Iterator[None]:
        """To a store that is open, a repair or a move of its folder looks like damage."""
        try:
            yield
        except DamageError as error:
            name = self.names[video]
            if is_gone(self.path):
                raise StoreError(
                    f"Cannot read {name}: {self.path} has been moved, renamed, deleted or "
                    "unmounted since it was opened. Open the store where it is now."
                ) from None
            if not self._has_moved(video):
                raise DamageError(f"Cannot read {name}: {error}") from None
            raise StoreError(
                f"{self.path} has been repaired or built anew since it was opened, so {name} "
                "has moved. Open the store again."
            ) from None

    def _has_moved(self, video: int) -> bool:
        """Whether the manifest now lists this video, or some skeletons, in another part."""
        try:
            manifest = read_manifest(self.path)
        except DamageError:
            return False
        then = self.manifest.parts[self.part_of[video]]
        now = [entry for entry in manifest.parts if self.names[video] in entry.videos]
        if not now or (now[-1].name, now[-1].checksums) != (then.name, then.checksums):
            return True
        return any(each not in manifest.skeletons for each in self.manifest.skeletons)
