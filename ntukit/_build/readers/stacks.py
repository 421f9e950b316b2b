"""Telling what a file's array is: depth maps or clouds, and which axis counts the frames."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ntukit._build.readers.arrays import Contents
from ntukit._core.arrays import Array
from ntukit._core.errors import SourceError
from ntukit._store.spec import Spec

_NEAR_CENTRE, _AT_CENTRE, _CLEARLY_BETTER = 0.15, 0.01, 0.05  # as shares of a frame's side
MOST_COLUMNS = 16  # of a cloud: x, y, z, and then colours, normals and so on


def frames_of(contents: Contents, spec: Spec) -> Array | list[Array]:
    """The video in a file, with its frames along the first axis."""
    values = contents.values
    if isinstance(values, np.ndarray):
        shape, last = values.shape, contents.frames_last
        values = np.moveaxis(values, -1, 0) if last and values.ndim else values
        if values.ndim != 3 and not (values.ndim == 4 and values.shape[3] <= MOST_COLUMNS):
            raise SourceError(
                f"this is no point-cloud video and no depth stack: its array has shape {shape}, "
                "and not (frames, points, 3) or (frames, height, width)."
            )
        if values.size and values.ndim == 3:
            read_as = contents.frames or len(values), *values.shape[1:]
            if not is_cloud(values[0], spec):
                _check_axes(read_as, shape, last, spec)
            elif not last and (values.dtype.kind != "f" or shape[2] > 3):
                _check_axes(read_as, shape, last, spec, as_clouds=True)
    if not (contents.frames or len(values)):
        raise SourceError("it has no frames.")
    return values


def _centre(spec: Spec) -> Sequence[float]:
    """Of the camera, or () if there is none."""
    camera = next(iter(spec.dataset.cameras.values()), None)
    return spec.intrinsics[2:] if spec.intrinsics else (camera.cx, camera.cy) if camera else ()


def is_cloud(frame: Array, spec: Spec, columns: int | None = None) -> bool:
    """A narrow, tall array is no depth map, unless the camera's centre lies within its width.

    `columns` are those of the clouds that came before it.
    """
    if frame.ndim == 3:
        return bool(3 <= frame.shape[2] <= MOST_COLUMNS)
    if frame.ndim != 2 or not 3 <= frame.shape[1] <= MOST_COLUMNS:
        return False
    (rows, width), centre = frame.shape, _centre(spec)
    is_tall = rows > 2 * width or not rows
    return width in (3, columns) or (is_tall and not (centre and 0 <= centre[0] <= width))


def check_not_points(shape: tuple[int, ...], spec: Spec) -> None:
    """Refuse a depth map that is more likely a cloud on its side, or one of x and y alone."""
    for thin, long, middle in zip(shape[::-1], shape, _centre(spec)):
        if len(shape) == 2 and 1 < thin <= MOST_COLUMNS and long > 8 * thin and middle > thin:
            raise SourceError(
                f"its frames have shape {shape}, which is no depth map of this camera. If they are "
                "clouds, save them as (points, 3)."
            )


def _check_axes(
    read_as: tuple[int, ...],
    shape: tuple[int, ...],
    last: bool,
    spec: Spec,
    as_clouds: bool = False,
) -> None:
    """Refuse a stack that its camera's centre fits in another order of axes too, or better."""
    if not (centre := _centre(spec)):
        return

    def off_centre(height: int, width: int) -> float:
        return max(abs(centre[0] / width - 0.5), abs(centre[1] / height - 0.5))

    frames, height, width = read_as
    ours = off_centre(height, width)
    other_end = (width, frames) if last else (frames, height)
    for other in (other_end, (width, height))[: 1 if as_clouds else 2]:
        enough = max(min(ours - _CLEARLY_BETTER, _NEAR_CENTRE), min(ours / 2, _AT_CENTRE))
        if off_centre(*other) < enough or frames == height == width:
            order = "(height, width, 1, frames)" if last else "(frames, height, width, 1)"
            each = f"{height:,} points" if as_clouds else f"{width} x {height} pixels"
            order += " for depth, or as (frames, points, 3) floats for clouds" * as_clouds
            raise SourceError(
                f"the order of its axes {shape} could go either way. It would be read as "
                f"{frames:,} frames of {each}, but the camera's centre fits "
                f"{other[1]} x {other[0]}. Save it as {order}, which leaves no doubt."
            )
