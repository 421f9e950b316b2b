"""`share_points`: clips share their frames' points, and no way to a clip changes its bytes."""

import numpy as np
import pytest

import ntukit
from ntukit import ClipConfig, ClipSampler
from ntukit.compat.pstnet import NTU60Subject

from helpers import assert_same_array, build, name, store_of
from scenes import render, standing

SHARED = {"frames_per_clip": 4, "num_points": 37, "share_points": True}
EXTRAS = ("pixels", "frames", "affine", "indices")
AUGMENTED = {"max_yaw_rad": 1, "max_roll_rad": 0.2, "max_shift": 0.1, "num_views": 2}
OPTIONS = {
    "plain": {},
    "augmented": {**AUGMENTED, "normalize": "height", "num_points": 52},
    "filtered": {"remove_floor": True, "level": True, "depth_range_mm": (0, 3200), **AUGMENTED},
    "farthest": {"point_sampling": "farthest", "short_videos": "repeat_last", "normalize": "none"},
}


@pytest.fixture(scope="module")
def room(tmp_path_factory):
    """Frame 4 of each video has floor alone."""
    floor = [(0, -1, 1, 2.3, 3.7)]
    maps = [render(1.8, 17, () if t == 4 else standing(3), floor, seed=t)[0] for t in range(13)]
    videos = {name(1, i + 1): np.array(maps[:length]) for i, length in enumerate((13, 5, 10))}
    return store_of(tmp_path_factory.mktemp("room"), videos)


def everything(sampler, epoch=0):
    return sampler.batch(range(len(sampler)), epoch)


@pytest.mark.parametrize("options", OPTIONS)
def test_a_frame_has_one_draw_for_each_epoch_and_view_and_each_clip_its_own_map(room, options):
    config = ClipConfig(**{**SHARED, **OPTIONS[options]}, extras=EXTRAS, camera="kinect")
    sampler, draws, maps = ClipSampler(room, config, train=True), {}, []
    for epoch in range(2):
        batch = everything(sampler, epoch)
        for view in ("", "2")[: config.num_views]:
            for row, position in enumerate(batch["video"]):
                points, pixels, frames, affine, indices = (
                    batch[k + view][row] for k in ("points", *EXTRAS)
                )
                maps.append(affine.tobytes())
                for t, frame in enumerate(frames):
                    key = epoch, view, position, frame
                    assert draws.setdefault(key, pixels[t].tobytes()) == pixels[t].tobytes()
                    video, (columns, rows) = room[sampler.videos[position]], pixels[t].T
                    cloud = np.zeros((*video.depth(0).shape, 3))
                    cloud[video.depth(frame) > 0] = video.points(frame, "kinect")
                    assert (video.points(frame, "kinect")[indices[t]] == cloud[rows, columns]).all()
                    expected = cloud[rows, columns] @ affine[:3, :3].T + affine[:3, 3]
                    np.testing.assert_allclose(points[t], expected, atol=1e-5)
    assert (len(set(draws.values())), len(set(maps))) == (len(draws), len(maps))
    assert (4 in batch["frames"]) != config.remove_floor


@pytest.mark.parametrize("options", OPTIONS)
def test_no_order_cache_or_window_changes_a_sample(room, options):
    config = ClipConfig(**{**SHARED, **OPTIONS[options]}, extras=EXTRAS)
    sampler = ClipSampler(room, config, train=True)
    everything(sampler, 2), sampler.sample(len(sampler) - 1, 3, view=config.num_views - 1)
    expected, plain = everything(sampler, 3), ClipSampler(room, config, train=True, cache_mb=0)
    for clip in np.random.default_rng(0).permutation(len(sampler)):
        for epoch, view in ((3, config.num_views - 1), (4, 0), (3, 0)):
            assert_same_array(*(s.sample(clip, epoch, view=view) for s in (sampler, plain)))
        assert_same_array(plain.sample(clip, 3), expected["points"][clip])
    (dataset := ntukit.ClipDataset(sampler)).set_epoch(3)
    places = {pair: i for i, pair in enumerate(zip(expected["video"], expected["start"]))}
    for way in ({}, {"shuffle": True}, {"shuffle": True, "window_videos": 2, "preload": True}):
        for batch in ntukit.DataLoader(dataset, 2, num_workers=2, **way):
            rows = [places[pair] for pair in zip(batch["video"].tolist(), batch["start"].tolist())]
            for key, values in batch.items():
                assert_same_array(values.numpy(), expected[key][rows])


def test_frames_that_were_drawn_for_points_alone_have_their_extras_too(room):
    used, new = (ClipSampler(room, {**SHARED, "extras": EXTRAS}) for _ in range(2))
    used.sample_batch([0, 1, 2])
    for key, values in new.batch([1]).items():
        assert_same_array(used.batch([1])[key], values)


@pytest.mark.parametrize("encoding", ["depth", "xyz"])
def test_the_unit_ball_and_the_height_are_exact(source, tmp_path, encoding):
    store = build(tmp_path / "s", source, f"--encoding={encoding}")
    clips = everything(ClipSampler(store, SHARED))["points"].astype(float)
    np.testing.assert_allclose(clips.mean(axis=(1, 2)), 0, atol=1e-6)
    np.testing.assert_allclose(np.linalg.norm(clips, axis=3).max(axis=(1, 2)), 1, atol=1e-6)
    heights = everything(ClipSampler(store, {**SHARED, "normalize": "height"}))["points"][..., 1]
    np.testing.assert_allclose(heights.max(axis=(1, 2)), 0.5, atol=1e-6)
    np.testing.assert_allclose(heights.min(axis=(1, 2)), -0.5, atol=1e-6)


@pytest.mark.parametrize("points", [1, 15, 64, 200, 2048])
@pytest.mark.parametrize("speed", [0, 0.03, 3])
def test_the_radius_is_exact_whether_or_not_the_farthest_point_is_on_a_rim(points, speed):
    rng = np.random.default_rng(points)
    frames = rng.normal(size=(30, 3000, 3)) * (3, 1, 1)
    frames[::4] /= np.linalg.norm(frames[::4], axis=2, keepdims=True) / 12  # All are outer points.
    frames[2::6] = 1
    frames[..., 1] += speed * np.arange(30)[:, None]
    clips = ntukit.sample_video(frames, {**SHARED, "num_points": points})["points"].astype(float)
    np.testing.assert_allclose(np.linalg.norm(clips, axis=3).max(axis=(1, 2)), 1, atol=1e-6)


def test_a_video_in_memory_gives_the_stores_clips(room):
    config = ClipConfig(**SHARED, **OPTIONS["filtered"], camera="kinect", extras=EXTRAS)
    maps = [room[name()].depth(t) for t in range(13)]
    expected = everything(ClipSampler(room, config, [name()], seed=5))
    for key, values in ntukit.sample_video(maps, config, name=name(), seed=5).items():
        assert_same_array(values, expected[key])
    raw = ClipConfig(**SHARED, camera="kinect", normalize="none")
    first, second = (ntukit.sample_clip(maps, raw, start) for start in (0, 2))
    assert_same_array(first[1:], second[:-1])


@pytest.mark.parametrize("window", [None, 2])
def test_a_drop_in_class_shares_within_a_pass_and_not_between_two(store, window):
    fields = {"share_points": True, "normalize": "none", "scale_range": None}
    dataset = NTU60Subject(store.path, None, 4, 2, 37, True, config=fields)
    loader = ntukit.DataLoader(dataset, 5, shuffle=True, window_videos=window)
    passes = [{f.tobytes() for b in loader for c in b[0].numpy() for f in c} for _ in range(2)]
    frames = {(video, start + 2 * t) for video, start in dataset.index_map for t in range(4)}
    assert (len(passes[0]), len(passes[0] | passes[1])) == (len(frames), 2 * len(frames))
