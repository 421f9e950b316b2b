"""One thread's arrays serve video after video. No clip may show anything of an earlier one."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import ntukit

from helpers import SMALL, clips_of, name, store_of

EMPTY, NEAR, FAR = 0, 1000, 9000
RNG = np.random.default_rng(0)
# Each video has a near frame somewhere. The others are of any kind, so many end in empty ones.
KINDS = {
    name(1, action): RNG.permutation([NEAR, *RNG.choice([EMPTY, NEAR, FAR], RNG.integers(16))])
    for action in range(1, 41)
}
CONFIGS = st.fixed_dictionaries(
    {
        **dict.fromkeys(("frames_per_clip", "frame_step", "clip_stride"), st.integers(1, 4)),
        "short_videos": st.sampled_from(["drop", "repeat_last", "loop"]),
        "frame_sampling": st.sampled_from(["step", "step", "segments"]),
        "depth_range_mm": st.sampled_from([None, (0, FAR - 1)]),
        "num_points": st.just(20),
        "normalize": st.just("none"),
        "camera": st.just(ntukit.Camera(fx=50, fy=50, cx=32, cy=24, units_per_mm=1)),
        "extras": st.just(("frames",)),
    }
)


def depth_of(key, t):
    """Every point of a frame has this depth, which tells its video and its frame."""
    return KINDS[key][t] + 20 * int(key[-3:]) + t


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    videos = {}
    for key, kinds in KINDS.items():
        videos[key] = np.zeros((len(kinds), *SMALL), np.uint16)
        for t in np.flatnonzero(kinds):
            videos[key][t].flat[: 5 + 9 * t] = depth_of(key, t)
    return store_of(tmp_path_factory.mktemp("mixed"), videos)


def assert_right(sampler, indices, batch):
    kept = (NEAR,) if sampler.config.depth_range_mm else (NEAR, FAR)
    for index, points, used in zip(indices, np.asarray(batch["points"]), batch["frames"]):
        key, asked = sampler.locate(index)
        usable = np.flatnonzero(np.isin(KINDS[key], kept))
        expected = [usable[np.abs(usable - t).argmin()] for t in asked]
        assert used.tolist() == expected
        assert points[..., 2].tolist() == [[depth_of(key, t)] * 20 for t in expected]


@given(CONFIGS, st.integers(0, 999))
def test_a_sampler_in_any_order(mixed, config, seed):
    sampler = ntukit.ClipSampler(mixed, config, cache_mb=seed % 2)
    order = np.random.default_rng(seed).integers(len(sampler), size=60)
    for indices in (order, np.sort(order), order[:1]):
        assert_right(sampler, indices, sampler.batch(indices))


@pytest.mark.parametrize("option", [{"window_videos": 3}, {"preload": True}], ids=str)
@settings(max_examples=15)
@given(config=CONFIGS)
def test_a_shuffling_loader(mixed, option, config):
    sampler = ntukit.ClipSampler(mixed, config)
    whole, seeded = sampler.batch(range(len(sampler))), torch.Generator().manual_seed(0)
    clips = zip(whole["video"].tolist(), whole["start"].tolist())
    index_of = {clip: index for index, clip in enumerate(clips)}
    for batch in ntukit.DataLoader(
        ntukit.ClipDataset(sampler), 7, True, generator=seeded, **option
    ):
        assert_right(sampler, [index_of[clip] for clip in clips_of(batch)], batch)
