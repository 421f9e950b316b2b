"""Frame numbers, against tables written out by hand and the legacy rule."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ntukit import ClipConfig
from ntukit._sampling.plan import ClipPlan


def clips(lengths, epoch=None, **options):
    plan = ClipPlan([str(i) for i in range(len(lengths))], np.array(lengths), ClipConfig(**options))
    return plan.clips(np.arange(len(plan)), 0, epoch)


@given(st.lists(st.integers(1, 60), min_size=1, max_size=6), *[st.integers(1, 7)] * 3)
def test_the_legacy_clips_in_the_legacy_order(lengths, length, step, stride):
    expected = [
        (video, [start + i * step for i in range(length)])
        for video, n in enumerate(lengths)
        for start in range(0, n - step * (length - 1), stride)
    ]
    found = clips(lengths, frames_per_clip=length, frame_step=step, clip_stride=stride)
    assert list(zip(found.positions.tolist(), found.frames.tolist())) == expected


@pytest.mark.parametrize(
    ("length", "options", "table"),
    [
        (6, {}, []),
        (9, {}, [[0, 2, 4, 6], [2, 4, 6, 8]]),
        (4, {"short_videos": "repeat_last"}, [[0, 2, 3, 3]]),
        (5, {"short_videos": "loop"}, [[0, 2, 4, 1]]),
        (1, {"short_videos": "loop"}, [[0, 0, 0, 0]]),
        (8, {"short_videos": "loop"}, [[0, 2, 4, 6]]),
        (40, {"frame_sampling": "segments"}, [[5, 15, 25, 35]]),
        (10, {"frame_sampling": "random_segments"}, [[1, 3, 6, 8]]),
        (2, {"frame_sampling": "segments"}, [[0, 0, 1, 1]]),
        (15, {"clips_per_video": 1}, [[4, 6, 8, 10]]),
        (15, {"clips_per_video": 3}, [[0, 2, 4, 6], [4, 6, 8, 10], [8, 10, 12, 14]]),
        (7, {"clips_per_video": 2}, [[0, 2, 4, 6], [0, 2, 4, 6]]),
        (6, {"clips_per_video": 2}, []),
    ],
)
def test_frame_tables(length, options, table):
    assert clips([length], frames_per_clip=4, **options).frames.tolist() == table


@pytest.mark.parametrize("k", [1, 3, 10])
def test_k_training_clips_take_every_start_equally_often_and_never_share_a_key(k):
    epochs = [clips([19], epoch, frames_per_clip=4, clips_per_video=k) for epoch in range(1400)]
    starts = np.array([each.frames[:, 0] for each in epochs])
    np.testing.assert_allclose(np.bincount(starts.ravel())[::2], [200 * k] * 7, rtol=0.2)
    assert all(len(set(row)) == min(k, 7) for row in starts)
    assert len({key for each in epochs for key in each.keys}) == 1400 * k


def test_random_segments_take_any_frame_of_each_segment_in_training():
    options = {"frames_per_clip": 4, "frame_sampling": "random_segments"}
    frames = np.array([clips([12], epoch, **options).frames[0] for epoch in range(60)])
    assert [set(column) for column in frames.T] == [{0, 1, 2}, {3, 4, 5}, {6, 7, 8}, {9, 10, 11}]
