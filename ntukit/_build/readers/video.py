"""Reading a copy of a video, from files or from a store, as the frames that a new store keeps."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import os
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import IO, Any

import numpy as np

from ntukit._build import limits
from ntukit._build.copies import ONE_FILE, Copy, Slot
from ntukit._build.files import File, blaming, ending_of
from ntukit._build.readers.arrays import Choice, FileArray
from ntukit._build.readers.frames import Collector, check_declared, check_is_video
from ntukit._build.readers.grid import recover_depth
from ntukit._build.readers.hdf5 import read_hdf5
from ntukit._build.readers.images import read_pgm, read_tiff
from ntukit._build.readers.mat import read_mat
from ntukit._build.readers.msr_bin import read_bin
from ntukit._build.readers.npy import read_numpy
from ntukit._build.readers.pcd import read_pcd
from ntukit._build.readers.ply import read_ply
from ntukit._build.readers.png import decode_png
from ntukit._core.arrays import Array
from ntukit._core.camera import check_centre
from ntukit._core.errors import SourceError
from ntukit._core.frames import DepthFrame, Frame, check_unit, count_points
from ntukit._core.no_point import NoPoint
from ntukit._datasets.own import OWN
from ntukit._store.codec.decoded import decode
from ntukit._store.codec.records import Record
from ntukit._store.files.damage import DamageError
from ntukit._store.manifest import MASKED, UNMASKED
from ntukit._store.part import Part
from ntukit._store.spec import NO_CAMERA, Geometry, Spec

VIDEO_READERS: dict[str, Callable[[IO[bytes], int, Choice], FileArray]] = {
    ".npy": read_numpy,
    ".npz": read_numpy,
    ".h5": read_hdf5,
    ".hdf5": read_hdf5,
    ".mat": read_mat,
    ".bin": read_bin,
    ".tif": read_tiff,
    ".tiff": read_tiff,
}
_READERS = {**VIDEO_READERS, ".ply": read_ply, ".pcd": read_pcd, ".pgm": read_pgm}


@dataclasses.dataclass
class SourceVideo:
    frames: Iterable[Frame]  # to be gone through once
    geometry: Geometry | None = None  # None where any will do: for xyz, and for no point at all
    source_bytes: int = 0
    origin: str = ""  # see PartEntry
    from_depth_maps: bool = False
    notes: Collection[str] = ()
    records: list[Record] | None = None  # if it is stored already in the form that is wanted
    file_arrays: Sequence[Array] | None = None  # if they are all that its file holds


class VideoReader:
    """Reads copies for a store of one spec. Spans that follow each other share one open file."""

    def __init__(self, spec: Spec) -> None:
        self._spec, self._open_files = spec, contextlib.ExitStack()
        self._recording: tuple[object, Any] = (None, None)  # the last one: its place, its content
        self._parts: dict[str, Part] = {}

    def close(self) -> None:
        self._recording = None, None
        self._open_files.close()

    def read(
        self, copy: Copy, files: list[File], is_new: bool, most_files: int | None = None
    ) -> SourceVideo:
        """A stored video is read as it once was. Only a new one is refused for its camera."""
        if copy.slot:
            with blaming(copy):
                return self._from_store(copy, copy.slot, most_files)
        collected, source_bytes = Collector(self._spec, copy.no_point), sum(f.size for f in files)
        origin, file_arrays = copy.kind if copy.kind in (MASKED, UNMASKED) else "", None
        for file in files[:most_files]:
            with blaming(copy.describe(file.path)):
                if copy.kind == ONE_FILE:
                    origin, file_arrays = self._add_video(collected, copy, file)
                else:
                    self._add_frame(collected, copy, file)
        with blaming(copy):
            if len(files[:most_files]) == len(files):
                collected.check_not_small_maps()
            if is_new and collected.shape and self._spec.dataset is OWN:
                _check_camera(collected.frames, collected.shape, self._spec)
            frames, geometry = _for_store(collected.frames, collected.shape, self._spec)
        is_depth, notes = collected.shape is not None, collected.notes
        return SourceVideo(
            frames, geometry, source_bytes, origin, is_depth, notes, file_arrays=file_arrays
        )

    def _open(self, file: File, choice: Choice) -> FileArray:
        self.close()
        stream, ending = self._open_files.enter_context(file.open()), ending_of(file.path)
        if file.in_zip and ending not in (".npy", ".bin"):  # The others need to seek.
            limits.ARRAY_BYTES.check(file.size)
            stream = io.BytesIO(stream.read(file.size))
        array = _READERS[ending](stream, file.size, choice)
        self._recording = (file, choice), array
        return array

    def _add_frame(self, collected: Collector, copy: Copy, file: File) -> None:
        if ending_of(file.path) == ".png":
            limits.PNG_BYTES.check(file.size)
            collected.add(decode_png(file.read()), is_image=True)
            return
        choice = Choice(copy.key, is_video=False)
        if copy.key and (
            "#" in copy.key or copy.key.lower() in os.path.basename(file.path).lower()
        ):
            # It has chosen the series, and may also name one of several arrays.
            choice = Choice(None, [copy.key], is_video=False)
        array = self._open(file, choice)
        check_declared(array, None)
        collected.add(np.asarray(array.read(slice(None))), array.is_image)

    def _add_video(
        self, collected: Collector, copy: Copy, file: File
    ) -> tuple[str, Sequence[Array] | None]:
        """Return the video's origin, and the file's arrays if it holds nothing else."""
        choice, (place, array) = Choice(copy.key, self._spec.dataset.array_keys), self._recording
        if place != (file, choice):
            array = self._open(file, choice)
        if len(array.shape) > 2:
            check_declared(array, 1)
        check_is_video(array, self._spec, frames_last=ending_of(file.path) == ".mat")
        span = copy.frames_among(array.shape[0])
        check_declared(array, span.stop - span.start)
        try:
            arrays = array.read(span)
        except BaseException:
            self.close()  # The next span must not go on from the middle of the file.
            raise
        for values in arrays:
            collected.add(values, array.is_image)
        origin = ""
        if array.form and collected.shape is None:
            clouds: list[Any] = collected.frames
            with_points = {cloud.dtype for cloud in clouds if len(cloud)} or {clouds[0].dtype}
            origin = str(array.form._replace(dtype=np.result_type(*with_points).name))
        return origin, arrays if array.is_alone else None

    def _from_store(self, copy: Copy, slot: Slot, most_frames: int | None) -> SourceVideo:
        source, spec, records = slot.spec, self._spec, self._records(slot)
        records = records[copy.frames_among(len(records))][:most_frames]
        frames: Iterable[Any] = (_decoded(record, source) for record in records)
        video = SourceVideo(frames, source.geometry, slot.entry.source_bytes[slot.number])
        if spec.dataset is source.dataset:
            video.origin = slot.entry.origins[slot.number]
        if (invalid := copy.no_point.value) is not None and invalid != slot.no_point.value:
            frames = [_without_depth(frame, invalid, source) for frame in frames]
        elif source == spec:
            video.records = records
            return video
        if source.xyz:
            if spec.dataset is not source.dataset:  # Its loader's factor is a part of its unit.
                frames = (cloud.astype(float) * source.dataset.loader_scale for cloud in frames)
            video.frames, video.geometry = _for_store(list(frames), None, spec)
        elif spec.dataset is not source.dataset:  # A table has made them recordings of its own.
            _check_camera(frames := list(frames), source.grid.shape, spec)
            video.frames, video.geometry = _for_store(frames, source.grid.shape, spec)
        elif spec.xyz:
            video.frames, video.geometry = _as_clouds(frames, source.grid, source), None
        else:
            video.frames = frames
        return video

    def _records(self, slot: Slot) -> list[Record]:
        """Damage is the source's, and not that of the store in hand."""
        place = folder, _ = str(slot.folder), slot.number
        if self._recording[0] != place:
            self.close()
            try:
                if folder not in self._parts:
                    self._parts[folder] = Part(slot.folder, slot.entry, slot.spec)
                self._recording = place, self._parts[folder].records(slot.number)
            except DamageError as error:
                raise SourceError(str(error)) from None
        records: list[Record] = self._recording[1]
        return records


def _decoded(record: Record, spec: Spec) -> Frame:
    if (frame := decode(record, spec.settings, spec.area)) is None:
        raise SourceError("a frame's record in the source store is invalid.")
    return frame


def _without_depth(frame: Frame, invalid: float, source: Spec) -> Frame:
    """`invalid` is in the unit of the files that the source store was built from."""
    if not isinstance(frame, DepthFrame):
        return NoPoint(invalid).thin_cloud(frame)
    is_valid = frame.depths != round(invalid * source.depth_unit_mm / source.unit_mm)
    return DepthFrame(frame.pixels[is_valid], frame.depths[is_valid])


def _check_camera(frames: Sequence[Any], shape: tuple[int, ...], spec: Spec) -> None:
    assert spec.intrinsics
    try:
        if spec.geometry is None:  # Or else its frames must have the store's size.
            check_centre(spec.intrinsics[2:], shape, "--intrinsics")
        check_unit((frame.depths for frame in frames), spec.unit_mm, "--depth-unit-mm")
    except ValueError as error:
        raise SourceError(f"{error}.") from None


def _as_clouds(frames: Iterable[Any], geometry: Geometry, spec: Spec) -> list[Frame]:
    if geometry.camera == NO_CAMERA:
        raise SourceError(f"no camera is known for its frames of {geometry}. Leave out --encoding.")
    return [spec.file_cloud(frame, geometry) for frame in frames]


def _for_store(
    frames: Sequence[Any], shape: tuple[int, ...] | None, spec: Spec
) -> tuple[Sequence[Frame], Geometry | None]:
    """Depth maps of this shape, or clouds, in the store's encoding."""
    if shape is not None:
        geometry = spec.depth_map_geometry(shape)
        return (_as_clouds(frames, geometry, spec), None) if spec.xyz else (frames, geometry)
    # A user's clouds tell no frame size, so they have no grid until a depth map gives one.
    if spec.xyz or (spec.geometry is None and spec.dataset is OWN):
        return frames, None
    frames, geometry = recover_depth(frames, spec)
    return frames, geometry if any(map(count_points, frames)) else None
