"""A windowed pass decodes each frame once, within a bound on memory."""

import dataclasses
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ntukit
from ntukit._sampling import batches
from ntukit._sampling.batches import Memory
from ntukit._sampling.kernels.frame_cache import make_cache
from ntukit._sampling.plan import Request
from ntukit._sampling.sampler import maker_of
from ntukit._store.fetch import SOURCE
from ntukit._store.video_bytes import Sources, VideoBytes, source_in_memory

from helpers import assert_same_array, digest


@pytest.fixture(params=[False, True], ids=["decoded", "drawn"])
def sampler(store, config, request):
    config = dataclasses.replace(config, share_points=request.param, num_points=300)
    return ntukit.ClipSampler(store, config, train=True, cache_mb=0)


def first_videos_clips(sampler):
    return [i for i in range(len(sampler)) if sampler.locate(i)[0] == sampler.videos[0]]


def points_through(cache, sampler, clips, is_readable=True):
    maker = maker_of(sampler)
    held = maker.videos.whole(0) if is_readable else None
    table = np.array([source_in_memory(held, cache)] * len(clips), SOURCE)
    planned = maker.plan.batch(Request(np.array(clips), 0))
    return maker.task(planned, Memory(), Sources(table, {}, [held, cache]))()["points"]


def test_a_later_clip_needs_only_the_cache(sampler, monkeypatch):
    clips, cache = first_videos_clips(sampler), make_cache(21, 10**6)
    points_through(cache, sampler, [clips[0], clips[4], clips[-1]])
    monkeypatch.setattr(VideoBytes, "whole", None)
    found = points_through(cache, sampler, clips, is_readable=False)
    assert_same_array(found, sampler.sample_batch(clips))


@pytest.mark.parametrize("words", [0, 3000, 10**6])
def test_threads_that_share_a_cache_of_any_size_get_the_same_clips(sampler, words):
    clips = first_videos_clips(sampler)
    expected = sampler.sample_batch(clips)
    with ThreadPoolExecutor(4) as pool:
        for _ in range(50):
            cache = make_cache(21, words)
            for run in [pool.submit(points_through, cache, sampler, clips) for _ in range(4)]:
                assert_same_array(run.result(), expected)


@pytest.fixture
def cached_bytes(monkeypatch):
    """Tells the bytes of the windows' caches that are alive."""
    made = []

    def recorded(*sizes):
        made.append(weakref.ref(cache := make_cache(*sizes)))
        return cache

    monkeypatch.setattr(batches, "make_cache", recorded)
    return lambda: sum(each().nbytes for each in made if each() is not None)


def windowed(store, config):
    return ntukit.NTUDataModule(
        store.path, config, batch_size=1, shuffle="windowed", num_threads=0
    ).train_dataloader()


@pytest.mark.needs("pytorch_lightning")
def test_the_caches_keep_to_their_bound_and_are_let_go(store, sampler, cached_bytes, monkeypatch):
    most = []
    for bound in (10**9, 150_000):
        monkeypatch.setattr(batches, "_MOST_FRAME_BYTES", bound)
        most.append(max(cached_bytes() for _ in windowed(store, sampler.config)))
        assert cached_bytes() == 0
    assert 75_000 < most[1] <= 150_000 < most[0] / 2


@pytest.mark.needs("pytorch_lightning")
def test_frames_that_no_other_clip_wants_get_no_cache(store, cached_bytes):
    loader = windowed(store, {"frames_per_clip": 3, "clips_per_video": 1})
    assert {cached_bytes() for _ in loader} == {0}


@pytest.mark.needs("pytorch_lightning")
def test_the_bound_changes_no_batch(store, config, monkeypatch):
    found = []
    for bound in (10**9, 100_000, 0):
        monkeypatch.setattr(batches, "_MOST_FRAME_BYTES", bound)
        data = ntukit.NTUDataModule(store.path, config, shuffle="windowed", num_threads=3)
        found.append(digest(data.train_dataloader()))
    assert found[0] == found[1] == found[2]
