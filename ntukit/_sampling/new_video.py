"""A video that a user holds in memory, checked and laid out as the kernel finds a stored one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ntukit._core import options
from ntukit._core.arrays import Array, as_array
from ntukit._core.camera import Camera
from ntukit._core.errors import OptionError, warn
from ntukit._core.frames import (
    LARGEST_COORDINATE,
    MAX_DEPTH,
    check_coordinates,
    frame_of,
    rounded_depth_map,
    stored_unit_mm,
)
from ntukit._datasets.cameras import CAMERAS, OWNERS, warn_of_other_size
from ntukit._sampling.kernels.frame_cache import filled_cache
from ntukit._sampling.pipeline import VideoForm, depth_form
from ntukit._store.codec.decoded import decoded_words
from ntukit._store.codec.records import encode
from ntukit._store.spec import Settings

_OFF_PIXEL = 0.02  # float32 coordinates are far nearer than this to their pixel.
_FAR_FROM_MIDDLE = 0.25  # as a share of a frame's side


class NewVideo:
    """Depth maps or (P, 3) clouds. A frame is converted only when a clip needs it."""

    def __init__(self, frames: Sequence[Any], camera: str | Camera | None, unit_mm: float) -> None:
        self._frames = [_without_channel(as_array(frame)) for frame in frames]
        self._camera = camera
        unit_mm = options.positive("depth_unit_mm", unit_mm)
        self._scale, step_mm = unit_mm / stored_unit_mm(unit_mm), stored_unit_mm(unit_mm)
        self._shape = shape = next((frame.shape for frame in self._frames if frame.size), (0, 3))
        self.form = VideoForm(1, None)
        if len(shape) == 2 and shape[1] != 3:
            chosen = _camera_for(camera, shape)
            self.form = depth_form(1, chosen, shape, step_mm)
        elif unit_mm != 1:
            options.refuse("depth_unit_mm", unit_mm, "left out for clouds, which keep their unit")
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
                raise OptionError(f"frames[{number}] {error}") from None
        return filled_cache(len(self._frames), frames, room)

    def _as_words(self, number: int) -> Array:
        frame = self._frames[number]
        if self.form.depth is None:
            return np.ascontiguousarray(self._cloud(frame).T, np.float32).view(np.uint32).ravel()
        if frame.shape != self._shape:
            raise ValueError(f"has shape {frame.shape}, but the first has {self._shape}")
        try:
            points = frame_of(rounded_depth_map(frame, self._scale)[0])
        except ValueError as error:
            raise ValueError(f"is no depth map: {error}") from None
        if points.depths.max(initial=0) == MAX_DEPTH:
            warn('These depth maps hold 65535. If that means "no depth", set those pixels to 0.')
        record = encode(points, Settings())
        self.table[number] = record[:2]
        return decoded_words(record, self.form.depth.area)  # type: ignore[return-value]

    def _cloud(self, frame: Array) -> Array:
        if frame.ndim != 2 or frame.shape[1] != 3:
            raise ValueError(f"has shape {frame.shape}: must be (P, 3), or (H, W) in all frames")
        check_coordinates(frame)
        if 0 < np.abs(frame).max() < 1 / LARGEST_COORDINATE:
            raise ValueError("holds only values so small that their squares are 0 in float32")
        if (~frame.any(axis=1)).sum() > 1:
            warn("These clouds have points at (0, 0, 0). If those are invalid, leave them out.")
        if self._camera and not _is_made_by(frame.astype(np.float64), self._camera):
            raise ValueError(
                "is a cloud that the config's camera did not make, or not in this unit, and a "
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
    if isinstance(camera, Camera):
        if max(abs(camera.cx / shape[1] - 0.5), abs(camera.cy / shape[0] - 0.5)) > _FAR_FROM_MIDDLE:
            warn(
                f"These depth maps have {shape[1]} x {shape[0]} pixels, and the camera's centre "
                f"({camera.cx:g}, {camera.cy:g}) is far from their middle. Check the camera, and "
                "that the axes are (frames, H, W)."
            )
        return camera
    if camera is None:
        camera = next((name for name, owner in OWNERS.items() if owner.frame_shape == shape), None)
        if camera is None:
            raise OptionError(
                f"frames[0] has shape {shape}: must be (P, 3), or a depth map. For depth maps, set "
                "the config's camera to an ntukit.Camera with their intrinsics."
            )
        warn(
            f"The config has no camera, so these depth maps get {camera!r} for their size. Set "
            "the camera that the model was trained with: for --intrinsics, an ntukit.Camera."
        )
    warn_of_other_size(camera, shape)
    return CAMERAS[camera]
