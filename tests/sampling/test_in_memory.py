import numpy as np
import pytest
import torch

from ntukit import Camera, ClipConfig, ClipSampler, sample_clip, sample_video
from ntukit._core.random import make_keys

import twins
from helpers import NTU, assert_same_array, cloud, name, store_of, video

FRAMES = [np.random.default_rng(t).normal(size=(p, 3)) for t, p in enumerate([9, 5, 0, 16, 40, 99])]


@pytest.mark.parametrize("point_sampling", ["random", "farthest"])
def test_a_clip_is_its_twins_and_an_empty_frame_takes_its_neighbour(point_sampling):
    config = ClipConfig(
        frames_per_clip=4, frame_step=1, num_points=16, point_sampling=point_sampling
    )
    clouds = [FRAMES[t].astype(np.float32) for t in (1, 3, 4, 5)]
    expected = twins.clip(make_keys(7, True, 2), clouds, config, train=True)
    np.testing.assert_allclose(sample_clip(FRAMES, config, 2, True, 7), expected, atol=1e-6)


def test_a_short_video_can_be_padded_and_the_input_is_not_changed():
    frames = np.arange(18, dtype=np.float32).reshape(3, 2, 3)
    config = ClipConfig(frames_per_clip=3, num_points=2, normalize="none", short_videos="loop")
    np.testing.assert_array_equal(sample_clip(frames, config), frames[[0, 2, 1]])
    assert frames.sum() == 153


@pytest.mark.parametrize(
    ("frames", "start", "text"),
    [
        (FRAMES[:2], 0, "2 are too few"),
        ([], 0, "0 are too few"),
        (FRAMES, 4, "start=4: must be an integer from 0 to 3"),
        ([np.ones((4, 2))] * 3, 0, r"frames: they have shape \(4, 2\)"),
        ([np.full((4, 3), np.nan)] * 3, 0, "NaN"),
        ([np.full((4, 3), 1e20)] * 3, 0, "values past 1e"),
        ([np.ones((4, 3)), 0, np.ones((4, 4))], 0, r"frames\[2\]: it has shape \(4, 4\)"),
        ([np.ones((0, 3))] * 3, 0, "none of them has a point"),
    ],
)
def test_bad_frames_are_refused(frames, start, text):
    with pytest.raises(ValueError, match=text):
        sample_clip(frames, ClipConfig(frames_per_clip=2), start)


MAPS = video(0, 12, [90, 0, 0, 300] * 3, NTU)
CAMERA = Camera(fx=300, fy=310, cx=250, cy=200)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return store_of(tmp_path_factory.mktemp("new"), {name(): MAPS})


@pytest.mark.parametrize("camera", ["pstnet", "kinect", CAMERA])
@pytest.mark.parametrize(
    "changes", [{}, {"clips_per_video": 2, "frame_step": 9, "short_videos": "loop"}]
)
def test_new_depth_and_its_clouds_give_the_loaders_clips_exactly(stored, camera, changes):
    config = ClipConfig(frames_per_clip=3, num_points=99, num_views=2, camera=camera, **changes)
    sampler = ClipSampler(stored, config, seed=5)
    clouds = [stored[name()].points(t, camera) for t in range(12)]
    for frames in (MAPS, list(MAPS.astype(float)), torch.from_numpy(MAPS.astype(int)), clouds):
        batch = sample_video(frames, config, name=name(), seed=5)
        for view, key in enumerate(["points", "points2"]):
            assert_same_array(batch[key], sampler.sample_batch(range(len(sampler)), view=view))
        assert batch["start"].tolist() == [sampler.locate(i)[1][0] for i in range(len(sampler))]
        assert_same_array(
            sample_clip(frames, config, train=True), sample_clip(clouds, config, 0, True)
        )


def test_a_camera_unprojects_as_a_store_does(stored):
    assert_same_array(CAMERA.unproject(MAPS[3]), stored[name()].points(3, CAMERA))
    with pytest.raises(ValueError, match="depth: it holds fractions"):
        CAMERA.unproject(MAPS[3] / 1000)
    points = CAMERA.unproject(MAPS[3])
    assert_same_array(CAMERA.unproject(MAPS[3] / 1000, depth_unit_mm=1000), points)
    assert_same_array(CAMERA.unproject(MAPS[3], depth_unit_mm=0.5), points / 2)


def test_depth_in_another_unit():
    config = ClipConfig(frames_per_clip=2, num_points=9, normalize="none", camera=CAMERA)
    expected = sample_clip(MAPS, config)
    assert_same_array(sample_clip(MAPS / np.float32(1000), config, depth_unit_mm=1000), expected)
    np.testing.assert_allclose(sample_clip(MAPS, config, depth_unit_mm=0.5), expected / 2, 1e-6)


def test_the_camera_is_applied_or_refused_and_never_guessed():
    plain, kinect = ClipConfig(frames_per_clip=2), ClipConfig(frames_per_clip=2, camera="kinect")
    for maps in (MAPS, video(0)):
        with pytest.raises(ValueError, match="set the config's camera"):
            sample_clip(maps, plain)
    with pytest.raises(ValueError, match="64 x 48 pixels, and the camera 'kinect' is for 512 x"):
        sample_clip(video(0), kinect)
    with pytest.raises(ValueError, match="its scene lies 3 mm from the camera"):
        sample_clip(MAPS, kinect, depth_unit_mm=0.001)
    with pytest.raises(ValueError, match="a cloud that the config's camera did not make"):
        sample_clip([cloud(image) for image in MAPS], kinect)


def test_tensors_with_a_gradient_are_taken():
    frames, config = torch.rand(4, 20, 3, requires_grad=True), ClipConfig(frames_per_clip=2)
    assert_same_array(sample_clip(frames, config), sample_clip(frames.detach().numpy(), config))


@pytest.mark.parametrize("factor", [0.01, 1000])
def test_a_cloud_in_another_unit_than_the_cameras_is_refused(stored, factor):
    clouds = [factor * stored[name()].points(t, "kinect") for t in (0, 0)]
    with pytest.raises(ValueError, match="not in this unit"):
        sample_clip(clouds, ClipConfig(frames_per_clip=1, camera="kinect"))


def test_a_channel_axis_is_taken_and_axes_that_do_not_fit_the_camera_are_refused():
    config = ClipConfig(frames_per_clip=2, camera=Camera(fx=70, fy=70, cx=31.5, cy=24))
    assert_same_array(sample_clip(video(0)[..., None], config), sample_clip(video(0), config))
    with pytest.raises(ValueError, match="far from their middle"):
        sample_clip(video(0).transpose(1, 2, 0), config)
