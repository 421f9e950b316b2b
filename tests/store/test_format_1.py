"""Stores written at format version 1, which every later release must open whole.

Never write these files again. A later format adds its own beside them.
"""

import json
import shutil

import numpy as np
import pytest

import ntukit

from helpers import ROOT, assert_holds, build, cli, members, name, write_zip

STORES = ROOT / "tests" / "data" / "format-1"
NAMES = [name(1, 7), name(3, 120, setup=18)]


def frames(number):
    """Made by a formula, so that the test needs no other file. Frame 2 is empty."""
    t, row, column = np.indices((9 + number, 12, 16))
    depth = 900 + 40 * number + 7 * t + 3 * row * column + 20000 * (column == t)
    return np.where(((row + column + t) % 5 > 0) & (t != 2), depth, 0).astype(np.uint16)


def clouds(number):
    t, point, axis = np.indices((5, 6, 3))
    return ((t - point) / 8 + axis * number).astype([np.float16, np.float64][number])


def test_the_depth_store():
    assert_holds(STORES / "depth.zarr", {key: frames(i) for i, key in enumerate(NAMES)})


def test_the_lossy_store_and_its_record_of_a_missing_video():
    with pytest.warns(ntukit.NtukitWarning, match=name(2)):
        store = ntukit.open_store(STORES / "lossy.zarr")
    depth = store[NAMES[1]].depth(3)
    assert np.count_nonzero(depth) == 50
    np.testing.assert_array_equal(depth, np.where(depth, (frames(1)[3] + 4) // 8 * 8, 0))


def test_the_xyz_store():
    store = ntukit.open_store(STORES / "xyz.zarr")
    for number, key in enumerate(NAMES):
        np.testing.assert_array_equal(
            [store[key].points(t) for t in range(5)], clouds(number) * 100
        )


@pytest.mark.parametrize("kind", ["depth", "lossy", "xyz"])
def test_every_chunk_verifies(kind):
    assert cli("verify", STORES / f"{kind}.zarr", "--workers", 1).status == 0


def test_golden_samples():
    """Drawn points are pinned exactly, and coordinates to a tolerance."""
    pixels = ntukit.Camera(fx=1, fy=1, cx=0, cy=0, units_per_mm=1)
    raw = ntukit.ClipConfig(frames_per_clip=2, num_points=4, camera=pixels, normalize="none")
    depths = ntukit.ClipSampler(STORES / "depth.zarr", raw, seed=7).sample(5)[..., 2]
    assert depths.tolist() == [[995, 968, 1091, 971], [968, 1094, 1319, 21076]]


@pytest.mark.needs("pytorch_lightning")
def test_golden_batches():
    config = ntukit.ClipConfig(frames_per_clip=2, num_points=4)
    data = ntukit.NTUDataModule(STORES / "depth.zarr", config, batch_size=4, seed=7)
    loader = data.train_dataloader()
    loader.set_epoch(3)
    (batch,) = loader
    assert batch["start"].tolist() == [4, 2, 6, 0]
    np.testing.assert_allclose(
        batch["points"][0, 0],
        [
            [0.26864, 0.178838, -0.322386],
            [-0.585272, -0.424314, 0.63609],
            [-0.019158, -0.149895, 0.136016],
            [0.25936, 0.309287, -0.364059],
        ],
        atol=2e-5,
    )


def test_an_append_keeps_the_format(tmp_path):
    path, more = shutil.copytree(STORES / "depth.zarr", tmp_path / "store"), {name(5): frames(2)}
    before = json.loads((path / "zarr.json").read_text())["attributes"]["ntukit"]
    store = build(path, write_zip(tmp_path / "more.zip", members(more)))
    assert_holds(store, {**more, **{key: frames(i) for i, key in enumerate(NAMES)}})
    after = json.loads((path / "zarr.json").read_text())["attributes"]["ntukit"]
    assert {**after, "parts": after["parts"][:2]} == before
