"""What release 1.1 added, which every later release must give and load too.

`tests/data/release-1.1` was written by that release. Never write those files again.
"""

import json

import numpy as np
import pytest
from torch.utils.data.distributed import DistributedSampler

import ntukit

from helpers import ROOT, clips_of, name, store_of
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
