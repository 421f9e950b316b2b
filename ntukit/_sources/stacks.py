"""Telling what a file's array is: depth maps or clouds, and which axis counts the frames."""

from __future__ import annotations

import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.errors import SourceError
from ntukit._core.frames import check_coordinates
from ntukit._sources import limits
from ntukit._sources.contents import Contents
from ntukit._store.spec import Spec

_NEAR_CENTRE, _AT_CENTRE, _CLEARLY_BETTER = 0.15, 0.01, 0.05  # as shares of a frame's side


def frames_of(contents: Contents, spec: Spec) -> Array | list[Array]:
    """The video in a file, with its frames along the first axis."""
    values = contents.values
    if isinstance(values, np.ndarray):
        shape = values.shape
        if marked := values.ndim == 4 and shape[2 if contents.frames_last else 3] == 1:
            values = values.squeeze(2 if contents.frames_last else 3)
        if values.ndim != 3:
            raise SourceError(
                f"this is no point-cloud video and no depth stack: its array has shape {shape}, "
                "and not (frames, points, 3) or (frames, height, width)."
            )
        values = np.moveaxis(values, 2, 0) if contents.frames_last else values
        if values.size and not marked and not is_cloud(values[0]):
            _check_axes(values.shape, shape, contents.frames_last, spec)
    limits.VIDEO_FRAMES.check(len(values))
    if not len(values):
        raise SourceError("it has no frames.")
    return values


def is_cloud(frame: Array) -> bool:
    return frame.ndim == 2 and frame.shape[1] == 3


def as_cloud(frame: Array, t: int) -> Array:
    limits.FRAME_POINTS.check(len(frame))
    if frame.dtype.kind != "f" or frame.dtype.itemsize > 8:
        raise SourceError(
            f"frame {t} has shape {frame.shape} and type {frame.dtype}, so its axes could go "
            "either way. Save clouds as floats, and depth as (frames, height, width)."
        )
    try:
        check_coordinates(frame)
    except ValueError as error:
        raise SourceError(f"frame {t} {error}.") from None
    return frame.astype(frame.dtype.newbyteorder("="), copy=False)


def _check_axes(read_as: tuple[int, ...], shape: tuple[int, ...], last: bool, spec: Spec) -> None:
    """Refuse a stack that its camera's centre fits in another order of axes too, or better."""
    camera = next(iter(spec.dataset.cameras.values()), None)
    centre = spec.intrinsics[2:] if spec.intrinsics else camera and (camera.cx, camera.cy)
    if not centre:
        return

    def off_centre(height: int, width: int) -> float:
        return max(abs(centre[0] / width - 0.5), abs(centre[1] / height - 0.5))

    frames, height, width = read_as
    ours = off_centre(height, width)
    other_end = (width, frames) if last else (frames, height)
    for other in (other_end, (width, height)):
        enough = max(min(ours - _CLEARLY_BETTER, _NEAR_CENTRE), min(ours / 2, _AT_CENTRE))
        if off_centre(*other) < enough or frames == height == width:
            order = "(height, width, 1, frames)" if last else "(frames, height, width, 1)"
            raise SourceError(
                f"the order of its axes {shape} could go either way. It would be read as "
                f"{frames:,} frames of {width} x {height} pixels, but the camera's centre fits "
                f"{other[1]} x {other[0]}. Save it as {order}, which leaves no doubt."
            )
