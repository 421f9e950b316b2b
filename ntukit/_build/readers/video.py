"""Reading a copy of a video as frames."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Sequence
from typing import IO, Any, NamedTuple

import numpy as np

from ntukit._build import limits
from ntukit._build.copies import ONE_FILE, Copy, File, SourceFiles, blaming
from ntukit._build.readers.arrays import Choice, Contents
from ntukit._build.readers.frames import Collector, Remarks
from ntukit._build.readers.grid import recover_depth
from ntukit._build.readers.hdf5 import read_hdf5
from ntukit._build.readers.images import read_image
from ntukit._build.readers.mat import read_mat
from ntukit._build.readers.msr_bin import read_bin
from ntukit._build.readers.npy import read_numpy
from ntukit._build.readers.pcd import read_pcd
from ntukit._build.readers.ply import read_ply
from ntukit._build.readers.png import decode_png
from ntukit._build.readers.stacks import frames_of
from ntukit._core.errors import SourceError
from ntukit._core.frames import Frame, count_points
from ntukit._datasets.own import OWN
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
    ".tif": read_image,
    ".tiff": read_image,
}
_OF_ONE_FRAME = {".ply": read_ply, ".pcd": read_pcd, ".pgm": read_image}
_IMAGES = (".png", ".pgm", ".tif", ".tiff")


class SourceVideo(NamedTuple):
    frames: list[Frame]
    geometry: Geometry | None  # None where any will do: for xyz, and for clouds without a point
    from_depth_maps: bool
    left_out: list[str]  # what else its files hold
    remarks: Remarks


def read_video(
    sources: SourceFiles, copy: Copy, files: list[File], spec: Spec, most_files: int | None = None
) -> SourceVideo:
    """A copy's frames in the form that a store of this spec keeps.

    Clouds are tried against its geometry first. It reads at most `most_files` files.
    """
    video, left_out = Collector(spec, copy.invalid), {}
    if copy.slot:
        with blaming(copy):
            records = sources.records(copy.slot)
            wanted = [records[t] for t in copy.frames_among(len(records))][:most_files]
            return _read_stored(video, wanted, copy.slot.spec, spec)
    for file in files[:most_files]:
        with blaming(copy.place(file.path)):
            contents = _read_file(sources, copy, file, spec)
            left_out.update(dict.fromkeys(contents.left_out))
            arrays = _span_of(copy, contents, spec) if copy.kind == ONE_FILE else [contents.values]
            for values in arrays:
                video.add(np.asarray(values), file.path.lower().endswith(_IMAGES))
    left_out.update(dict.fromkeys(remark.loss for remark in video.remarks if remark.loss))
    if copy.span:
        left_out["the frames outside a row's span"] = None
    with blaming(copy):
        frames, geometry = _for_store(video, spec)
    is_depth = video.shape is not None
    return SourceVideo(list(frames), geometry, is_depth, list(left_out), video.remarks)


def _span_of(copy: Copy, contents: Contents, spec: Spec) -> Any:
    frames = frames_of(contents, spec)
    span = copy.frames_among(contents.frames or len(frames))
    return frames if contents.frames else frames[span.start : span.stop]


def _read_stored(video: Collector, records: list[Record], source: Spec, spec: Spec) -> SourceVideo:
    for record in records:
        if (frame := decode(record, source.settings, source.area)) is None:
            raise SourceError("a frame's record is invalid.")
        video.add_stored(frame, source.depth_unit_mm / source.unit_mm)
    if source.xyz:
        frames, geometry = _for_store(video, spec)
    elif spec.dataset is not source.dataset:  # A table has made them recordings of its own.
        video.shape = source.grid.shape
        frames, geometry = _for_store(video, spec)
    elif spec.xyz:
        frames, geometry = [source.file_cloud(f, source.grid) for f in video.frames], None  # type: ignore[arg-type]
    else:
        frames, geometry = video.frames, source.grid
    return SourceVideo(list(frames), geometry, False, [], {})


def _read_file(sources: SourceFiles, copy: Copy, file: File, spec: Spec) -> Contents:
    if (ending := os.path.splitext(file.path)[1].lower()) == ".png":
        limits.PNG_BYTES.check(file.size)
        return Contents(decode_png(sources.read(copy, file)))
    key, span = copy.key, None
    if copy.span and copy.kind == ONE_FILE:
        first, last = copy.span
        span = slice(first, None if last is None else last + 1)
    if copy.archive or not span:
        limits.ARRAY_BYTES.check(file.size)
    if key and copy.kind != ONE_FILE and key in os.path.basename(file.path):
        key = None  # It has chosen the series, and may also name one of several arrays.
    usual = spec.dataset.array_keys if key == copy.key else [copy.key or ""]
    with sources.open(copy, file) as stream:
        # Seeking backwards in a zip's member would inflate it again each time.
        seekable = io.BytesIO(stream.read(file.size)) if copy.archive else stream
        return {**READERS, **_OF_ONE_FRAME}[ending](seekable, file.size, Choice(key, usual, span))


def _for_store(video: Collector, spec: Spec) -> tuple[Sequence[Frame], Geometry | None]:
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
