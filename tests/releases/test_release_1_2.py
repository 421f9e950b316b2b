"""What release 1.2 added, which every later release must give and load too.

`tests/data/release-1.2` was written by that release. Never write those files again.
"""

import json
import lzma
import pickle
import shutil

import numpy as np
import pytest
import torch
from torch.utils.data.distributed import DistributedSampler

import ntukit

from bodies import as_stored, write_skeletons
from helpers import ROOT, assert_holds, build, cli, name
from pins import (
    assert_same_batches,
    fit_and_summarise,
    frames,
    shuffled_loader,
    summary,
    value_objects,
    videos,
)

PINS = ROOT / "tests" / "data" / "release-1.2"
VIDEOS = {key: videos()[key] for key in (name(1, 1), name(1, 2), name(3, 1))}
SMALL = {"frames_per_clip": 3, "num_points": 6}
SHARED = {**SMALL, "share_points": True, "max_roll_rad": 0.3}
SAMPLES = {
    "shared": {**SHARED, "num_views": 2, "extras": ("indices", "frames")},
    "people": {**SMALL, "people_only": True, "extras": ("indices", "joints", "parts")},
}
TABLE = "path,label,first_frame,last_frame\nlong.npy,wave,1,3\nlong.npy,sit,4,\n"


def body(t, actor):
    """A zigzag beside the points of `pins.frames`."""
    j = np.arange(25)
    x, y = -0.9 + 0.55 * actor + j * 7 % 25 / 250, 0.1 + j * (0.04 - actor / 200) + t / 100
    return np.column_stack([x, y, 1 + j * 3 % 25 / 200, 1 + j % 2])


def skeletons():
    """Two actors in the first video, one in the second, and no file for the third."""
    counts = zip(VIDEOS.items(), (2, 1))
    return {
        key: [{a: body(t, a) for a in range(actors) if t != 4} for t in range(len(maps))]
        for (key, maps), actors in counts
    }


def write_own(folder):
    """The source of `own.zarr`, and the flags for it."""
    folder.mkdir()
    np.save(folder / "long.npy", np.where(frames(0), frames(0), 65535).astype(np.uint16))
    folder.with_suffix(".csv").write_text(TABLE)
    return folder, "--table", folder.with_suffix(".csv"), "--intrinsics", 30, 30, 16, 12


def pinned(file):
    return json.loads((PINS / file).read_text())


def test_the_store_with_skeletons_opens_whole_and_takes_its_source_again(tmp_path):
    source = write_skeletons(tmp_path / "a.zip", skeletons())
    store = build(shutil.copytree(PINS / "bodies.zarr", tmp_path / "s"), "--skeletons", source)
    assert_holds(store, VIDEOS)
    joints, states = store[name(1, 1)].joints(ntukit.Camera(fx=1, fy=1, cx=0, cy=0, units_per_mm=1))
    column, row, mm, state = as_stored(body(5, 1)).T
    np.testing.assert_allclose(joints[5, 1], np.c_[column * mm, row * mm, mm], rtol=1e-5)
    assert (states[5, 1].tolist(), states[4].any()) == (state.tolist(), False)
    assert cli("verify", PINS / "bodies.zarr", "--against", source, "--workers=1").status == 3


def test_the_store_of_spans_remembers_how_it_was_read(tmp_path):
    assert_holds(PINS / "own.zarr", {"long_1-3": frames(0)[1:4], "long_4-end": frames(0)[4:]})
    source, *_ = write_own(tmp_path / "in")
    assert cli("verify", PINS / "own.zarr", "--against", source, "--workers=1").status == 3


def samples(kind):
    return ntukit.ClipSampler(PINS / "bodies.zarr", SAMPLES[kind], train=True, seed=7).batch(
        [1, 3], 2
    )


@pytest.mark.parametrize("kind", SAMPLES)
def test_samples(kind):
    found = samples(kind)
    for key, expected in pinned("samples.json")[kind].items():
        np.testing.assert_allclose(found[key], expected, atol=2e-5, err_msg=key)


def shared_clip():
    maps = np.pad(frames(0), [(0, 0), (0, 400), (0, 480)])  # to the size that the camera is for
    return ntukit.sample_clip(maps, {**SHARED, "camera": "kinect"}, 2, train=True, seed=7)


def test_a_shared_clip_in_memory():
    np.testing.assert_allclose(shared_clip(), pinned("samples.json")["in memory"], atol=2e-5)


def loader(window):
    sampler = ntukit.ClipSampler(PINS / "bodies.zarr", SHARED, train=True, seed=7)
    dataset = ntukit.ClipDataset(sampler)
    order = DistributedSampler(dataset, 1, 0)  # `shuffle=True` differs between torch's versions.
    return ntukit.DataLoader(dataset, 2, sampler=order, window_videos=window)


@pytest.mark.parametrize("window", [None, 2])
def test_a_dataloader_resumes_from_its_state(window):
    state, rest = pinned("loaders.json")[str(window)]
    (resumed := loader(window)).load_state_dict(state)
    assert_same_batches([summary(batch) for batch in resumed], rest)


@pytest.mark.needs("pytorch_lightning")
def test_a_checkpoint_whose_eval_config_names_noise_resumes_and_tests_as_it_did():
    checkpoint, expected = PINS / "noisy-eval.ckpt", pinned("noisy-eval.json")
    data = ntukit.NTUDataModule.load_from_checkpoint(checkpoint, path=PINS / "bodies.zarr")
    assert_same_batches(fit_and_summarise(data, resume=checkpoint), expected["train"][1:])
    assert_same_batches([summary(batch) for batch in data.test_dataloader()], expected["test"])
    with pytest.raises(ValueError, match="evaluation never augments"):
        ntukit.NTUDataModule.load_from_checkpoint(checkpoint, eval_config={"jitter_sd": 0.05})


@pytest.mark.skipif(torch.__version__ < "2.1", reason="its samplers draw in another way")
@pytest.mark.parametrize("kind", ["plain", "window", "generator", "persistent", "own sampler"])
def test_a_shuffling_dataloader_resumes_from_the_middle_and_the_end_of_a_pass(kind):
    saved = json.loads(lzma.decompress((PINS / "shuffles.json.xz").read_bytes()))[kind]
    for state, done, passes in zip(saved["states"], (1, 3), (2, 1)):
        (loader := shuffled_loader(PINS / "bodies.zarr", kind)).load_state_dict(state)
        found = [summary(batch) for _ in range(passes) for batch in loader]
        assert_same_batches(found, saved["batches"][done:])


@pytest.mark.parametrize("release", ["1.1", "1.2"])
def test_pickled_configs_cameras_and_splits_load(release):
    saved = (PINS.with_name(f"release-{release}") / "values.pickle").read_bytes()
    assert pickle.loads(saved) == value_objects()
