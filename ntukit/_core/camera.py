"""Pinhole cameras, and the step from a pixel and its depth to a point."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ntukit._core import options
from ntukit._core.arrays import Array, as_array
from ntukit._core.errors import OptionError
from ntukit._core.frames import (
    LARGEST_COORDINATE,
    MAX_DEPTH,
    MAX_SIDE,
    DepthFrame,
    check_unit,
    frame_of,
    rounded_depth_map,
    stored_unit_mm,
)
from ntukit._core.no_point import NoPoint
from ntukit._core.pickled_names import CAMERA_MODULE
from ntukit._core.versions import dataclass
from ntukit._jit.jit import kernel
from ntukit._jit.lanes import Lanes, as_lanes, floor, interleave, where
from ntukit._jit.traced import Buffer, blocks, traced

_SMALLEST_STEP = 1e-12
# As a share of a frame's side. Frames of twice the camera's size have its centre at 0.25.
_MOST_OFF_CENTRE = 0.2


def off_centre(centre: Sequence[float], shape: Sequence[int]) -> float:
    """How far cx and cy lie from the middle of a (height, width) frame, as a share of its side."""
    return max(abs(at / max(side, 1) - 0.5) for at, side in zip(centre, shape[::-1]))


def centre_fits(centre: Sequence[float], shape: Sequence[int]) -> bool:
    return bool(centre) and off_centre(centre, shape) <= _MOST_OFF_CENTRE


def check_centre(centre: Sequence[float], shape: Sequence[int], option: str) -> None:
    if not centre_fits(centre, shape):
        raise ValueError(
            f"the depth maps have {shape[1]} x {shape[0]} pixels, and the centre ({centre[0]:g}, "
            f"{centre[1]:g}) of {option} is far from their middle, so that camera is for another "
            "size. Give the camera of these frames, and check that their axes are (H, W). If they "
            "were cropped, pad them with zeros to the sensor's size"
        )


def focal_length(name: str, value: Any) -> float:
    if options.number(name, value) < 0:
        why = "Its sign only says which way an axis points, and here x points right and y down"
        options.refuse(name, value, f"above 0. {why}. So give {-value:g}")
    return options.positive(name, value)


@options.fields_spelling_checked
@dataclass(frozen=True, kw_only=True)
class Camera:
    """Intrinsics in pixels, with zero-based columns and rows and y pointing down.

    ``z = millimetres * units_per_mm``, ``x = (column - cx) / fx * z``, ``y = (row - cy) / fy * z``.
    The default unit is the metre.
    """

    __module__ = CAMERA_MODULE

    fx: float
    fy: float
    cx: float
    cy: float
    units_per_mm: float = 0.001

    def __post_init__(self) -> None:
        checks = {"fx": focal_length, "fy": focal_length, "units_per_mm": options.positive}
        for name, value in dataclasses.asdict(self).items():
            check = checks.get(name, options.number)
            object.__setattr__(self, name, check(name, value))

    def unproject(self, depth: ArrayLike, *, depth_unit_mm: float = 1.0) -> Array:
        """A (height, width) depth map as (P, 3) float32 points, in raster order.

        Pixels of 0, NaN or 65535 give no point. The result is what `Video.points` gives for a
        stored frame of your own.
        `depth_unit_mm` is the millimetres that a depth value of 1 stands for.
        """
        step_mm = stored_unit_mm(options.positive("depth_unit_mm", depth_unit_mm))
        values = NoPoint(markers=True).blank_depth(as_array(depth), depth_unit_mm)
        try:
            image, _ = rounded_depth_map(values, depth_unit_mm / step_mm)
            frame = frame_of(image)
            if depth_unit_mm != 1:
                check_unit([frame.depths], step_mm, "depth_unit_mm")
        except ValueError as error:
            raise OptionError(f"depth: {error}") from None
        return points_of(frame, lens_of(self, image.shape[1], step_mm))


class Lens(NamedTuple):
    """A camera and the width of its frames, as kernels take them."""

    width: np.float32
    cx: np.float32
    cy: np.float32
    per_fx: np.float32
    per_fy: np.float32
    per_value: np.float32


def lens_of(camera: Camera, width: int, unit_mm: float = 1.0) -> Lens:
    """`unit_mm` is what one step of the frames' values stands for."""
    per_value = camera.units_per_mm * unit_mm
    reach = max(abs(camera.cx) + MAX_SIDE, abs(camera.cy) + MAX_SIDE) / min(camera.fx, camera.fy)
    if not _SMALLEST_STEP <= per_value <= 100 * LARGEST_COORDINATE / MAX_DEPTH / max(reach, 1):
        options.refuse("camera", camera, "one whose coordinates, squared, fit a float32")
    values = width, camera.cx, camera.cy, 1 / camera.fx, 1 / camera.fy, per_value
    return Lens(*map(np.float32, values))


def column_and_row(lens: Lens, pixels: Lanes) -> tuple[Lanes, Lanes]:
    """Of raster positions, as floats.

    There is no vector instruction for integer division. Positions stay below 2**24, where float32
    is exact, and the estimate of the row is right or one too many.
    """
    width: Any = lens.width
    places = pixels.view(np.int32).astype(np.float32)
    row = floor(places * (as_lanes(1 + 2**-21, np.float32) / width))
    column = places - row * width
    too_far = column < 0
    return column + where(too_far, width, 0), row - where(too_far, as_lanes(1, np.float32), 0)


def through(lens: Lens, column: Any, row: Any, depth: Any) -> tuple[Any, Any, Any]:
    """x, y and z, of `Lanes` or of arrays."""
    z = depth * lens.per_value
    return (column - lens.cx) * lens.per_fx * z, (row - lens.cy) * lens.per_fy * z, z


def unproject(lens: Lens, pixels: Lanes, depths: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """The same from raster positions, and depth values as floats."""
    return through(lens, *column_and_row(lens, pixels), depths)


@traced()
def _write_points(lens: Lens, pixels: Buffer, depths: Buffer, out: Buffer) -> None:
    for at, count in blocks(pixels.size, 8):
        axes = unproject(lens, pixels.load(at, count), depths.load(at, count).astype(np.float32))
        out.store(3 * at, interleave(*axes))


@kernel
def _unproject_frame(lens: Lens, pixels: Array, depths: Array, out: Array) -> None:
    _write_points(lens, pixels, depths, out)


def points_of(frame: DepthFrame, lens: Lens) -> Array:
    points = np.empty((len(frame.pixels), 3), np.float32)
    pixels, depths = np.array(frame.pixels, np.uint32), np.array(frame.depths)
    _unproject_frame(lens, pixels, depths, points)
    return points


@traced()
def _write_exact(numbers: Any, per_value: Any, pixels: Buffer, depths: Buffer, out: Buffer) -> None:
    width, cx, cy, fx, fy = numbers
    for at, count in blocks(pixels.size, 4):
        places, z = (
            x.load(at, count).astype(np.int32).astype(np.float64) for x in (pixels, depths)
        )
        row = floor(places / width)
        z = (
            (z / MAX_DEPTH).astype(np.float32).astype(np.float64)
            if per_value is None
            else z * per_value
        )
        out.store(3 * at, interleave((places - row * width - cx) / fx * z, (row - cy) / fy * z, z))


@kernel
def _unproject_exactly(
    numbers: Any, per_value: Any, pixels: Array, depths: Array, out: Array
) -> None:
    _write_exact(numbers, per_value, pixels, depths, out)


def exact_points_of(
    frame: DepthFrame, camera: Camera, width: int, per_value: float | None
) -> Array:
    """In the float64 steps of the papers' converters. With None, z is float32(depth / 65535)."""
    points = np.empty((len(frame.pixels), 3))
    numbers = tuple(map(float, (width, camera.cx, camera.cy, camera.fx, camera.fy)))
    pixels, depths = np.array(frame.pixels, np.uint32), np.array(frame.depths, np.uint16)
    _unproject_exactly(numbers, per_value, pixels, depths, points)
    return points
