import dataclasses
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ntukit
from ntukit import ClipConfig, ClipSampler

import twins
from helpers import NTU, build, name, store_of, video

COUNTS = [0, 0, 2500, 5, 0, 0, 0, 16, 3000, 0, 2900, 2800, 17, 2700, 2600, 0] * 4
CONFIGS = st.builds(
    ClipConfig,
    frames_per_clip=st.integers(1, 9),
    frame_step=st.integers(1, 9),
    clip_stride=st.integers(1, 5),
    num_points=st.just(16),
    normalize=st.sampled_from(["unit_ball", "height", "none"]),
    short_videos=st.sampled_from(["loop", "repeat_last"]),
    clips_per_video=st.sampled_from([None, 1]),
    frame_sampling=st.sampled_from(["step", "step", "segments", "random_segments"]),
    point_sampling=st.sampled_from(["random", "farthest"]),
    max_yaw_rad=st.sampled_from([0, 0.7]),
    num_views=st.just(2),
)


@pytest.fixture(scope="module", params=["depth", "xyz"])
def uneven(request, tmp_path_factory):
    """Empty, tiny and large frames, over many chunks, and several videos to a part."""
    videos = {**{name(1, a): video(a, 5, 40) for a in range(2, 20)}, name(): video(0, 64, COUNTS)}
    return store_of(tmp_path_factory.mktemp("uneven"), videos, "--encoding", request.param)


@pytest.fixture(scope="module", params=["depth", "xyz"])
def large(request, tmp_path_factory):
    """A video of which a megabyte holds only a few frames."""
    maps = video(0, 24, [15 * count for count in COUNTS[:24]], NTU)
    return store_of(tmp_path_factory.mktemp("large"), {name(): maps}, "--encoding", request.param)


def rows(points):
    return set(map(tuple, points.tolist()))


@given(config=CONFIGS, train=st.booleans(), seed=st.integers(0, 2**64 - 1))
def test_a_sample_is_its_twins(uneven, config, train, seed):
    sampler = ClipSampler(uneven, config, [name(1, 2), name()], train, seed)
    indices = np.random.default_rng(seed).integers(len(sampler), size=5)
    for index, clip in zip(indices, sampler.sample_batch(indices, 3, view=1)):
        video_name, frames = sampler.locate(index, 3)
        key = twins.sample_key(seed, 3 if train else None, video_name, frames[0], view=1)
        if video_name == name():
            frames = [min(np.flatnonzero(COUNTS), key=lambda f: abs(f - t)) for t in frames]
        clouds = [uneven[video_name].points(t) for t in frames]
        np.testing.assert_allclose(clip, twins.clip(key, clouds, config, train), atol=2e-5)


@pytest.mark.parametrize("step", [1, 2, 3])
@pytest.mark.parametrize("cache_mb", [1, 2, 64])
def test_the_cache_changes_nothing(large, step, cache_mb):
    config = ClipConfig(frames_per_clip=6, frame_step=step, clip_stride=1, num_points=16)
    plain, cached = (ClipSampler(large, config, [name()] * 2, cache_mb=mb) for mb in (0, cache_mb))
    forwards = np.arange(len(plain))
    for order in (forwards, forwards[::-1], np.random.default_rng(0).permutation(forwards)):
        np.testing.assert_array_equal(cached.sample_batch(order), plain.sample_batch(order))
        np.testing.assert_array_equal([cached.sample(i) for i in order], plain.sample_batch(order))


def test_the_cache_is_bounded(large):
    config, peaks = ClipConfig(frames_per_clip=6, num_points=16), {}
    # The least of three leaves out what happens once: loading kernels, or a growing dict or set.
    for cache_mb in (0, 1, 64) * 3:
        sampler = ClipSampler(large, config, cache_mb=cache_mb)
        tracemalloc.start()
        sampler.sample_batch(range(len(sampler)))
        peaks[cache_mb] = min(peaks.get(cache_mb, np.inf), tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 1.01e6 < 3e6 < peaks[64] - peaks[0]


def test_overlapping_clips_share_decoded_frames(own_store, config):
    sampler = ClipSampler(own_store, config)
    expected = sampler.sample_batch([0, 1, 2])
    for path in own_store.path.glob("parts/*/stream/c/0"):
        path.write_bytes(bytes(64) + path.read_bytes()[64:])
    np.testing.assert_array_equal(sampler.sample(1), expected[1])
    with pytest.raises(ntukit.StoreError, match="damaged"):
        ClipSampler(own_store, config).sample(1)


def test_raw_points_are_the_frames_own_and_distinct(store):
    config = ClipConfig(frames_per_clip=3, num_points=500, normalize="none", camera="kinect")
    sampler = ClipSampler(store, config)
    assert sampler.locate(1) == (name(), [2, 4, 6])
    clip = sampler.sample(1)
    assert (clip.shape, clip.dtype) == ((3, 500, 3), np.float32)
    for points, t in zip(clip, [2, 4, 6]):
        assert len(rows(points) & rows(store[name()].points(t, "kinect"))) == 500


def test_a_sample_depends_on_its_key_alone(store, config, videos, tmp_path):
    alone = ClipSampler(store_of(tmp_path, {name(2): videos[name(2)]}), config, train=True, seed=5)
    among = ClipSampler(store, config, [name(4), name(2), name(2)], train=True, seed=5)
    first = len(among) - 2 * len(alone)
    np.testing.assert_array_equal(among.sample(first + 1, 2), alone.sample(1, 2))
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(alone)).sample(1, 2), alone.sample(1, 2)
    )
    samples = [
        alone.sample(1, 2),
        alone.sample(1, 3),
        among.sample(first + len(alone) + 1, 2),
        ClipSampler(store, config, [name(2)], True, 6).sample(1, 1),
        ClipSampler(store, config, [name(2)], True, 2).sample(1, 5),
    ]
    assert len({sample.tobytes() for sample in samples}) == len(samples)


def test_evaluation_ignores_the_epoch_and_does_not_augment(store, config):
    sampler = ClipSampler(store, dataclasses.replace(config, max_shift=1, jitter_sd=1))
    clip = sampler.sample(3)
    np.testing.assert_array_equal(sampler.sample(3, epoch=9), clip)
    np.testing.assert_allclose(clip.mean(axis=(0, 1)), 0, atol=1e-5)
    assert np.linalg.norm(clip, axis=2).max() == pytest.approx(1, abs=1e-6)


def test_threads_share_a_sampler_and_get_arrays_of_their_own(store, config):
    sampler = ClipSampler(store.path, config, train=True)
    with ThreadPoolExecutor(4) as pool:
        clips = list(pool.map(sampler.sample, range(len(sampler))))
    np.testing.assert_array_equal(clips, sampler.sample_batch(range(len(sampler))))
    assert not np.shares_memory(sampler.sample(0), sampler.sample(0))


def test_short_and_pointless_videos_are_reported(store, config, tmp_path):
    with pytest.warns(
        ntukit.NtukitWarning, match=r"1 of 13 videos \(7.7%\) are shorter than the 7"
    ):
        assert ClipSampler(store, config).dropped == [name(2, 2)]
    with pytest.raises(ValueError, match=f"short_videos='error'.*{name(2, 2)}"):
        ClipSampler(store, dataclasses.replace(config, short_videos="error"))
    empty = store_of(tmp_path, {name(): video(0, 9, 0)})
    with pytest.warns(ntukit.NtukitWarning, match="no point in any frame"):
        assert len(ClipSampler(empty, dataclasses.replace(config, short_videos="loop"))) == 0


def test_bad_arguments_are_refused(store, config):
    sampler = ClipSampler(store, config)
    np.testing.assert_array_equal(sampler.sample(-1), sampler.sample(len(sampler) - 1))
    assert sampler.sample_batch([]).shape == (0, 4, 32, 3)
    for call, error, text in [
        (lambda: sampler.sample(len(sampler)), IndexError, "out of range"),
        (lambda: sampler.sample(1.5), TypeError, "must be integers"),
        (lambda: sampler.sample_batch([True]), TypeError, "must be integers"),
        (lambda: sampler.sample(0, -1), ValueError, "epoch=-1"),
        (lambda: sampler.sample(0, view=1), ValueError, "view=1"),
        (lambda: ClipSampler(store, config, [name(9)]), KeyError, name(9)),
        (lambda: ClipSampler(store, config, name()), ValueError, "put its name in a list"),
        (lambda: ClipSampler(store, config, train="no"), ValueError, "train='no'"),
        (lambda: ClipSampler(store, {"frames": 3}), ValueError, "config has no option 'frames'"),
    ]:
        with pytest.raises(error, match=text):
            call()


def test_a_lossy_store_gives_its_own_points(tmp_path, source):
    store = build(tmp_path, source, "--depth-step-mm=8", "--max-points=50")
    clip = ClipSampler(
        store, ClipConfig(frames_per_clip=2, num_points=50, normalize="none")
    ).sample(0)
    np.testing.assert_array_equal(clip, [store[name()].points(t) for t in (0, 2)])


def test_the_sampler_imports_no_torch(store):
    code = (
        "import sys, ntukit; ntukit.ClipSampler(sys.argv[1], ntukit.ClipConfig(frames_per_clip=2))"
        ".sample(0); ntukit.sample_clip, ntukit.split; sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code, store.path]).returncode == 0


@pytest.mark.full
def test_the_run_that_compiles_gives_the_bytes_of_later_runs(store, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    code = """
import sys, ntukit
sampler = ntukit.ClipSampler(sys.argv[1], ntukit.ClipConfig(frames_per_clip=6), train=True)
sys.stdout.buffer.write(sampler.sample_batch(range(len(sampler))).tobytes())
"""
    runs = {subprocess.check_output([sys.executable, "-c", code, store.path]) for _ in range(2)}
    assert len(runs) == 1
