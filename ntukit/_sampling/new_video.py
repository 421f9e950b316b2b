"""A video that a user holds in memory, checked and laid out as the kernel finds a stored one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ntukit._core import options
from ntukit._core.arrays import Array, as_array
from ntukit._core.camera import Camera, check_centre
from ntukit._core.errors import OptionError
from ntukit._core.frames import (
    LARGEST_COORDINATE,
    MAX_DEPTH,
    check_coordinates,
    check_unit,
    frame_of,
    rounded_depth_map,
    stored_unit_mm,
)
from ntukit._core.no_point import NoPoint, check_invalid
from ntukit._datasets.known import CAMERAS, camera_named
from ntukit._sampling.kernels.frame_cache import filled_cache
from ntukit._sampling.pipeline import VideoForm, depth_form
from ntukit._store.codec.decoded import decoded_words
from ntukit._store.codec.records import encode
from ntukit._store.spec import Settings

_OFF_PIXEL = 0.02  # float32 coordinates are far nearer than this to their pixel.


class NewVideo:
    """Depth maps or (P, 3) clouds. A frame is converted only when a clip needs it."""

    def __init__(
        self, frames: Sequence[Any], camera: str | Camera | None, unit_mm: float, invalid: object
    ) -> None:
        self._frames = [_without_channel(as_array(frame)) for frame in frames]
        self._camera = camera
        unit_mm = options.positive("depth_unit_mm", unit_mm)
        self._scale, step_mm = unit_mm / stored_unit_mm(unit_mm), stored_unit_mm(unit_mm)
        self._shape = shape = next((frame.shape for frame in self._frames if frame.size), (0, 3))
        no_point = NoPoint(markers=True).with_option(check_invalid("invalid", invalid))
        self.form = VideoForm(1, None)
        if len(shape) == 2 and shape[1] != 3:
            self._frames = [no_point.blank_depth(frame, unit_mm) for frame in self._frames]
            try:
                self.form = depth_form(1, _camera_for(camera, shape), shape, step_mm)
                maps = (rounded_depth_map(f, self._scale)[0] for f in self._frames if f.size)
                check_unit((frame_of(each).depths for each in maps), step_mm, "depth_unit_mm")
            except ValueError as error:
                raise OptionError(f"frames: {error}") from None
        elif unit_mm != 1:
            options.refuse("depth_unit_mm", unit_mm, "left out for clouds, which keep their unit")
        else:
            self._frames = [
                no_point.thin_cloud(frame) if frame.shape[1:] == (3,) else frame
                for frame in self._frames
            ]
        count: Any = self._count_points if self.form.depth else (lambda frame: -(-frame.size // 3))
        self.counts = np.array([count(frame) for frame in self._frames], np.uint32)
        self.table = np.column_stack([self.counts, np.zeros_like(self.counts)])  # as a store's
        if not self.counts.any():
            raise OptionError("frames: none of them has a point")

    def _count_points(self, depth: Array) -> int:
        """As many as are left after rounding."""
        if depth.dtype.kind == "f":
            depth = np.isfinite(depth) & (np.abs(depth.astype(np.float64)) * self._scale > 0.5)
        return int(np.count_nonzero(depth))

    def decoded(self, numbers: Iterable[int], room: int) -> Array:
        """A cache with these frames, so that the kernel reads nothing."""
        frames = {}
        for number in numbers:
            try:
                frames[number] = self._as_words(number)
            except ValueError as error:
                raise OptionError(f"frames[{number}]: {error}") from None
        return filled_cache(len(self._frames), frames, room)

    def _as_words(self, number: int) -> Array:
        frame = self._frames[number]
        if self.form.depth is None:
            return np.ascontiguousarray(self._cloud(frame).T, np.float32).view(np.uint32).ravel()
        if frame.shape != self._shape:
            raise ValueError(f"it has shape {frame.shape}, but the first has {self._shape}")
        record = encode(frame_of(rounded_depth_map(frame, self._scale)[0]), Settings())
        self.table[number] = record[:2]
        return decoded_words(record, self.form.depth.area)  # type: ignore[return-value]

    def _cloud(self, frame: Array) -> Array:
        if frame.ndim != 2 or frame.shape[1] != 3:
            raise ValueError(f"it has shape {frame.shape}: must be (P, 3), or (H, W) in all frames")
        check_coordinates(frame)
        if 0 < np.abs(frame).max() < 1 / LARGEST_COORDINATE:
            raise ValueError("it holds only values so small that their squares are 0 in float32")
        if self._camera and not _is_made_by(frame.astype(np.float64), self._camera):
            raise ValueError(
                "it is a cloud that the config's camera did not make, or not in this unit, and a "
                "camera cannot be applied to points. Give the depth maps, or set camera=None."
            )
        return frame


def _without_channel(frame: Array) -> Array:
    return frame[..., 0] if frame.ndim == 3 and frame.shape[2] == 1 else frame


def _is_made_by(cloud: Array, chosen: str | Camera) -> bool:
    """Its points lie on pixels, and for a published camera at whole depths of 16 bits."""
    camera = CAMERAS[chosen] if isinstance(chosen, str) else chosen
    with np.errstate(all="ignore"):
        whole = cloud[:, :2] / cloud[:, 2:] * (camera.fx, camera.fy) + (camera.cx, camera.cy)
        depth = cloud[:, 2] / camera.units_per_mm
        if isinstance(chosen, str):
            whole = np.column_stack([whole, depth])
        # A user's camera may have had steps of a centimetre.
        deepest = (MAX_DEPTH + 1) * (1 if isinstance(chosen, str) else 10)
        return bool((np.abs(whole - np.rint(whole)) < _OFF_PIXEL).all() and depth.max() < deepest)


def _camera_for(camera: str | Camera | None, shape: tuple[int, ...]) -> Camera:
    if camera is None:
        raise ValueError(
            f"they have shape {shape}, so they are no (P, 3) clouds. For depth maps, set the "
            "config's camera to the one that the model was trained with: an ntukit.Camera with "
            "their intrinsics, or 'pstnet', 'kinect' or 'msr'."
        )
    if isinstance(camera, str):
        return camera_named(camera, shape)
    check_centre((camera.cx, camera.cy), shape, "the config's camera")
    return camera
