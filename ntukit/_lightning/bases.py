"""Base classes that both `pytorch_lightning` and `lightning` accept. Each rejects the other's."""

from __future__ import annotations

import importlib.util
from typing import TYPE_CHECKING

import pytorch_lightning

from ntukit._core.extras import is_recent_lightning


def _has_lightning() -> bool:
    if importlib.util.find_spec("lightning") is None:
        return False
    return is_recent_lightning(getattr(importlib.import_module("lightning"), "__version__", "0"))


if TYPE_CHECKING or not _has_lightning():
    from pytorch_lightning import Callback, LightningDataModule
else:
    import lightning.pytorch

    class LightningDataModule(
        pytorch_lightning.LightningDataModule, lightning.pytorch.LightningDataModule
    ):
        pass

    class Callback(pytorch_lightning.Callback, lightning.pytorch.Callback):
        pass


__all__ = ["Callback", "LightningDataModule"]
