import numpy as np
import pytest

from ntukit import ClipConfig, sample_clip
from ntukit._core.random import make_keys

import twins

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
        ([np.ones((4, 2))] * 3, 0, r"frames\[0\] has shape \(4, 2\)"),
        ([np.full((4, 3), np.nan)] * 3, 0, "NaN"),
        ([np.ones((0, 3))] * 3, 0, "none of them has a point"),
    ],
)
def test_bad_frames_are_refused(frames, start, text):
    with pytest.raises(ValueError, match=text):
        sample_clip(frames, ClipConfig(frames_per_clip=2), start)
