"""Recovering pixels and millimetres from point clouds, checked by projecting them forward."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.errors import SourceError
from ntukit._core.frames import DepthFrame
from ntukit._datasets.body import JOINTS
from ntukit._jit.jit import kernel
from ntukit._store.spec import NO_CAMERA, Geometry, Spec

# Legacy files pass through float32, some of them at every step. This allows for that and no
# more: at 5 m it is 0.002 mm, where pixels lie 14 mm apart.
_TOLERANCE = 4 * 2.0**-23


@kernel
def _recover(
    cloud: Array, lens: tuple[float, ...], shape: tuple[int, int], pixels: Array, depths: Array
) -> int:
    """Return how many points lie on the grid before the first that does not."""
    fx, fy, cx, cy, per_mm = lens
    height, width = shape
    for i in range(len(cloud)):
        x, y, z = cloud[i, 0], cloud[i, 1], cloud[i, 2]
        mm, column, row = np.rint(z / per_mm), np.rint(x / z * fx + cx), np.rint(y / z * fy + cy)
        if not (1 <= mm <= 65535 and 0 <= column < width and 0 <= row < height):
            return i
        depth = mm * per_mm
        errors = (column - cx) / fx * depth - x, (row - cy) / fy * depth - y, depth - z
        if max(abs(errors[0]), abs(errors[1]), abs(errors[2])) > _TOLERANCE * depth:
            return i
        pixels[i], depths[i] = row * width + column, mm
    return len(cloud)


def _recover_video(
    clouds: Sequence[Array], geometry: Geometry, spec: Spec
) -> tuple[list[DepthFrame], int, str]:
    """The frames, the points that fit, and what stopped the recovery, if anything."""
    camera = spec.file_camera(geometry)
    lens = camera.fx, camera.fy, camera.cx, camera.cy, camera.units_per_mm * spec.unit_mm
    frames, fitted = [], 0
    for t, cloud in enumerate(clouds):
        pixels, depths = np.empty(len(cloud), np.uint32), np.empty(len(cloud), np.uint16)
        count = _recover(
            np.array(cloud, np.float64, order="C"), lens, geometry.shape, pixels, depths
        )
        fitted += count
        if count < len(cloud):
            return [], fitted, f"point {count} of frame {t} is on no pixel and whole millimetre"
        if not (pixels[1:] > pixels[:-1]).all():
            order = pixels.argsort()
            pixels, depths = pixels[order], depths[order]
            if (pixels[1:] == pixels[:-1]).any():
                return [], fitted, f"frame {t} has two points on one pixel"
        frames.append(DepthFrame(pixels, depths))
    return frames, fitted, ""


def recover_depth(clouds: Sequence[Array], spec: Spec) -> tuple[list[DepthFrame], Geometry]:
    """The depth frames behind a video's clouds, and the camera and unit that made them."""
    cameras, units = spec.dataset.camera_names, spec.dataset.units
    likely = spec.geometry or spec.depth_map_geometry(spec.dataset.frame_shape)
    others = [likely._replace(camera=camera, unit=unit) for camera in cameras for unit in units]
    faults = []
    for geometry in others if likely.camera == NO_CAMERA else dict.fromkeys([likely, *others]):
        frames, fitted, fault = _recover_video(clouds, geometry, spec)
        if not fault:
            return frames, geometry
        faults.append((fitted, fault))
    if {len(cloud) for cloud in clouds} <= {0, JOINTS, 2 * JOINTS}:
        raise SourceError(
            f"its frames have {JOINTS} points for each body, as a converted skeleton has. "
            "Give the depth as the source, and NTU's own .skeleton files after --skeletons."
        )
    raise SourceError(
        f"its points lie on no pixel grid of a known camera ({max(faults)[1]}), as happens to "
        "smoothed, rotated and float16 clouds. `--encoding xyz` stores them as they are."
    )
