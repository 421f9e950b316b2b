import json

import numpy as np
import pytest

from helpers import build, cli, name, preprocess, store_of, video, write_npz


@pytest.mark.parametrize("step", [2, 7, 8, 1000])
def test_depth_goes_to_the_nearest_step_and_no_point_is_lost(tmp_path, step):
    every = np.arange(65536, dtype=np.uint16).reshape(1, 256, 256)
    depth = store_of(tmp_path, {name(): every}, f"--depth-step-mm={step}")[name()].depth(0)
    nearest = np.floor(every[0] / step + 0.5) * step
    np.testing.assert_array_equal(depth, np.where(every[0], nearest.clip(step, 65535), 0))


def test_max_points_keeps_a_uniform_subset_and_info_shows_the_loss(tmp_path):
    maps = np.concatenate([video(0, 1, 100)] * 300 + [video(1, 1, 20)])
    store = store_of(tmp_path, {name(): maps}, "--max-points=25")
    kept = np.array([store[name()].depth(t) for t in range(301)])
    assert np.count_nonzero(kept, axis=(1, 2)).tolist() == [25] * 300 + [20]
    assert ((kept == maps) | (kept == 0)).all()
    times = np.count_nonzero(kept[:300], axis=0)[maps[0] > 0]
    assert 45 < times.min() <= times.max() < 105  # 75, with a standard deviation of 7.5
    facts = json.loads(cli("info", store.path, "--json").out)
    assert (facts["lossless"], facts["max_points"]) == (False, 25)
    assert "at most 25 points a frame" in cli("info", store.path).out


def test_xyz_takes_max_points_but_no_depth_step(tmp_path):
    points = np.arange(300.0).reshape(100, 3)
    source = write_npz(tmp_path, name(), [points])
    kept = build(tmp_path / "a", source, "--encoding=xyz", "--max-points=9")[name()].points(0)
    assert len(set(map(tuple, kept)) & set(map(tuple, 100 * points))) == len(kept) == 9
    result = preprocess(tmp_path / "b", source, "--encoding=xyz", "--depth-step-mm=8")
    assert "--depth-step-mm=8: must be 1 with --encoding xyz" in result.err
