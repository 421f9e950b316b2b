"""`remove_floor`, `level` and `depth_range_mm`, on scenes whose true heights are known."""

import dataclasses
import json

import numpy as np
import pytest

import ntukit
from ntukit import ClipConfig, ClipSampler, sample_video
from ntukit._datasets.known import CAMERAS
from ntukit._sampling.kernels.floor import fit_floor, levelling_turn
from ntukit._sampling.kernels.read import nearest_with_points

import twins
from helpers import assert_same_array, cli, name, store_of, video
from scenes import lying, render, standing

RAW = {"frames_per_clip": 1, "normalize": "none", "camera": "kinect", "extras": ("pixels",)}
POSES = [(0.5, 0), (0.5, 12), (1.2, 0), (1.0, 25), (1.8, 17), (1.6, 35), (2.7, 20), (2.7, 35)]
POSES += [(0.5, -8), (0.8, -10), (0.5, -15), (0.8, -15)]  # These look up.


def distance(camera_m, pitch_deg):
    """Where a person's feet are in view."""
    return max(2.4, 0.5 + camera_m / np.tan(np.radians(pitch_deg + 27)))


def floor_around(at):
    return (0, -1, 1, at - 0.7, at + 0.7)


def drawn(image, **options):
    """A clip with every point that may be drawn, and a mask of their pixels."""
    batch = sample_video([image], ClipConfig(num_points=np.count_nonzero(image), **RAW, **options))
    (columns, rows), mask = batch["pixels"][0, 0].T, np.zeros(image.shape, bool)
    mask[rows, columns] = True
    return batch["points"][0, 0], (rows, columns), mask


SCENES = {
    "standing": lambda at: (standing(at), [floor_around(at)]),
    "lying": lambda at: (lying(at), [(0, -1, 1, at - 0.6, at + 0.45)]),
    "table": lambda at: (standing(at), [floor_around(at), (0.4, -1.6, 0.4, at - 0.6, at + 0.9)]),
}


@pytest.mark.parametrize("scene", SCENES)
@pytest.mark.parametrize("pose", POSES)
def test_the_floor_goes_the_rest_stays_and_the_clip_is_level(pose, scene):
    image, heights = render(*pose, *SCENES[scene](distance(*pose)), roll_deg=3)
    points, pixels, kept = drawn(image, remove_floor=True, level=True)
    assert (np.abs(heights[pixels]) < 0.02).mean() < 0.03
    assert kept[(image > 0) & (heights > 0.1)].mean() > 0.99
    points, pixels, _ = drawn(image, level=True)
    x, y, z = points[np.abs(heights[pixels]) < 1e-6].T
    slopes = np.linalg.lstsq(np.c_[x, z, np.ones_like(x)], y, rcond=None)[0][:2]
    assert np.degrees(np.arctan(np.linalg.norm(slopes))) < 2


def cut_off(image):
    """A mask that ends at one row, whose points lie in a plane through the camera."""
    rows = np.flatnonzero(image.any(axis=1))
    image[int(np.quantile(rows, 0.7)) :] = 0
    return image


def only_one_strip(image):
    last = np.flatnonzero(image.any(axis=1))[-1]
    image[last - 2 : last + 1, 100:400] = np.random.default_rng(0).integers(1500, 4500, (3, 300))
    return image


WITHOUT_FLOOR = {
    "standing": lambda pose, at: render(*pose, standing(at))[0],
    "cut off": lambda pose, at: cut_off(render(*pose, standing(at))[0]),
    "a strip of speckles": lambda pose, at: only_one_strip(cut_off(render(*pose, standing(at))[0])),
    "lying": lambda pose, at: render(*pose, lying(at))[0],
    "a table": lambda pose, at: render(*pose, standing(at), [(0.4, -1.5, -0.2, at - 1, at + 1)])[0],
    "all floor": lambda pose, at: render(*pose, (), [floor_around(at)])[0],
}


@pytest.mark.parametrize("scene", WITHOUT_FLOOR)
@pytest.mark.parametrize("pose", POSES)
def test_a_video_without_a_floor_loses_nothing_and_is_not_turned(pose, scene):
    image = WITHOUT_FLOOR[scene](pose, distance(*pose))
    assert_same_array(drawn(image, remove_floor=True, level=True)[0], drawn(image)[0])


def test_the_fit_and_the_turn_match_their_twins():
    image, _ = render(1.8, 17, *SCENES["table"](3), roll_deg=-4)
    points = CAMERAS["kinect"].unproject(image)[::29]
    floor = fit_floor(np.ascontiguousarray(points.T))
    np.testing.assert_allclose(floor, twins.floor(points), atol=1e-9)
    np.testing.assert_allclose(
        levelling_turn(*floor[:3]), twins.levelling_turn(floor[:3]), atol=1e-12
    )


@pytest.fixture(scope="module")
def room(tmp_path_factory):
    """Frames 2, 3 and 5 of the first video have floor alone. The second video has none."""
    maps = np.array(
        [
            render(1.8, 17, () if t in (2, 3, 5) else standing(3), [floor_around(3)], seed=t)[0]
            for t in range(7)
        ]
    )
    videos = {name(): maps, name(2): np.array([render(1.8, 17, standing(3))[0]] * 3)}
    return store_of(tmp_path_factory.mktemp("room"), videos), maps


@pytest.mark.parametrize("camera", ["pstnet", "kinect"])
@pytest.mark.parametrize("point_sampling", ["random", "farthest"])
def test_a_filtered_clip_is_its_twins_and_an_emptied_frame_is_empty(room, camera, point_sampling):
    store, maps = room
    options = {"remove_floor": True, "level": True, "depth_range_mm": (2950, 3600)}
    config = ClipConfig(
        frames_per_clip=6,
        frame_step=1,
        num_points=24,
        camera=camera,
        point_sampling=point_sampling,
        extras=("frames",),
        **options,
    )
    batch = ClipSampler(store, config, train=True, seed=3).batch([0], 2)
    assert batch["frames"].tolist() == [[0, 1, 1, 4, 4, 4]]

    metric = {t: store[name()].points(t, "kinect") for t in (0, 1, 2, 4, 6)}
    spread = [p[(2 * np.arange(2048) + 1) * len(p) // 4096] for t, p in metric.items() if t != 1]
    floor, own = twins.floor(np.concatenate(spread)), store[name()].points(0, camera)
    to_metric = np.linalg.lstsq(own.astype(float), metric[0].astype(float), rcond=None)[0]
    clouds = []
    for t in batch["frames"][0]:
        depth = maps[t][maps[t] > 0]
        kept = (metric[t] @ floor[:3] + floor[3] > 0.04) & (depth >= 2950) & (depth <= 3600)
        clouds.append(store[name()].points(t, camera)[kept])
    key, turn = twins.sample_key(3, 2, name(), 0), twins.levelling_turn(to_metric @ floor[:3])
    np.testing.assert_allclose(
        batch["points"][0], twins.clip(key, clouds, config, True, turn), atol=2e-5
    )


def test_any_order_cache_or_new_depth_gives_the_same_clips(room):
    store, maps = room
    config = ClipConfig(
        frames_per_clip=2, clip_stride=1, camera="pstnet", remove_floor=True, level=True
    )
    expected = sample_video(maps, config, name=name())["points"]
    for cache_mb in (0, 64):
        sampler = ClipSampler(store, config, cache_mb=cache_mb)
        assert_same_array(sampler.sample_batch([4, 5, 3, 2, 0, 1])[[4, 5, 3, 2, 0]], expected)


def test_a_range_that_leaves_nothing_and_clouds_are_refused(room, tmp_path):
    config = ClipConfig(frames_per_clip=2, depth_range_mm=(0, 900))
    with pytest.raises(ValueError, match=f"leaves no point in any frame of {name()}"):
        ClipSampler(room[0], config).sample(0)
    xyz = store_of(tmp_path, {name(): video(0)}, "--encoding=xyz")
    for option in ({"remove_floor": True}, {"level": True}, {"extras": ["pixels"]}):
        with pytest.raises(ValueError, match=f"{next(iter(option))}=.*left out for clouds"):
            ClipSampler(xyz, dataclasses.replace(config, depth_range_mm=None, **option))
    with pytest.raises(ValueError, match="left out for clouds"):
        ntukit.sample_clip(np.ones((4, 9, 3)), config)


def test_info_and_show(room, tmp_path):
    store, _ = room
    floor = json.loads(cli("info", store.path, "--json", "--floor").out)["floor"]
    assert (floor["videos"], floor["none_found"]) == (2, [name(2)])
    assert 0.4 < floor["share"] < 0.8
    assert f"no floor  1 video: {name(2)}" in cli("info", store.path, "--floor").out
    pictures = set()
    for flags in ([], ["--remove-floor"], ["--level"], ["--depth-range-mm", 0, 3100]):
        cli("show", store.path, name(), "--out", tmp_path / "a.png", "--frames-per-clip=1", *flags)
        pictures.add((tmp_path / "a.png").read_bytes())
    assert len(pictures) == 4


@pytest.mark.parametrize("numbers", [(280, 160, 120), (280, 256, 212)], ids=["msr", "pstnet"])
def test_a_users_camera_is_not_taken_for_a_datasets_by_its_numbers(numbers):
    focal, cx, cy = numbers
    below = np.maximum(np.arange(2.0 * cy) - cy, 1)[:, None].repeat(2 * cx, 1)
    scene = np.where(below > 60, 1000 * focal / below, 0)  # The camera is level, a metre high.
    scene[cy - 60 : cy + 80, cx - 20 : cx + 20] = 3000

    def kept(f):
        camera = ntukit.Camera(fx=f, fy=f, cx=cx, cy=cy)
        config = {"frames_per_clip": 1, "normalize": "none", "remove_floor": True, "camera": camera}
        return ntukit.sample_clip([np.rint(scene)] * 2, config)

    assert kept(focal)[..., 1].max() < 0.97
    np.testing.assert_allclose(kept(focal), kept(focal + 1e-4), atol=1e-4)


def test_the_search_for_a_stand_in_matches_a_plain_one_and_shortens_its_paths():
    rng = np.random.default_rng(0)
    for length in (1, 2, 9, 60):
        table = (rng.random((length, 2)) < 0.8).astype(np.uint32)
        gaps, full = np.zeros_like(table), set(np.flatnonzero(table[:, 0]))
        for emptied in rng.permutation(length):
            gaps[emptied], full = np.maximum(gaps[emptied], 1), full - {emptied}
            for frame in rng.integers(length, size=5):
                expected = min(full, key=lambda t: (abs(t - frame), t), default=-1)
                assert nearest_with_points(table, gaps, frame) == expected
        assert gaps[frame].tolist() == [frame + 1, length - frame]
