"""A windowed pass decodes each frame once, within a bound on memory."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ntukit
from ntukit._loading import window as windows
from ntukit._sampling.kernels.frame_cache import make_cache
from ntukit._store.held import HeldVideo
from ntukit._store.origins import Origins

from helpers import assert_same_array, digest


@pytest.fixture(params=[False, True], ids=["decoded", "drawn"])
def engine(store, config, request):
    config = dataclasses.replace(config, share_points=request.param, num_points=300)
    return ntukit.ClipSampler(store, config, train=True, cache_mb=0)._engine


def points(engine, clips, **sources):
    batch = engine.prepare(np.array(clips), 0)
    return engine.run(batch, origins=Origins(batch.rows.video, **sources))["points"]


def caching(engine, videos):
    return windows.Window(engine.plan, videos, reads=False, decodes=True)


def test_a_later_clip_needs_only_the_cache(engine, monkeypatch):
    videos = engine.plan.videos_of(np.arange(len(engine.plan)))
    clips = np.flatnonzero(videos == 0)
    expected, shared = points(engine, clips), caching(engine, videos).take(1)._caches
    points(engine, [clips[0], clips[4], clips[-1], len(videos) - 1], caches=shared)
    monkeypatch.setattr(Origins, "explain", None)
    nothing = {0: HeldVideo(0, np.empty(0, np.uint8))}
    assert_same_array(points(engine, clips, held=nothing, caches=shared), expected)


@pytest.mark.parametrize("words", [0, 3000, 10**6])
def test_threads_that_share_a_cache_of_any_size_get_the_same_clips(engine, words):
    clips = np.flatnonzero(engine.plan.videos_of(np.arange(len(engine.plan))) == 0)
    expected = points(engine, clips)
    with ThreadPoolExecutor(4) as pool:
        for _ in range(50):
            shared = {0: make_cache(int(engine.plan.catalog.frames[0]), words)}
            for run in [pool.submit(points, engine, clips, caches=shared) for _ in range(4)]:
                assert_same_array(run.result(), expected)


def test_the_caches_keep_to_their_bound_and_are_let_go(engine, monkeypatch):
    videos = np.random.default_rng(0).permutation(
        engine.plan.videos_of(np.arange(len(engine.plan)))
    )
    most = []
    for bound in (10**9, 200_000):
        monkeypatch.setattr(windows, "_MOST_BYTES", bound)
        window, sizes = caching(engine, videos), []
        for _ in videos:
            window.take(1)
            sizes.append(sum(cache.nbytes for cache in window._caches.values()))
        assert sizes[-1] == 0
        most.append(max(sizes))
    assert 100_000 < most[1] <= 200_000 < most[0] / 2


def test_frames_that_no_other_clip_wants_get_no_cache(store):
    engine = ntukit.ClipSampler(store, {"frames_per_clip": 3, "clips_per_video": 1})._engine
    assert not caching(engine, engine.plan.videos).take(len(store))._caches


@pytest.mark.needs("pytorch_lightning")
def test_the_bound_changes_no_batch(store, config, monkeypatch):
    found = []
    for bound in (10**9, 100_000, 0):
        monkeypatch.setattr(windows, "_MOST_BYTES", bound)
        data = ntukit.NTUDataModule(store.path, config, shuffle="windowed", num_threads=3)
        found.append(digest(data.train_dataloader()))
    assert found[0] == found[1] == found[2]
