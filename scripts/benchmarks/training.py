"""The example model on a few classes: what it learns, a control, and the legacy loader's time."""

from __future__ import annotations

import time
from collections import Counter
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader, default_collate

import ntukit
from ntukit._datasets.ntu import NTU
from ntukit._tools.demo.model import ExampleClassifier
from ntukit._tools.demo.training import quiet_trainer

from benchmarks.measure import on_cores, table
from benchmarks.sampling import BATCH_SIZE
from benchmarks.workspace import Workspace

_CLASSES, _EPOCHS, _SEEDS = 4, 12, (0, 1, 2)
_CONTROL_SEEDS = range(8)  # With a dozen test videos, chance itself varies widely.


class _ShuffledLabels(ntukit.NTUDataModule):
    """The control: each training video has the label of a random other one."""

    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        if self.trainer and self.trainer.training:
            labels = NTU.tabulate(self.split.train)["label"]
            mixed = np.random.default_rng(self.hparams["seed"]).permutation(labels)
            return {**batch, "label": torch.from_numpy(mixed)[batch["video"]]}
        return batch


def _as_dict(items: list[Any]) -> dict[str, Any]:
    points, label, video = default_collate(items)
    return {"points": points, "label": label, "video": video, "valid": torch.ones_like(video)}


class _LegacyLoaders(ntukit.NTUDataModule):
    work: Workspace

    def _legacy(self, names: list[str], train: bool) -> Any:
        dataset: Any = self.work.legacy_loader(names, train, self.config)
        return DataLoader(dataset, BATCH_SIZE, shuffle=train, num_workers=2, collate_fn=_as_dict)

    def train_dataloader(self) -> Any:
        return self._legacy(self.split.train, train=True)

    def test_dataloader(self) -> Any:
        return self._legacy(self.split.test, train=False)


def _train(data: ntukit.NTUDataModule, seed: int) -> list[str]:
    """Test videos right after the last epoch, wall time, and the share of it spent waiting."""
    pl.seed_everything(seed, verbose=False)
    model, monitor = ExampleClassifier(data.num_classes), ntukit.DataWaitMonitor()
    trainer = quiet_trainer(_EPOCHS, monitor)
    started = time.perf_counter()
    trainer.fit(model, data)
    right = trainer.test(model, data, verbose=False)[0]["test/top1_all"] * len(data.split.test)
    took = time.perf_counter() - started
    return [f"{right:.0f} of {len(data.split.test)}", f"{took:.0f}", f"{monitor.share:.0%}"]


def training(work: Workspace) -> None:
    names = [name for name in work.store if name[4:8] == "C001"]
    actions = dict(Counter(name[-3:] for name in names).most_common(_CLASSES))
    names = [name for name in names if name[-3:] in actions]
    for name in names:
        work.npz(name)
    _LegacyLoaders.work = work
    torch.set_num_threads(2)
    runs: list[tuple[str, type[ntukit.NTUDataModule], int]] = [
        *(("ntukit", ntukit.NTUDataModule, seed) for seed in _SEEDS),
        *(("ntukit, shuffled labels", _ShuffledLabels, seed) for seed in _CONTROL_SEEDS),
        ("legacy loader, two workers", _LegacyLoaders, _SEEDS[0]),
    ]
    with on_cores(2):
        rows = (
            [label, seed, *_train(kind(work.store.path, videos=names, seed=seed), seed)]
            for label, kind, seed in runs
        )
        header = ["", "seed", "test videos right", "seconds", "waiting for data"]
        table(f"{_EPOCHS} epochs of the example model on two cores", header, rows)
