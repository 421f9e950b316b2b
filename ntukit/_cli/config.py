"""The clip flags that several commands share, as a config."""

from __future__ import annotations

import argparse

from ntukit._cli.parser import Unset
from ntukit._core.errors import warn
from ntukit._sampling.config import ClipConfig
from ntukit._sampling.presets import unsuited_preset
from ntukit._store.catalog import Catalog

_FIELDS = ("frames_per_clip", "frame_step", "clip_stride", "num_points")
_FILTERS = ("remove_floor", "level", "depth_range_mm", "people_only")


def config_for(catalog: Catalog, args: argparse.Namespace) -> ClipConfig:
    preset = catalog.dataset.preset if isinstance(args.preset, Unset) else args.preset
    changes = {key: value for key in _FIELDS if (value := getattr(args, key)) is not None}
    changes.update({key: getattr(args, key) for key in _FILTERS if key in args})
    config = ClipConfig.preset(preset, **changes)
    if report := unsuited_preset(config, catalog.dataset):
        warn(report)
    return config
