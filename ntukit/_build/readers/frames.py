"""Turning a file's arrays into frames, and noting what that loses or leaves in doubt."""

from __future__ import annotations

from typing import Dict, NamedTuple

import numpy as np

from ntukit._build import limits
from ntukit._build.readers.stacks import check_not_points, is_cloud
from ntukit._core.arrays import Array
from ntukit._core.errors import SourceError
from ntukit._core.frames import (
    MAX_DEPTH,
    DepthFrame,
    Frame,
    check_coordinates,
    count_points,
    frame_of,
    rounded_depth_map,
)
from ntukit._datasets.own import OWN
from ntukit._store.spec import Spec


class Remark(NamedTuple):
    """A sentence for the user, with room for a number. Of many videos, the largest is shown."""

    text: str
    loss: str = ""  # what the source has, and the store lacks


Remarks = Dict[Remark, float]
_ANEW = "build a new store with --invalid"
_SATURATED = Remark(f'many cameras write {{0:g}} for "no depth". If yours does, {_ANEW} {{0:g}}')
_ORIGIN = Remark(
    f"up to {{:.1%}} of a frame's points lie at the origin (0, 0, 0), as invalid points do in many "
    f"camera libraries. To leave them out, {_ANEW} 0"
)
_ROUNDED = Remark("depth is rounded to the store's unit, by up to {:.2g} mm", "the unrounded depth")
_COLUMNS = Remark("of {:g} columns, the first three are taken as x, y and z", "more columns")
_NOT_FINITE = Remark("NaN and infinity are stored as no point", "NaN or infinity")
_INVALID = Remark("", "the value of --invalid")
_ON_GRID = Remark("each frame is read as points on a pixel grid, (H, W, 3)", "the points' pixels")


class Collector:
    """Collects a video's frames, which must be all clouds, or all depth maps of one size."""

    def __init__(self, spec: Spec, invalid: float | None) -> None:
        self.frames: list[Frame] = []
        self.shape: tuple[int, ...] | None = None  # of the depth maps
        self.remarks: Remarks = {}
        self._spec, self._invalid, self._points = spec, invalid, 0
        self._columns: int | None = None

    def add(self, values: Array, is_image: bool = False) -> None:
        if values.ndim == 3 and values.shape[2] == 1:
            values, is_image = values[..., 0], values.shape[1] != 3
        cloud = not is_image and is_cloud(values, self._spec, self._columns)
        if not (cloud or is_image):
            check_not_points(values.shape, self._spec)
        try:
            frame = self._as_cloud(values) if cloud else self._as_depth(values)
        except ValueError as error:
            raise SourceError(f"frame {len(self.frames)}{' ' if cloud else ': '}{error}.") from None
        if self.frames and isinstance(self.frames[0], DepthFrame) == cloud:
            raise SourceError("its frames mix depth maps with clouds.")
        self.frames.append(frame)
        self._points += count_points(frame)
        limits.VIDEO_POINTS.check(self._points)

    def add_stored(self, frame: Frame, per_value: float) -> None:
        """`per_value` is what a value of the first source has become."""
        if not isinstance(frame, DepthFrame):
            frame = self._without_invalid(frame)
        elif self._invalid is not None:
            is_valid = frame.depths != round(self._invalid * per_value)
            frame = DepthFrame(frame.pixels[is_valid], frame.depths[is_valid])
        self.frames.append(frame)

    def _remark(self, remark: Remark, number: float = 0) -> None:
        self.remarks[remark] = max(self.remarks.get(remark, 0), number)

    def _is_invalid(self, values: Array, invalid: float) -> Array:
        is_float = values.dtype.kind == "f"
        found: Array = np.isclose(values, invalid, 1e-6, 0) if is_float else values == invalid
        if found.any():
            self._remark(_INVALID)
        return found

    def _without_invalid(self, cloud: Array) -> Array:
        if self._invalid is None:
            return cloud
        values = cloud[:, 2] if self._invalid else np.abs(cloud).max(axis=1)
        return cloud[~self._is_invalid(values, self._invalid)]

    def _as_cloud(self, values: Array) -> Array:
        limits.FRAME_POINTS.check(values.size // values.shape[-1])
        dtype, is_own = values.dtype, self._spec.dataset is OWN
        is_plain = values.shape[1:] == (3,) and dtype.kind == "f"
        is_picture = values.ndim == 3 and (dtype.itemsize == 1 or dtype.kind == "u")
        if dtype.kind not in "uif" or dtype.itemsize > 8 or is_picture or not (is_plain or is_own):
            raise ValueError(
                f"has shape {values.shape} and type {dtype}, so it is no depth map, and not (P, 3) "
                "floats"
            )
        self._columns = values.shape[-1]
        if self._columns > 3:
            self._remark(_COLUMNS, self._columns)
        exact = dtype.newbyteorder("=") if dtype.kind == "f" else np.result_type(dtype, np.float32)
        cloud = values[..., :3].reshape(-1, 3).astype(exact, copy=False)
        if is_own and not np.isfinite(cloud).all():
            cloud = cloud[np.isfinite(cloud).all(axis=1)]
            self._remark(_NOT_FINITE)
        if values.ndim == 3:
            cloud = cloud[cloud.any(axis=1)]
            self._remark(_ON_GRID)
        cloud = self._without_invalid(cloud)
        check_coordinates(cloud)
        if not cloud[:, 2].all() and (share := 1 - cloud.any(axis=1).mean()):
            self._remark(_ORIGIN, share)
        deepest = float(cloud[:, 2].max(initial=0))
        for value in (MAX_DEPTH, MAX_DEPTH / 1000):
            if abs(deepest / value - 1) < 1e-6:
                self._remark(_SATURATED, value)
        return cloud

    def _as_depth(self, values: Array) -> DepthFrame:
        spec, scale = self._spec, self._spec.depth_unit_mm / self._spec.unit_mm
        if spec.dataset is OWN and spec.intrinsics is None:
            raise SourceError(
                f"its frames have shape {values.shape}, so they are depth maps and not (P, 3) "
                "clouds, and depth needs a camera. Give --intrinsics FX FY CX CY."
            )
        if self._invalid is not None:
            values = np.where(self._is_invalid(values, self._invalid), values.dtype.type(0), values)
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            self._remark(_NOT_FINITE)
        image, rounding = rounded_depth_map(values, scale)
        if rounding:
            self._remark(_ROUNDED, rounding * spec.unit_mm)
        shape = self.shape = self.shape or image.shape
        if image.shape != shape:
            raise SourceError(
                f"frames of mixed size: this one is {image.shape[1]} x {image.shape[0]}, and "
                f"the first is {shape[1]} x {shape[0]}. Use the original depth maps."
            )
        frame = frame_of(image)
        most = min(np.iinfo(values.dtype).max, MAX_DEPTH) if values.dtype.kind != "f" else MAX_DEPTH
        if frame.depths.max(initial=0) == most:
            self._remark(_SATURATED, most / scale)
        return frame
