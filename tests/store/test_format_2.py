"""Stores written at format version 2, which every later release must open whole.

Never write these files again. A later format adds its own beside them.
"""

import numpy as np
import pytest

import ntukit

from helpers import ROOT, assert_holds, cli
from recordings import msr_cloud, own_cloud

STORES = ROOT / "tests" / "data" / "format-2"


def frames(number, shape=(48, 64)):
    """Made by a formula, so that the test needs no other file. Frame 2 is empty."""
    t, row, column = np.indices((4 + number, *shape))
    depth = 400 + 40 * number + 7 * t + row + 2 * column
    return np.where((row % 19 == t) & (column % 3 > 0) & (t != 2), depth, 0).astype(np.uint16)


def test_the_msr_store():
    store, maps = ntukit.open_store(STORES / "msr.zarr"), frames(0, (240, 320))
    assert_holds(store, {"a03_s06_e01": maps})
    np.testing.assert_allclose(store["a03_s06_e01"].points(1), msr_cloud(maps[1]) / 300, atol=1e-6)
    assert ntukit.split(store, "msr-xsub").test == ["a03_s06_e01"]


def test_the_store_of_a_tables_depth():
    store = ntukit.open_store(STORES / "depth.zarr")
    assert_holds(store, {"ann/坐": frames(0), "cy/kick": frames(1)})
    np.testing.assert_allclose(store["cy/kick"].points(1), own_cloud(frames(1)[1], 0.5), atol=1e-6)
    assert [store[key].label for key in store] == [1, 0]
    assert ntukit.split(store, "table", val_subjects=["ann"]).val == ["ann/坐"]


def test_the_store_of_a_tables_clouds():
    stored = ntukit.open_store(STORES / "xyz.zarr")["a"]
    assert stored.label == 7
    np.testing.assert_array_equal(stored.points(3), own_cloud(frames(0)[3]).astype(np.float32))


@pytest.mark.parametrize("kind", ["msr", "depth", "xyz"])
def test_every_chunk_verifies(kind):
    assert cli("verify", STORES / f"{kind}.zarr", "--workers", 1).status == 0
