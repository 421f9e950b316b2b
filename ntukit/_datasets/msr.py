"""MSR-Action3D: names of the form ``aAA_sSS_eEE``, and the protocols."""

from __future__ import annotations

import re

import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.camera import Camera
from ntukit._datasets.dataset import Dataset, Protocol, VideoTable

_NAME = r"(?<![a-z\d])a(?P<action>\d\d)_s(?P<subject>\d\d)_e(?P<take>\d\d)(?!\d)"
_CLASSES = (
    "high arm wave, horizontal arm wave, hammer, hand catch, forward punch, high throw, draw x, "
    "draw tick, draw circle, hand clap, two hand wave, side boxing, bend, forward kick, side kick, "
    "jogging, tennis swing, tennis serve, golf swing, pick up and throw"
)


def _protocol(training_subjects: range, **published: int) -> Protocol:
    def sides(table: VideoTable) -> Array:
        known = np.isin(table["action"], range(1, 21)) & np.isin(table["subject"], range(1, 11))
        trains = np.isin(table["subject"], training_subjects)
        return np.select([~known, trains], ["", "train"], "test")

    return Protocol(sides, 20, published)


def _is_video_file(name: str, stem: str, ending: str, _has_key: bool) -> bool:
    return stem in (name, name + MSR.file_suffix) and ending in (".bin", ".mat", ".npz")


MSR: Dataset = Dataset(
    key="msr",
    title="MSR-Action3D",
    pattern=re.compile(_NAME, re.IGNORECASE | re.ASCII),
    spell=str.lower,
    example="a01_s01_e01",
    class_names=_CLASSES.split(", "),
    protocols={
        "msr-xsub": _protocol(range(1, 6), train=270, test=297),
        "msr-odd": _protocol(range(1, 11, 2), train=292, test=275),
    },
    preset="msr",
    cameras={"msr": Camera(fx=280, fy=280, cx=160, cy=120, units_per_mm=1 / 300)},
    frame_shape=(240, 320),
    units={"raw": 1.0},  # Its values are not millimetres.
    loader_scale=1 / 300,
    array_keys=("point_clouds", "depth"),
    file_suffix="_sdepth",
    is_video_file=_is_video_file,
)
