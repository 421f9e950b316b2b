"""Records each rank's clips under a framework. `lightning_side/test_frameworks.py` starts it."""

import json
import os
import sys
from pathlib import Path

import pytorch_lightning as pl
import torch
from torch.utils.data.distributed import DistributedSampler

import ntukit

from helpers import clips_of
from recorder import QUIET

CONFIG = ntukit.ClipConfig(frames_per_clip=4, num_points=8)


def loaders(store):
    """Each has 48 training clips, or 21 test clips."""
    module = ntukit.NTUDataModule(store, CONFIG, batch_size=4)
    windowed = ntukit.NTUDataModule(store, CONFIG, batch_size=4, shuffle="windowed")
    clips = ntukit.ClipDataset(ntukit.ClipSampler(store, CONFIG, module.split.train, train=True))
    return {
        "train": module.train_dataloader(),
        "windowed": windowed.train_dataloader(),
        "test": module.test_dataloader(),
        "DataLoader": ntukit.DataLoader(clips, 4, shuffle=True),
        "DataLoader, windowed": ntukit.DataLoader(clips, 4, True, window_videos=3, preload=True),
    }


def valid_clips(batch):
    return [clip for clip, valid in zip(clips_of(batch), batch["valid"]) if valid]


def two_epochs(loader):
    return [[valid_clips(batch) for batch in loader] for _ in range(2)]


class Model(pl.LightningModule):
    def __init__(self, path):
        super().__init__()
        self.weight, self.path, self.epochs = torch.nn.Parameter(torch.zeros(1)), path, [[], []]

    def training_step(self, batch):
        self.epochs[self.current_epoch].append(valid_clips(batch))
        return self.weight.sum()

    def predict_step(self, batch):
        for epoch in self.epochs:
            epoch.append(valid_clips(batch))
        return batch["valid"]

    def teardown(self, stage):
        Path(f"{self.path}.{self.global_rank}.json").write_text(json.dumps(self.epochs))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


class Writer(pl.callbacks.BasePredictionWriter):
    def write_on_epoch_end(self, trainer, model, predictions, indices):
        rows = zip(sum(indices[0], []), torch.cat(predictions).tolist())  # noqa: RUF017
        path = Path(model.path).with_name(f"indices.{trainer.global_rank}")
        path.write_text(json.dumps([index for index, valid in rows if valid]))


class Spawn(pl.strategies.DDPStrategy):
    """`ddp_spawn`, with a file for the rendezvous."""

    def __init__(self, path):
        super().__init__(start_method="spawn")
        self.path = path

    def setup_distributed(self):
        self.set_world_ranks()
        address = f"file://{self.path}".replace(" ", "_")
        torch.distributed.init_process_group("gloo", address, rank=self.global_rank, world_size=2)
        super().setup_distributed()


def under_trainer(store, folder, strategy, kinds):
    for kind in kinds:
        spawn = strategy == "ddp_spawn" and Spawn(folder / f"meet {kind}")
        options = {
            "strategy": spawn or strategy,
            "devices": 2,
            "enable_checkpointing": False,
            **QUIET,
        }
        trainer = pl.Trainer(max_epochs=2, callbacks=[Writer("epoch")], **options)
        model = Model(folder / f"{strategy}: {kind}")
        if kind == "test":
            trainer.predict(model, ntukit.NTUDataModule(store, CONFIG, batch_size=4))
        else:
            trainer.fit(model, loaders(store)[kind])


def main(store, folder):
    if "RANK" not in os.environ:
        under_trainer(store, folder, "ddp_spawn", ["train", "DataLoader, windowed"])
        return
    rank = int(os.environ["RANK"])
    # A file for the rendezvous, since torch's TCP store would listen on every interface.
    torch.distributed.init_process_group("gloo", f"file://{folder}/meet", rank=rank, world_size=2)

    def record(framework, prepare):
        for kind, loader in loaders(store).items():
            found = two_epochs(prepare(loader))
            (folder / f"{framework}: {kind}.{rank}.json").write_text(json.dumps(found))

    def by_hand(loader):
        if type(loader) is not ntukit.DataLoader:
            return loader
        sampler = DistributedSampler(loader.dataset)
        new = ntukit.DataLoader(
            loader.dataset, 4, sampler=sampler, window_videos=loader.window_videos
        )

        class Epochs:
            def __iter__(self):
                sampler.set_epoch(sampler.epoch + 1)
                return iter(new)

        return Epochs()

    record("torchrun", by_hand)
    under_trainer(store, folder, "ddp", loaders(store))

    from accelerate import Accelerator
    from lightning.fabric import Fabric

    fabric = Fabric(accelerator="cpu", devices=2, strategy="ddp")
    fabric.launch()
    record("Fabric", fabric.setup_dataloaders)
    record("Accelerate", Accelerator(cpu=True).prepare)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
