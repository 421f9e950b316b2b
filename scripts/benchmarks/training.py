"""The example transformer on MSR-Action3D: its accuracy, the cost of a lossy store, a control."""

from __future__ import annotations

import contextlib
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

import ntukit
from ntukit._datasets.known import labels_of

import train
from benchmarks.measure import on_cores, table
from benchmarks.workspace import Workspace, preprocess

_CONFIG = Path(__file__).parents[2] / "configs" / "msr-xsub.yaml"
_SEEDS, _MAX_POINTS = (0, 1), 2048


class _ShuffledLabels(ntukit.NTUDataModule):
    """The control: each training video has the label of a random other one."""

    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        if self.trainer and self.trainer.training:
            rng = np.random.default_rng(self.hparams["seed"])
            mixed = torch.from_numpy(rng.permutation(labels_of(self.split.train)))
            return {**batch, "label": mixed[batch["video"]]}
        return batch


def _train(store: Path, seed: int, data: type[ntukit.NTUDataModule]) -> list[str]:
    """What `scripts/train.py` does, with one test after the last epoch."""
    flags = [f"--config={_CONFIG}", f"--data.path={store}", f"--seed_everything={seed}"]
    flags += [f"--trainer.{each}=false" for each in ("logger", "enable_checkpointing")]
    started = time.perf_counter()
    with contextlib.redirect_stdout(sys.stderr), tempfile.TemporaryDirectory() as logs:
        flags.append(f"--trainer.default_root_dir={logs}")
        run = train.main(["fit", *flags, "--trainer.enable_progress_bar=false"], data)
        waiting = float(run.trainer.callback_metrics["data_wait"])
        (results,) = run.trainer.test(run.model, run.datamodule, verbose=False)
    minutes = (time.perf_counter() - started) / 60
    return [f"{results['test/top1']:.1%}", f"{minutes:.1f}", f"{waiting:.0%}"]


def training(work: Workspace) -> None:
    store, plain = work.msr_store.path, ntukit.NTUDataModule
    assert work.given_msr is not None
    lossy = preprocess(work.given_msr, work.folder / "few.zarr", f"--max-points={_MAX_POINTS}")
    runs = [
        *(("lossless store", store, seed, plain) for seed in _SEEDS),
        *((f"--max-points {_MAX_POINTS}", lossy, seed, plain) for seed in _SEEDS),
        ("shuffled labels", store, _SEEDS[0], _ShuffledLabels),
    ]
    torch.set_num_threads(2)
    with on_cores(2):
        rows = ([label, seed, *_train(path, seed, data)] for label, path, seed, data in runs)
        header = ["", "seed", "test videos right", "minutes", "waiting for data"]
        table("The example transformer on msr-xsub, on two cores", header, rows)
