"""A model that learns nothing and records what it is given."""

import importlib

import torch

import ntukit

from helpers import clips_of, digest

QUIET = {
    "accelerator": "cpu",
    "logger": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
}


def make_recorder(package="pytorch_lightning", sizes_a_schedule=False, validates=False):
    class Recorder(importlib.import_module(package).LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(1))
            self.steps, self.tested = [], []

        def training_step(self, batch):
            samples = digest({"points": clip} for clip in batch["points"])
            self.steps.append([self.current_epoch, clips_of(batch), samples])
            return self.weight.sum()

        def on_test_start(self):
            self.metric = ntukit.VideoAccuracy(self.trainer.datamodule.split.test, 60)

        def test_step(self, batch):
            self.tested.append([clips_of(batch), batch["valid"].tolist()])
            self.metric.update(
                9 * batch["points"][:, 0].flatten(1)[:, :60], batch["video"], batch["valid"]
            )

        def predict_step(self, batch):
            return batch["start"]

        def configure_optimizers(self):
            if sizes_a_schedule:
                assert self.trainer.estimated_stepping_batches > 0
            return torch.optim.SGD(self.parameters(), 0.1)

    class Validating(Recorder):
        def validation_step(self, batch):
            self.log("mean", batch["points"].mean(), sync_dist=True, batch_size=1)

    return Validating() if validates else Recorder()


def fit(data, folder=None, resume=None, package="pytorch_lightning", model=None, **options):
    """Two epochs' steps. With `folder`, a checkpoint `<step>.ckpt` is saved after each."""
    lightning = importlib.import_module(package)
    model = model or make_recorder(package, validates=bool(getattr(data, "val_videos", ())))
    every_step = {"every_n_train_steps": 1, "save_top_k": -1, "auto_insert_metric_name": False}
    callbacks = (
        [lightning.callbacks.ModelCheckpoint(folder, "{step}", **every_step)] if folder else []
    )
    options = {**QUIET, "max_epochs": 2, "enable_checkpointing": bool(folder), **options}
    lightning.Trainer(callbacks=callbacks, **options).fit(model, data, ckpt_path=resume)
    return model.steps
