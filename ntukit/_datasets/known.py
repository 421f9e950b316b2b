"""All datasets, their protocols and their cameras, by the names that options give them."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from ntukit._core import options
from ntukit._core.camera import Camera
from ntukit._core.errors import OptionError
from ntukit._datasets.dataset import Dataset, Protocol
from ntukit._datasets.msr import MSR
from ntukit._datasets.ntu import NTU
from ntukit._datasets.own import OWN, LabelledNames

DATASETS = {dataset.key: dataset for dataset in (NTU, MSR, OWN)}
PROTOCOLS = {name: rules for each in DATASETS.values() for name, rules in each.protocols.items()}
OWNERS = {name: each for each in DATASETS.values() for name in each.cameras}
CAMERAS = {name: owner.cameras[name] for name, owner in OWNERS.items()}


def dataset_of(protocol: str) -> Dataset:
    options.choice("protocol", protocol, PROTOCOLS)
    return next(dataset for dataset in DATASETS.values() if protocol in dataset.protocols)


def protocol_for(dataset: Dataset, protocol: str) -> Protocol:
    """Refuse a protocol of another dataset, naming those that fit."""
    if dataset_of(protocol) is not dataset:
        fitting = " or ".join(map(repr, dataset.protocols))
        options.refuse("protocol", protocol, f"{fitting}, since the videos are {dataset.title}")
    return dataset.protocols[protocol]


def dataset_named(name: object) -> Dataset | None:
    """The published dataset that has names of this form."""
    matching = (each for each in DATASETS.values() if each.pattern.fullmatch(str(name)))
    return next(matching, None)


def labels_of(names: Sequence[str]) -> list[int]:
    if isinstance(names, LabelledNames):
        return [names.labels[name] for name in names]
    if not len(names):
        return []
    if (dataset := dataset_named(names[0])) is None:
        raise OptionError(
            f"{names[0]!r} is not an NTU or MSR-Action3D video name, so it does not tell its "
            "label. For a table's videos, use data.video_accuracy(side)."
        )
    labels: list[int] = dataset.tabulate(names)["label"].tolist()
    return labels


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
