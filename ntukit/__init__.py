"""Fast, exact loading of NTU RGB+D point-cloud video.

The names that need torch or Lightning are imported on first use, and so is everything else,
which lets the command line start at once.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from ntukit._core.pickled import register_released_modules

if TYPE_CHECKING:
    from ntukit._core.camera import Camera
    from ntukit._core.errors import NtukitError, NtukitWarning, StoreError
    from ntukit._datasets.splits import Split, split
    from ntukit._lightning.datamodule import NTUDataModule
    from ntukit._lightning.metric import VideoAccuracy
    from ntukit._lightning.monitor import DataWaitMonitor
    from ntukit._sampling.config import ClipConfig
    from ntukit._sampling.in_memory import sample_clip
    from ntukit._sampling.sampler import ClipSampler
    from ntukit._store.store import Store, Video, open_store
    from ntukit._torch.dataset import ClipDataset

__version__ = "1.0.0"

__all__ = [
    "Camera",
    "ClipConfig",
    "ClipDataset",
    "ClipSampler",
    "DataWaitMonitor",
    "NTUDataModule",
    "NtukitError",
    "NtukitWarning",
    "Split",
    "Store",
    "StoreError",
    "Video",
    "VideoAccuracy",
    "open_store",
    "sample_clip",
    "split",
]

_MODULES = {
    "_core.camera": ("Camera",),
    "_core.errors": ("NtukitError", "NtukitWarning", "StoreError"),
    "_datasets.splits": ("Split", "split"),
    "_sampling.config": ("ClipConfig",),
    "_sampling.in_memory": ("sample_clip",),
    "_sampling.sampler": ("ClipSampler",),
    "_store.store": ("Store", "Video", "open_store"),
    "_lightning.datamodule": ("NTUDataModule",),
    "_torch.dataset": ("ClipDataset",),
    "_lightning.metric": ("VideoAccuracy",),
    "_lightning.monitor": ("DataWaitMonitor",),
}

register_released_modules()


def __dir__() -> list[str]:
    return [*__all__, "__version__", "compat"]


if not TYPE_CHECKING:  # A type checker would take any misspelt name for one of these.

    def __getattr__(name: str) -> Any:
        if name == "compat":
            return importlib.import_module("ntukit.compat")
        for module, names in _MODULES.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(f"ntukit.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'ntukit' has no attribute {name!r}")
