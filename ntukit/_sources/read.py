"""Reading a copy of a video as frames."""

from __future__ import annotations

import io
import os
from typing import NamedTuple

from ntukit._core.errors import SourceError
from ntukit._core.frames import DepthFrame, Frame, frame_of
from ntukit._sources import limits
from ntukit._sources.clouds import read_clouds
from ntukit._sources.copies import CLOUDS, Copy, File, SourceFiles, blaming, display, frame_file
from ntukit._sources.grid import recover_depth
from ntukit._sources.png import decode_png
from ntukit._store.spec import Geometry, Spec


class SourceVideo(NamedTuple):
    frames: list[Frame]
    geometry: Geometry | None  # None where any will do: for xyz, and for clouds without a point


def read_video(
    sources: SourceFiles,
    copy: Copy,
    files: list[File],
    spec: Spec,
    most_pngs: int | None = None,
) -> SourceVideo:
    """A copy's frames in the form that a store of this spec keeps.

    Clouds are tried against its geometry first. `most_pngs` stops a look early.
    """
    if copy.kind != CLOUDS:
        with blaming(copy):
            ordered = _in_order(files)
        frames, geometry = _read_pngs(sources, copy, ordered[:most_pngs])
        if spec.xyz:
            return SourceVideo([geometry.legacy_cloud(frame) for frame in frames], None)
        return SourceVideo([*frames], geometry)
    with blaming(copy), sources.open(copy, files[0]) as file:
        limits.CLOUD_BYTES.check(files[0].size)
        # Seeking backwards in a zip's member would inflate it again each time.
        source = io.BytesIO(file.read(files[0].size)) if copy.archive else file
        clouds = read_clouds(source, files[0].size)
        if spec.xyz:
            return SourceVideo([*clouds], None)
        frames, geometry = recover_depth(clouds, spec.geometry or Geometry())
    return SourceVideo([*frames], geometry if any(map(len, clouds)) else None)


def _in_order(files: list[File]) -> list[File]:
    limits.VIDEO_FRAMES.check(len(files))
    numbered: dict[int, File] = {}
    for file in files:
        _, number = frame_file(os.path.basename(file.path)) or ("", 0)
        if number in numbered:
            twins = " and ".join(os.path.basename(f.path) for f in (numbered[number], file))
            raise SourceError(f"{twins} are both frame {number}. Remove one of them.")
        numbered[number] = file
    first = 0 if 0 in numbered else 1
    numbers = range(first, first + len(files))
    for number in numbers:
        if number not in numbered:
            raise SourceError(
                f"there is a gap in its frame numbers: frame {number} is missing, and they go "
                f"up to {max(numbered)}. Extract or download the video again."
            )
    return [numbered[number] for number in numbers]


def _read_pngs(
    sources: SourceFiles, copy: Copy, files: list[File]
) -> tuple[list[DepthFrame], Geometry]:
    frames, shape, points = [], None, 0
    for file in files:
        with blaming(display(copy.archive, file.path)):
            limits.PNG_BYTES.check(file.size)
            with sources.open(copy, file) as stream:
                image = decode_png(stream.read(file.size))
            shape = shape or image.shape
            if image.shape != shape:
                raise SourceError(
                    f"frames of mixed size: this one is {image.shape[1]} x {image.shape[0]}, and "
                    f"the first is {shape[1]} x {shape[0]}. Use the original depth maps."
                )
            frames.append(frame_of(image))
            points += len(frames[-1].pixels)
            limits.VIDEO_POINTS.check(points)
    return frames, Geometry(*image.shape)
