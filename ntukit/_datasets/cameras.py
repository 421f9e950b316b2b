"""The cameras of all datasets, by the names that options give them."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from ntukit._core import options
from ntukit._core.camera import Camera
from ntukit._core.errors import OptionError
from ntukit._datasets.dataset import Dataset
from ntukit._datasets.known import DATASETS

OWNERS = {name: each for each in DATASETS.values() for name in each.cameras}
CAMERAS = {name: owner.cameras[name] for name, owner in OWNERS.items()}


def check_camera(value: Any) -> str | Camera | None:
    """A camera option in its plain form. A mapping, as in a config file, becomes a Camera."""
    if value is None or isinstance(value, Camera) or (isinstance(value, str) and value in CAMERAS):
        return value
    if isinstance(value, Mapping):
        try:
            return Camera(**value)
        except TypeError:
            options.refuse("camera", value, "a mapping of fx, fy, cx, cy and maybe units_per_mm")
    options.refuse("camera", value, "None, 'pstnet', 'kinect', 'msr' or an ntukit.Camera")


def camera_named(name: str, shape: tuple[int, ...]) -> Camera:
    """A named camera belongs to one size of frame."""
    if (size := OWNERS[name].frame_shape) != shape:
        raise OptionError(
            f"These frames have {shape[1]} x {shape[0]} pixels, and the camera {name!r} is for "
            f"{size[1]} x {size[0]}. Give an ntukit.Camera with their own intrinsics as the camera."
        )
    return CAMERAS[name]


def in_metres(camera: Camera, dataset: Dataset | None) -> Camera | None:
    """What measures a room, for frames that are sampled with this camera."""
    for name, owner in OWNERS.items():
        unit = camera.units_per_mm if owner is dataset else CAMERAS[name].units_per_mm
        if camera == dataclasses.replace(CAMERAS[name], units_per_mm=unit):
            return owner.sensor
    return dataclasses.replace(camera, units_per_mm=0.001)
