"""The demo's few training steps."""

from __future__ import annotations

import logging
import warnings
from pathlib import Path

import pytorch_lightning as pl

from ntukit._lightning.datamodule import NTUDataModule
from ntukit._lightning.monitor import DataWaitMonitor
from ntukit._sampling.config import ClipConfig
from ntukit._tools.demo.model import ExampleClassifier


def quiet_trainer(epochs: int, monitor: DataWaitMonitor) -> pl.Trainer:
    """A Trainer on one device that prints nothing, writes nothing and does not validate."""
    logging.disable(logging.INFO)  # Lightning logs under several names.
    warnings.filterwarnings("ignore", module="pytorch_lightning")
    return pl.Trainer(
        max_epochs=epochs,
        devices=1,
        callbacks=[monitor],
        limit_val_batches=0,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )


def train_briefly(store: Path) -> str:
    pl.seed_everything(0, verbose=False)
    data = NTUDataModule(store, ClipConfig(num_points=256))
    model, monitor = ExampleClassifier(data.num_classes), DataWaitMonitor()
    trainer = quiet_trainer(4, monitor)
    trainer.fit(model, data)
    accuracy = trainer.test(model, data, verbose=False)[0]["test/top1"]
    return (
        f"{trainer.global_step} steps, {monitor.share:.0%} of the time waiting for data; "
        f"{accuracy:.0%} of {len(data.split.test)} test videos right"
    )
