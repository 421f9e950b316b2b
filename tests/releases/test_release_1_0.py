"""What release 1.0 gave and saved, which every later release must give and load.

`tests/data/release-1.0` was written by that release. Never write those files again.
"""

import hashlib
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch

import ntukit

from helpers import ROOT, store_of
from pins import assert_same_batches, fit_and_summarise, summary, videos

PINS = ROOT / "tests" / "data" / "release-1.0"
CAMERA = ntukit.Camera(fx=30, fy=31, cx=8, cy=6, units_per_mm=0.002)
CONFIG = ntukit.ClipConfig(frames_per_clip=3, num_points=6, camera=CAMERA, max_yaw_rad=0.3)
SHUFFLES = ["full", "windowed"]
SAMPLES = {
    "default": {},
    "small frames": {"num_points": 1100, "frames_per_clip": 1, "normalize": "none"},
    "farthest": {"point_sampling": "farthest", "normalize": "height", "camera": "kinect"},
    "augmented": {"max_yaw_rad": 0.7, "max_pitch_rad": 0.2, "max_shift": 0.1, "jitter_sd": 0.01},
    "segments": {"frame_sampling": "random_segments", "num_views": 2},
    "two a video": {"clips_per_video": 2, "frame_step": 5, "short_videos": "loop"},
}


def pinned(file):
    return json.loads((PINS / file).read_text())


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return store_of(tmp_path_factory.mktemp("release"), videos()).path


def datamodule(path, shuffle):
    return ntukit.NTUDataModule(
        path, CONFIG, batch_size=5, seed=7, shuffle=shuffle, window_videos=3
    )


def store_digests(path):
    """All but the compressed bytes, which are the zstd library's choice."""
    parts = json.loads((path / "zarr.json").read_text())["attributes"]["ntukit"]["parts"]
    keys = ("name", "videos", "frames", "points", "checksums", "stream_bytes")
    arrays = sorted(path.glob("parts/*/*/zarr.json"))
    return {
        "parts": [{key: part[key] for key in keys} for part in parts],
        "arrays": [hashlib.sha256(file.read_bytes()).hexdigest()[:16] for file in arrays],
    }


def samples(path, changes, train):
    config = ntukit.ClipConfig(**{"frames_per_clip": 3, "num_points": 6, **changes})
    sampler = ntukit.ClipSampler(path, config, train=train, seed=7)
    return sampler.sample_batch([0, 11, -1], 3, view=config.num_views - 1)[:, :, -2:]


def test_a_new_store_has_the_records_and_the_metadata_of_the_releases(path):
    assert store_digests(path) == pinned("store.json")


@pytest.mark.parametrize("kind", SAMPLES)
def test_samples(path, kind):
    found = [samples(path, SAMPLES[kind], train) for train in (False, True)]
    np.testing.assert_allclose(found, pinned("samples.json")[kind], atol=2e-5)


def test_the_windowed_order_on_one_rank_and_on_three():
    from ntukit._loading.order import Ranks, windowed_order

    clip_videos = np.repeat(np.arange(14), [5, 2, 9, 0, 4, 4, 7, 1, 3, 8, 4, 6, 2, 5])
    found = [
        windowed_order(clip_videos, 7, 3, Ranks(rank, size), 3).tolist()
        for size in (1, 3)
        for rank in range(size)
    ]
    assert found == pinned("windowed-order.json")


@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.needs("pytorch_lightning")
def test_two_epochs_and_the_state_after_the_third_batch(path, shuffle):
    expected, loader = pinned("loaders.json")[shuffle], datamodule(path, shuffle).train_dataloader()
    found = [(summary(batch), loader.state_dict()) for _ in range(2) for batch in loader]
    assert_same_batches([batch for batch, _ in found], expected["batches"])
    state, identity = found[2][1], expected["state"]["identity"]
    assert identity.items() <= state["identity"].items()  # A release may add options.
    assert {**state, "identity": identity} == expected["state"]


@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.needs("pytorch_lightning")
def test_a_loader_resumes_from_the_releases_state(path, shuffle):
    expected, loader = pinned("loaders.json")[shuffle], datamodule(path, shuffle).train_dataloader()
    loader.load_state_dict(expected["state"])
    found = [summary(batch) for _ in range(2) for batch in loader]
    assert_same_batches(found, expected["batches"][3:])


@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.needs("pytorch_lightning")
def test_a_trainer_resumes_from_the_releases_checkpoint(path, shuffle):
    checkpoint = PINS / f"{shuffle}.ckpt"
    data = ntukit.NTUDataModule.load_from_checkpoint(checkpoint, path=path)
    assert data.config == CONFIG
    found = fit_and_summarise(data, resume=checkpoint)
    assert_same_batches(found, pinned("loaders.json")[shuffle]["batches"][3:])


def objects():
    split = ntukit.split(videos(), val_subjects=[4], labelled_fraction=0.5, seed=7)
    return {"config": CONFIG, "camera": CAMERA, "split": split}


def test_pickled_objects_load():
    loaded = pickle.loads((PINS / "objects.pickle").read_bytes())
    assert loaded == objects()
    assert hash(loaded["config"]) == hash(CONFIG)
    assert pickle.loads(pickle.dumps(loaded)) == loaded


def test_pickled_objects_load_before_ntukit_is_imported():
    code = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb')))"
    command = [sys.executable, "-c", code, PINS / "objects.pickle"]
    assert subprocess.check_output(command, text=True).strip() == str(objects())


@pytest.mark.skipif(
    not hasattr(torch.serialization, "safe_globals"), reason="this torch has no allow-list"
)
def test_torchs_allow_list_knows_the_classes_by_their_pickled_names():
    with torch.serialization.safe_globals([ntukit.ClipConfig, ntukit.Camera, ntukit.Split]):
        assert torch.load(PINS / "objects.pt", weights_only=True) == objects()
