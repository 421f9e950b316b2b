"""From a file's arrays to frames: telling depth maps from clouds, and leaving out non-points."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ntukit._build import limits
from ntukit._build.readers.arrays import FileArray, check_size
from ntukit._core.arrays import Array
from ntukit._core.camera import centre_fits, off_centre
from ntukit._core.errors import SourceError
from ntukit._core.frames import (
    DepthFrame,
    Frame,
    check_coordinates,
    count_points,
    frame_of,
    rounded_depth_map,
)
from ntukit._core.no_point import NoPoint
from ntukit._datasets.own import OWN
from ntukit._store.spec import Spec

_MOST_COLUMNS = 16  # of a cloud: x, y, z, and then colours, normals and so on
_NEAR_CENTRE, _AT_CENTRE, _CLEARLY_BETTER = 0.15, 0.01, 0.05  # as shares of a frame's side


def _centre(spec: Spec) -> Sequence[float]:
    """Of the camera, or () if there is none."""
    camera = next(iter(spec.dataset.cameras.values()), None)
    return spec.intrinsics[2:] if spec.intrinsics else (camera.cx, camera.cy) if camera else ()


def _is_cloud(shape: tuple[int, ...], spec: Spec) -> bool:
    """An array of a few columns is a cloud, unless the camera is one for frames of that size."""
    if not shape or not 3 <= shape[-1] <= _MOST_COLUMNS:
        return shape == (0,)
    is_depth = len(shape) == 2 and shape[1] > 3 and centre_fits(_centre(spec), shape)
    return len(shape) in (2, 3) and not is_depth


def check_declared(array: FileArray, frames: int | None) -> None:
    """The limits on so many frames of a file, or with None on a file that is one frame."""
    shape = array.shape if frames is None else array.shape[1:]
    if len(shape) > 1 and (array.is_image or min(shape[:2]) > _MOST_COLUMNS):
        limits.FRAME_SIDE.check(max(shape[:2]))
    elif len(shape) == 2:
        limits.FRAME_POINTS.check(shape[0])
    check_size((frames or 1, *shape), array.dtype.itemsize)


def check_is_video(array: FileArray, spec: Spec, frames_last: bool) -> None:
    """Refuse another kind of array, and a stack whose axes may be in another order."""
    shape = array.shape
    in_file = (*shape[1:], *shape[:1]) if frames_last else shape
    if array.dtype.hasobject or array.is_image or (len(shape) == 4 and shape[3] <= _MOST_COLUMNS):
        return
    if len(shape) != 3:
        raise SourceError(
            f"this is no point-cloud video and no depth stack: its array has shape {in_file}, "
            "and not (frames, points, 3) or (frames, height, width)."
        )
    (frames, height, width), centre = shape, _centre(spec)
    is_cloud = _is_cloud(shape[1:], spec)
    is_plain_cloud = is_cloud and (frames_last or (array.dtype.kind == "f" and width == 3))
    if is_plain_cloud or not centre or 0 in shape:
        return
    others = [(width, frames) if frames_last else (frames, height)]
    if not is_cloud:
        others.append((width, height))
    ours = off_centre(centre, (height, width))
    enough = max(min(ours - _CLEARLY_BETTER, _NEAR_CENTRE), min(ours / 2, _AT_CENTRE))
    for other in others:
        if off_centre(centre, other) < enough or frames == height == width:
            each = f"{height:,} points" if is_cloud else f"{width} x {height} pixels"
            order = "(height, width, 1, frames)" if frames_last else "(frames, height, width, 1)"
            if is_cloud:
                order += " for depth, or as (frames, points, 3) floats for clouds"
            raise SourceError(
                f"the order of its axes {in_file} could go either way. It would be read as "
                f"{frames:,} frames of {each}, but the camera's centre fits "
                f"{other[1]} x {other[0]}. Save it as {order}, which leaves no doubt."
            )


class Collector:
    """Collects a video's frames, which must be all clouds, or all depth maps of one size."""

    def __init__(self, spec: Spec, no_point: NoPoint) -> None:
        self.frames: list[Frame] = []
        self.shape: tuple[int, ...] | None = None  # of the depth maps
        self.notes: set[str] = set()  # on what the store will lack
        self._spec, self._no_point, self._points = spec, no_point, 0
        self._cloud_shapes: set[tuple[int, ...]] = set()
        self._may_be_small_maps = True

    def add(self, values: Array, is_image: bool = False) -> None:
        if values.ndim == 3 and values.shape[2] == 1:
            values, is_image = values[..., 0], values.shape[1] != 3
        is_cloud = not is_image and _is_cloud(values.shape, self._spec)
        try:
            frame = self._as_cloud(values) if is_cloud else self._as_depth(values, is_image)
        except ValueError as error:
            raise SourceError(f"frame {len(self.frames)}: {error}.") from None
        if self.frames and isinstance(self.frames[0], DepthFrame) == is_cloud:
            raise SourceError("its frames mix depth maps with clouds.")
        self.frames.append(frame)
        self._points += count_points(frame)
        limits.VIDEO_POINTS.check(self._points)

    def check_not_small_maps(self) -> None:
        """A video of one small shape, with no negative value, may be a tiny sensor's depth."""
        if self._may_be_small_maps and len(self._cloud_shapes) == 1:
            (shape,) = self._cloud_shapes
            raise SourceError(
                f"its frames have shape {shape}, so they may be clouds or depth maps. Save clouds "
                "as (points, 3). For depth, give --intrinsics FX FY CX CY of a camera of that size."
            )

    def _as_cloud(self, values: Array) -> Array:
        if values.dtype.hasobject and all(isinstance(x, (float, np.floating)) for x in values.flat):
            values = values.astype(np.float64)
        self._cloud_shapes.add(values.shape)
        if not values.size:
            self._may_be_small_maps = False
            return np.empty((0, 3), values.dtype if values.dtype.kind == "f" else np.float32)
        limits.FRAME_POINTS.check(values.size // values.shape[-1])
        dtype, columns, is_own = values.dtype, values.shape[-1], self._spec.dataset is OWN
        is_plain = values.shape[1:] == (3,) and dtype.kind == "f"
        is_picture = values.ndim == 3 and (dtype.itemsize == 1 or dtype.kind == "u")
        if dtype.kind not in "uif" or dtype.itemsize > 8 or is_picture or not (is_plain or is_own):
            raise ValueError(
                f"it has shape {values.shape} and type {dtype}, so it is no depth map, and not "
                "(P, 3) floats"
            )
        if columns == 3 or values.ndim == 3 or len(values) > 2 * columns or (values < 0).any():
            self._may_be_small_maps = False
        if columns > 3:
            self.notes.add(f"of {columns} columns, the first three are taken as x, y and z")
        exact = dtype.newbyteorder("=") if dtype.kind == "f" else np.result_type(dtype, np.float32)
        cloud = values[..., :3].reshape(-1, 3).astype(exact, copy=False)
        if is_own and not np.isfinite(cloud).all():
            cloud = cloud[np.isfinite(cloud).all(axis=1)]
        if values.ndim == 3:  # On a pixel grid, as in a depth map, 0 is no point.
            cloud = cloud[cloud.any(axis=1)]
        cloud = self._no_point.thin_cloud(cloud)
        check_coordinates(cloud)
        return cloud

    def _as_depth(self, values: Array, is_image: bool) -> DepthFrame:
        spec, scale = self._spec, self._spec.depth_unit_mm / self._spec.unit_mm
        if spec.dataset is OWN and spec.intrinsics is None:
            raise ValueError(
                f"it has shape {values.shape}, so it is no (P, 3) cloud, and depth needs a camera. "
                "Give --intrinsics FX FY CX CY"
            )
        is_thin = values.ndim == 2 and min(values.shape) <= _MOST_COLUMNS
        if is_thin and not is_image and not centre_fits(_centre(spec), values.shape):
            raise ValueError(
                f"it has shape {values.shape}, which is no depth map of this camera. If the "
                "frames are clouds, save them as (points, 3)"
            )
        values = self._no_point.blank_depth(values, spec.depth_unit_mm)
        image, rounding = rounded_depth_map(values, scale)
        if rounding:
            self.notes.add(f"depth is rounded to the store's unit of {spec.unit_mm:g} mm")
        shape = self.shape = self.shape or image.shape
        if image.shape != shape:
            raise SourceError(
                f"frames of mixed size: this one is {image.shape[1]} x {image.shape[0]}, and "
                f"the first is {shape[1]} x {shape[0]}. Use the original depth maps."
            )
        return frame_of(image)
