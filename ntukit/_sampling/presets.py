"""The other forms in which users give a config: a preset's name, or a mapping of changes."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from ntukit._core import options
from ntukit._datasets.dataset import Dataset
from ntukit._datasets.known import DATASETS
from ntukit._sampling.config import PRESETS, ClipConfig


def as_config(
    value: ClipConfig | Mapping[str, Any] | str | None, base: ClipConfig | None = None
) -> ClipConfig:
    """A mapping changes the preset that it names under "preset", or else `base`. None is `base`."""
    if isinstance(value, ClipConfig):
        return value
    if isinstance(value, str):
        return ClipConfig.preset(value)
    if value is not None and not isinstance(value, Mapping):
        options.refuse("config", value, "a ClipConfig, a mapping of its fields or a preset's name")
    changes, fields = dict(value or {}), [field.name for field in dataclasses.fields(ClipConfig)]
    options.known_names("config", changes, [*fields, "preset"])
    if (preset := changes.pop("preset", None)) is not None:
        base = ClipConfig.preset(preset)
    base = base or ClipConfig()
    if base.tubes and isinstance(changes.get("tubes"), Mapping):
        changes["tubes"] = {**dataclasses.asdict(base.tubes), **changes["tubes"]}
    return dataclasses.replace(base, **changes)


def config_on(dataset: Dataset, value: ClipConfig | Mapping[str, Any] | str | None) -> ClipConfig:
    """What is not given comes from the dataset's preset."""
    return as_config(value, ClipConfig.preset(dataset.preset))


def is_same_on_any_dataset(value: Any) -> bool:
    if isinstance(value, Mapping) and value.get("preset") is None:
        return all(set(PRESETS[each.preset]) <= set(value) for each in DATASETS.values())
    return value is not None


def unsuited_preset(config: ClipConfig, dataset: Dataset) -> str | None:
    """A report, if a config takes its frames as the preset of another dataset does."""

    def frames(each: ClipConfig) -> tuple[object, ...]:
        return each.frames_per_clip, each.frame_step, each.clip_stride, each.frame_sampling

    of_ntu = [frames(ClipConfig.preset(name)) for name in PRESETS if name != "msr"]
    if dataset.key == "msr" and frames(config) in of_ntu:
        return (
            "This config is made for NTU, and drops most videos of MSR-Action3D as too short. "
            "Use the preset 'msr'."
        )
    if dataset.key == "ntu" and config == ClipConfig.preset("msr"):
        return "The preset 'msr' is made for MSR-Action3D. For NTU, use the preset 'default'."
    return None
