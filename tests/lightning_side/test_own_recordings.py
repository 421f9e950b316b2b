"""From a table to a store, to `Trainer.fit`, to a prediction on new depth."""

import pickle

import numpy as np
import pytest
import pytorch_lightning as pl
import torch

import ntukit

from helpers import digest
from recorder import QUIET, fit
from recordings import DEPTH_FORMS, FORMS, INTRINSICS, own_cloud, write_takes

SHAPES = {"tall": (30, 6), "wide": (6, 30)}
ROWS = {f"{kind}{n}": (kind, n, "test" if n == 2 else "train") for kind in SHAPES for n in range(3)}


def recording(kind, seed):
    maps, (height, width) = np.zeros((5, 48, 64), np.uint16), SHAPES[kind]
    maps[:, 9 : 9 + height, 9 : 9 + width] = np.random.default_rng(seed).integers(
        990, 1010, (5, height, width)
    )
    return maps


def make_store(folder, form):
    videos = {key: recording(kind, n) for key, (kind, n, _) in ROWS.items()}
    table = write_takes(folder / "in", form, videos, ROWS)
    flags = {"intrinsics": INTRINSICS} if form in DEPTH_FORMS else {}
    return ntukit.preprocess(folder / "in", folder / "store", table=table, workers=1, **flags)


class Model(pl.LightningModule):
    def __init__(self, data):
        super().__init__()
        self.net, self.accuracy = torch.nn.Linear(3, data.num_classes), data.video_accuracy("test")

    def forward(self, points):
        return self.net(points.std(dim=(1, 2)))

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self(batch["points"]), batch["label"])

    def test_step(self, batch):
        self.accuracy.update(self(batch["points"]), batch["video"], batch["valid"])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 5.0)


@pytest.mark.parametrize("form", FORMS)
def test_a_model_learns_the_tables_classes_and_names_a_new_recording(tmp_path, form):
    pl.seed_everything(0)
    camera = dict(zip(("fx", "fy", "cx", "cy"), INTRINSICS)) if form in DEPTH_FORMS else None
    config = ntukit.ClipConfig(frames_per_clip=2, num_points=64, camera=camera)
    data = ntukit.NTUDataModule(make_store(tmp_path, form).path, config, "table")
    model, trainer = Model(data), pl.Trainer(max_epochs=8, enable_checkpointing=False, **QUIET)
    trainer.fit(model, data)
    trainer.test(model, data, verbose=False)
    assert model.accuracy.compute()["top1"] == 1
    for kind in SHAPES:
        new = recording(kind, 99)
        batch = ntukit.sample_video(new if camera else [own_cloud(each) for each in new], config)
        assert data.class_names[model(torch.from_numpy(batch["points"])).sum(0).argmax()] == kind


def test_a_split_serves_any_videos_goes_through_a_checkpoint_and_is_scored(tmp_path):
    split = ntukit.Split(["wide2", "tall0"], ["wide0"], ["wide1", "tall1"], [], [])
    config = ntukit.ClipConfig(frames_per_clip=3, num_points=32)
    data = ntukit.NTUDataModule(make_store(tmp_path, "npy").path, config, split)
    assert (data.split, data.val_videos, data.class_names) == (split, ["wide0"], ["tall", "wide"])
    fit(data, tmp_path)
    loaded = pickle.loads(
        pickle.dumps(ntukit.NTUDataModule.load_from_checkpoint(tmp_path / "1.ckpt"))
    )
    assert digest(loaded.test_dataloader()) == digest(data.test_dataloader())
    metric = ntukit.VideoAccuracy(loaded.split.test, 2)
    metric.update(torch.tensor([[0.0, 1], [0, 1]]), torch.arange(2))
    assert metric.compute()["per_class"].tolist() == [0, 1]
    with pytest.raises(ValueError, match=r"use data\.video_accuracy"):
        ntukit.VideoAccuracy(["wide1"], 2)


def test_a_split_serves_an_ntu_store_and_the_table_protocol_does_not(store, config):
    data = ntukit.NTUDataModule(store.path, config, ntukit.split(store.names))
    assert data.num_classes == 60
    assert digest(data.train_dataloader()) == digest(
        ntukit.NTUDataModule(store.path, config).train_dataloader()
    )
    with pytest.raises(ValueError, match="protocol='table': must be 'ntu60-xsub' or"):
        ntukit.NTUDataModule(store.path, config, "table").setup("fit")
