"""The two kinds of part, depth and skeletons: all in which their builds differ."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, Callable, ClassVar, Union

import numpy as np

from ntukit._build import limits
from ntukit._build.copies import Copy, Slot
from ntukit._build.files import File, blaming
from ntukit._build.lossy import apply_loss
from ntukit._build.readers.skeleton import read_skeleton
from ntukit._build.readers.video import SourceVideo, VideoReader
from ntukit._core.errors import SourceError
from ntukit._core.frames import Frame
from ntukit._datasets.own import TableRows
from ntukit._store.codec.records import encode
from ntukit._store.files.damage import DamageError
from ntukit._store.manifest import PARTS, SKELETONS, Manifest
from ntukit._store.part import Part
from ntukit._store.skeletons import SkeletonPart
from ntukit._store.spec import Geometry, Spec
from ntukit._store.writer import PartWriter, SkeletonWriter, checksum_of, skeleton_checksum

# Takes a copy, its files and whether it is new. Gives the frames as a store would hold them.
ReadCopy = Callable[[Copy, "list[File]", bool], SourceVideo]


def other_geometry(copy: Copy, found: Geometry | None, geometry: Geometry | None) -> str:
    return (
        f"{copy}: it has {found}, but the store has {geometry}. "
        "Sources that disagree need separate stores."
    )


def _check_repair(copy: Copy, checksum: int, replaced: Slot | None) -> None:
    if replaced and replaced.checksum != checksum:
        raise SourceError(
            f"{copy}: it is not what the store held as {copy.name}, so it cannot repair that. "
            "Give the original."
        )


@dataclasses.dataclass
class Depth:
    group: ClassVar[str] = PARTS
    noun: ClassVar[str] = "video"
    spec: Spec
    rows: TableRows | None = None

    def only(self, names: Collection[str]) -> Depth:
        """All that a task on these videos needs."""
        return Depth(self.spec, self.rows and self.rows.only(names))

    @contextlib.contextmanager
    def reader(self) -> Iterator[ReadCopy]:
        def read(copy: Copy, files: list[File], is_new: bool) -> SourceVideo:
            video, settings = videos.read(copy, files, is_new), self.spec.settings
            if not self._takes(video, is_new):
                raise SourceError(other_geometry(copy, video.geometry, self.spec.geometry))
            frames = enumerate(video.frames)
            video.frames = (apply_loss(frame, copy.name, t, settings) for t, frame in frames)
            return video

        with contextlib.closing(VideoReader(self.spec)) as videos:
            yield read

    def _takes(self, video: SourceVideo, is_new: bool) -> bool:
        """New depth maps stand for the default camera. Against a stored video, any will do."""
        found, ours = video.geometry, self.spec.geometry
        if found is None or ours is None or found.shape != ours.shape:
            return found is None
        is_usual_size = ours.shape == self.spec.dataset.frame_shape
        return found == ours or (video.from_depth_maps and not (is_new and is_usual_size))

    def open_part(self, slot: Slot) -> Callable[[int], Iterable[Frame]]:
        """Check a part's own files, and return the reader of its slots."""
        part = Part(slot.folder, slot.entry, self.spec, thorough=True)
        if slot.entry.stream_bytes == 0:
            part.stream.read(0, 1)  # The one chunk that belongs to no video.
        return part.frames

    def writer(self, folder: Path) -> PartWriter:
        return PartWriter(folder, self.spec, self.rows)

    def write(
        self, writer: Any, copy: Copy, video: SourceVideo, stamps: list[str], replaced: Slot | None
    ) -> None:
        records = video.records or [encode(frame, self.spec.settings) for frame in video.frames]
        origin, markers = video.origin, copy.no_point.markers
        if replaced:
            _check_repair(copy, checksum_of(records), replaced)
            origin, markers = replaced.entry.origins[replaced.number], replaced.no_point.markers
        writer.add(copy.name, records, video.source_bytes, stamps, origin, markers)


@dataclasses.dataclass
class Skeletons:
    """Here a frame is the joints of all actors at one moment."""

    group: ClassVar[str] = SKELETONS
    noun: ClassVar[str] = "skeleton"
    spec: Spec
    lengths: dict[str, int]  # the frames of each video

    @classmethod
    def of(cls, manifest: Manifest) -> Skeletons:
        pairs = (pair for entry in manifest.parts for pair in zip(entry.videos, entry.frames))
        return cls(manifest.spec, dict(pairs))

    def only(self, names: Collection[str]) -> Skeletons:
        return Skeletons(self.spec, {name: self.lengths[name] for name in names})

    @contextlib.contextmanager
    def reader(self) -> Iterator[ReadCopy]:
        parts: dict[str, SkeletonPart] = {}

        def read(copy: Copy, files: list[File], is_new: bool) -> SourceVideo:
            with blaming(copy):
                if slot := copy.slot:
                    if str(slot.folder) not in parts:
                        parts[str(slot.folder)] = SkeletonPart(slot.folder, slot.entry)
                    try:
                        skeleton = parts[str(slot.folder)].read(slot.number)
                    except DamageError as error:
                        raise SourceError(str(error)) from None
                else:
                    limits.SKELETON_BYTES.check(files[0].size)
                    skeleton = read_skeleton(files[0].read())
                if skeleton.shape[1] != self.lengths[copy.name]:
                    raise SourceError(
                        f"it has {skeleton.shape[1]:,} frames, and its video has "
                        f"{self.lengths[copy.name]:,}. Use the original files of both."
                    )
            return SourceVideo(skeleton.swapaxes(0, 1))

        yield read

    def open_part(self, slot: Slot) -> Callable[[int], Iterable[Frame]]:
        part = SkeletonPart(slot.folder, slot.entry)
        part.check_files()
        return lambda number: part.read(number).swapaxes(0, 1)

    def writer(self, folder: Path) -> SkeletonWriter:
        return SkeletonWriter(folder, self.spec)

    def write(
        self, writer: Any, copy: Copy, video: SourceVideo, stamps: list[str], replaced: Slot | None
    ) -> None:
        skeleton = np.asarray(video.frames).swapaxes(0, 1)
        if replaced:
            _check_repair(copy, skeleton_checksum(skeleton), replaced)
        writer.add(copy.name, skeleton, stamps)


Kind = Union[Depth, Skeletons]
