"""Reading a copy of a video as frames."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Sequence
from typing import IO, NamedTuple

import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.errors import SourceError
from ntukit._core.frames import DepthFrame, Frame, as_depth_map, count_points, frame_of
from ntukit._datasets.own import OWN
from ntukit._sources import limits
from ntukit._sources.contents import Choice, Contents
from ntukit._sources.copies import ONE_FILE, Copy, File, SourceFiles, blaming, only_file
from ntukit._sources.grid import recover_depth
from ntukit._sources.hdf5 import read_hdf5
from ntukit._sources.mat import read_mat
from ntukit._sources.msr_bin import read_bin
from ntukit._sources.npy import read_numpy
from ntukit._sources.ply import read_ply
from ntukit._sources.png import decode_png
from ntukit._sources.stacks import as_cloud, frames_of, is_cloud
from ntukit._store.codec.decoded import decode
from ntukit._store.codec.records import Record
from ntukit._store.spec import Geometry, Spec

READERS: dict[str, Callable[[IO[bytes], int, Choice], Contents]] = {
    ".npy": read_numpy,
    ".npz": read_numpy,
    ".h5": read_hdf5,
    ".hdf5": read_hdf5,
    ".mat": read_mat,
    ".bin": read_bin,
    ".ply": read_ply,
}


class SourceVideo(NamedTuple):
    frames: list[Frame]
    geometry: Geometry | None  # None where any will do: for xyz, and for clouds without a point
    from_depth_maps: bool
    left_out: list[str]  # what else its files hold


class _Frames:
    """Collects a video's frames, which must be all clouds, or all depth maps of one size."""

    def __init__(self, spec: Spec) -> None:
        self.frames: list[Frame] = []
        self.shape: tuple[int, ...] | None = None  # of the depth maps
        self._spec, self._points = spec, 0

    def add(self, values: Array, is_png: bool = False) -> None:
        cloud = is_cloud(values) and not is_png
        frame = as_cloud(values, len(self.frames)) if cloud else self._as_depth(values)
        if self.frames and isinstance(self.frames[0], DepthFrame) == cloud:
            raise SourceError("its frames mix depth maps with clouds.")
        self.frames.append(frame)
        self._points += count_points(frame)
        limits.VIDEO_POINTS.check(self._points)

    def _as_depth(self, values: Array) -> DepthFrame:
        spec = self._spec
        if spec.dataset is OWN and spec.intrinsics is None:
            raise SourceError(
                f"its frames have shape {values.shape}, so they are depth maps and not (P, 3) "
                "clouds, and depth needs a camera. Give --intrinsics FX FY CX CY."
            )
        try:
            image = as_depth_map(values, spec.depth_unit_mm / spec.unit_mm)
        except ValueError as error:
            raise SourceError(f"frame {len(self.frames)}: {error}.") from None
        shape = self.shape = self.shape or image.shape
        if image.shape != shape:
            raise SourceError(
                f"frames of mixed size: this one is {image.shape[1]} x {image.shape[0]}, and "
                f"the first is {shape[1]} x {shape[0]}. Use the original depth maps."
            )
        return frame_of(image)


def read_video(
    sources: SourceFiles, copy: Copy, files: list[File], spec: Spec, most_files: int | None = None
) -> SourceVideo:
    """A copy's frames in the form that a store of this spec keeps.

    Clouds are tried against its geometry first. It reads at most `most_files` files.
    """
    if copy.slot:
        with blaming(copy):
            return _read_stored(sources.records(copy.slot)[:most_files], copy.slot.spec, spec)
    video, left_out = _Frames(spec), {}
    with blaming(copy):
        ordered = (
            [only_file(files)] if copy.kind == ONE_FILE else _in_order(copy, files)[:most_files]
        )
    for file in ordered:
        with blaming(copy.place(file.path)):
            is_png = file.path.lower().endswith(".png")
            contents = _read_file(sources, copy, file, spec, is_png)
            left_out.update(dict.fromkeys(contents.left_out))
            whole = copy.kind == ONE_FILE
            for values in frames_of(contents, spec) if whole else [np.asarray(contents.values)]:
                video.add(values, is_png)
    with blaming(copy):
        frames, geometry = _for_store(video, spec)
    return SourceVideo(list(frames), geometry, video.shape is not None, list(left_out))


def _read_stored(records: list[Record], source: Spec, spec: Spec) -> SourceVideo:
    decoded = [decode(record, source.settings, source.area) for record in records]
    video = _Frames(spec)
    video.frames = [frame for frame in decoded if frame is not None]
    if len(video.frames) < len(records):
        raise SourceError("a frame's record is invalid.")
    if source.xyz:
        frames, geometry = _for_store(video, spec)
    elif spec.dataset is not source.dataset:  # A table has made them recordings of its own.
        video.shape = source.grid.shape
        frames, geometry = _for_store(video, spec)
    elif spec.xyz:
        frames, geometry = [source.file_cloud(f, source.grid) for f in video.frames], None  # type: ignore[arg-type]
    else:
        frames, geometry = video.frames, source.grid
    return SourceVideo(list(frames), geometry, False, [])


def _read_file(sources: SourceFiles, copy: Copy, file: File, spec: Spec, is_png: bool) -> Contents:
    (limits.PNG_BYTES if is_png else limits.ARRAY_BYTES).check(file.size)
    if is_png:
        return Contents(decode_png(sources.read(copy, file)))
    with sources.open(copy, file) as stream:
        read = READERS[os.path.splitext(file.path)[1].lower()]
        # Seeking backwards in a zip's member would inflate it again each time.
        seekable = io.BytesIO(stream.read(file.size)) if copy.archive else stream
        return read(seekable, file.size, Choice(copy.key, spec.dataset.array_keys))


def _for_store(video: _Frames, spec: Spec) -> tuple[Sequence[Frame], Geometry | None]:
    if video.shape is not None:
        geometry = spec.depth_map_geometry(video.shape)
        if spec.xyz:
            return [spec.file_cloud(frame, geometry) for frame in video.frames], None  # type: ignore[arg-type]
        return video.frames, geometry
    # A user's clouds tell no frame size, so they have no grid until a depth map gives one.
    if spec.xyz or (spec.geometry is None and spec.dataset is OWN):
        return video.frames, None
    frames, geometry = recover_depth(video.frames, spec)  # type: ignore[arg-type]
    return frames, geometry if any(map(count_points, frames)) else None


def _in_order(copy: Copy, files: list[File]) -> list[File]:
    limits.VIDEO_FRAMES.check(len(files))
    numbered: dict[int, File] = {}
    for file in files:
        number = copy.frame_number(file.path) or 0
        if number in numbered:
            twins = " and ".join(os.path.basename(f.path) for f in (numbered[number], file))
            raise SourceError(f"{twins} are both frame {number}. Remove one of them.")
        numbered[number] = file
    first = min(numbered) if copy.row else min(*numbered, 1)  # A user's may begin anywhere.
    numbers = range(first, first + len(files))
    for number in numbers:
        if number not in numbered:
            way_out = "Number them in a row" if copy.row else "Extract or download the video again"
            raise SourceError(
                f"there is a gap in its frame numbers: frame {number} is missing, and they go "
                f"up to {max(numbered)}. {way_out}."
            )
    return [numbered[number] for number in numbers]
