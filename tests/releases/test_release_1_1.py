"""What release 1.1 added, which every later release must give and load too.

`tests/data/release-1.1` was written by that release. Never write those files again.
"""

import json
import pickle

import numpy as np
import pytest
import torch
from torch.utils.data.distributed import DistributedSampler

import ntukit
from ntukit.compat.p4transformer import MSRAction3D

from helpers import ROOT, clips_of, digest, name, needs_posix_path, store_of
from pins import assert_same_batches, fit_and_summarise, summary, videos

PINS = ROOT / "tests" / "data" / "release-1.1"
CAMERA = ntukit.Camera(fx=60, fy=61, cx=32, cy=24)
CONFIG = ntukit.ClipConfig(
    frames_per_clip=3,
    num_points=6,
    depth_range_mm=(0, 2400),
    extras=("frames",),
    tubes=ntukit.Tubes(anchors=2, neighbours=2, radius=0.9),
)
SAMPLES = {
    "in range, with tubes": {},
    "no floor, level": {"remove_floor": True, "level": True, "depth_range_mm": None},
}
EXPERIMENT = {
    "batch_size": 3,
    "seed": 7,
    "eval_config": {"frames_per_clip": 2},
    "eval_batch_size": 9,
    "labelled_fraction": 0.5,
    "split_seed": 3,
    "exclude": [name(3, 1)],
}


def pinned(file):
    return json.loads((PINS / file).read_text())


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return store_of(tmp_path_factory.mktemp("release"), videos()).path


def room():
    """A board that moves over a floor, seen from 1.2 m by a camera that looks down."""
    t, row, column = np.indices((5, 48, 64))
    floor = 1200 / np.maximum((row - 24) / 61 * np.cos(0.3) + np.sin(0.3), 0.2)
    is_board = (abs(column - 28 - t) < 9) & (floor > 2000)
    noise = (row * 131 + column * 71 + t) ** 2 % 17
    return np.where(is_board, 2000 + noise, (floor < 5000) * (floor + noise)).astype(np.uint16)


def samples(changes):
    extras = ("pixels", "frames", "affine")
    config = {**vars(CONFIG), "camera": CAMERA, "extras": extras, **changes}
    return ntukit.sample_video(room(), config, name="room", seed=7)


@pytest.mark.parametrize("kind", SAMPLES)
def test_samples(kind):
    found = samples(SAMPLES[kind])
    for key, expected in pinned("samples.json")[kind].items():
        np.testing.assert_allclose(found[key], expected, atol=2e-5, err_msg=key)


def windowed_clips(path):
    dataset = ntukit.ClipDataset(ntukit.ClipSampler(path, {"frames_per_clip": 3, "num_points": 6}))
    sampler = DistributedSampler(dataset, 2, 1, seed=7)
    sampler.set_epoch(3)
    loader = ntukit.DataLoader(dataset, 5, sampler=sampler, window_videos=3)
    return [list(clip) for batch in loader for clip in clips_of(batch)]


def test_the_order_of_a_dataloaders_window(path):
    assert windowed_clips(path) == pinned("loaders.json")["window"]


@pytest.mark.needs("pytorch_lightning")
def test_an_experiment_resumes_from_its_checkpoint(path):
    checkpoint, expected = PINS / "experiment.ckpt", pinned("loaders.json")
    data = ntukit.NTUDataModule.load_from_checkpoint(checkpoint, path=path)
    assert (data.config, data.split) == (CONFIG, ntukit.NTUDataModule(path, **EXPERIMENT).split)
    assert_same_batches(fit_and_summarise(data, resume=checkpoint), expected["train"][3:])
    assert_same_batches([summary(batch) for batch in data.test_dataloader()], expected["test"])


def handles():
    """Over the stores of format 2, by relative paths. The loader is two batches into an epoch."""
    config = {**vars(CONFIG), "frames_per_clip": 1, "frame_step": 1, "clip_stride": 1}
    sides = {"train": ["ann/坐"], "test": ["cy/kick"]}
    data = ntukit.NTUDataModule("depth.zarr", config, sides, 1, eval_config={"num_points": 3})
    loader, metric = data.train_dataloader(), data.video_accuracy("test")
    list(zip(range(2), loader))
    metric.update(torch.eye(2)[1:], torch.tensor([0]))
    return {
        "config": CONFIG,
        "store": ntukit.open_store("depth.zarr"),
        "dataset": ntukit.ClipDataset(ntukit.ClipSampler("depth.zarr", config)),
        "drop-in": MSRAction3D("msr.zarr", 2, num_points=5, train=False, protocol="msr-odd"),
        "data": data,
        "loader": loader,
        "metric": metric,
    }


@pytest.mark.needs("pytorch_lightning")
@needs_posix_path
def test_pickles_give_what_new_objects_give(monkeypatch):
    monkeypatch.chdir(PINS.parent / "format-2")

    def results(things):
        return [
            things["config"],
            things["store"]["ann/坐"].label,
            digest([things["dataset"][0]]),
            things["drop-in"][1][0].tolist(),
            digest(things["data"].test_dataloader()),
            things["loader"].state_dict(),
            digest(things["loader"]),
            things["metric"].confusion().tolist(),
        ]

    assert results(pickle.loads((PINS / "handles.pickle").read_bytes())) == results(handles())
