"""Base classes that both `pytorch_lightning` and `lightning` accept. Each rejects the other's."""

import importlib.util
from typing import TYPE_CHECKING

import pytorch_lightning

if TYPE_CHECKING or importlib.util.find_spec("lightning") is None:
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
