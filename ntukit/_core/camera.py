"""Pinhole cameras, and the step from a pixel and its depth to a point."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ntukit._core import options
from ntukit._core.arrays import Array
from ntukit._core.jit import kernel
from ntukit._core.versions import dataclass


@dataclass(frozen=True, kw_only=True)
class Camera:
    """Intrinsics in pixels, with zero-based columns and rows and y pointing down.

    ``z = millimetres * units_per_mm``, ``x = (column - cx) / fx * z``, ``y = (row - cy) / fy * z``.
    The default unit is the metre.
    """

    __module__ = "ntukit._camera"  # See `_core/pickled.py`.

    fx: float
    fy: float
    cx: float
    cy: float
    units_per_mm: float = 0.001

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            check = options.number if name in ("cx", "cy") else options.positive
            object.__setattr__(self, name, check(name, value))


CAMERAS = {
    "pstnet": Camera(fx=280, fy=280, cx=256, cy=212, units_per_mm=100 / 65535),
    "kinect": Camera(fx=365.481, fy=365.481, cx=257.346, cy=210.347),
}
NTU_FRAME_SHAPE = (424, 512)

# The units of z found in legacy files, as units per millimetre. The first is PSTNet's.
UNITS = {"mm/65535": 1 / 65535, "mm*100/65535": 100 / 65535, "m": 0.001, "mm": 1.0}

# The legacy loader multiplies whatever is in a file by this.
LEGACY_LOADER_SCALE = 100


def check_camera(value: Any) -> str | Camera | None:
    """A camera option in its plain form. A mapping, as in a config file, becomes a Camera."""
    if value is None or isinstance(value, Camera) or (isinstance(value, str) and value in CAMERAS):
        return value
    if isinstance(value, Mapping):
        try:
            return Camera(**value)
        except TypeError:
            options.refuse("camera", value, "a mapping of fx, fy, cx, cy and maybe units_per_mm")
    options.refuse("camera", value, "None, 'pstnet', 'kinect' or an ntukit.Camera")


class Lens(NamedTuple):
    """A camera and the width of its frames, as kernels take them."""

    width: np.float32
    cx: np.float32
    cy: np.float32
    per_fx: np.float32
    per_fy: np.float32
    per_mm: np.float32


def lens_of(camera: Camera, width: int) -> Lens:
    values = width, camera.cx, camera.cy, 1 / camera.fx, 1 / camera.fy, camera.units_per_mm
    return Lens(*map(np.float32, values))


@kernel
def unproject(lens: Lens, x: Array, y: Array, z: Array) -> None:
    """Turn raster positions in `x` and millimetres in `z` into coordinates, in place."""
    width, cx, cy, per_fx, per_fy, per_mm = lens
    per_width, one = np.float32(1) / width, np.float32(1)
    for i in range(len(x)):
        # Integer division does not vectorise. Positions stay below 2**24, where float32 is
        # exact, and the estimate of the row is at most one off.
        row = np.floor(x[i] * per_width)
        column = x[i] - row * width
        if column < 0:
            row, column = row - one, column + width
        if column >= width:
            row, column = row + one, column - width
        depth = z[i] * per_mm
        x[i] = (column - cx) * per_fx * depth
        y[i] = (row - cy) * per_fy * depth
        z[i] = depth
