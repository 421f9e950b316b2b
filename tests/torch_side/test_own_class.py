"""`ntukit.DataLoader` gives a window and preloading to a code base's own class."""

import numpy as np
import pytest
import torch
from torch.utils.data import DistributedSampler, Subset

import ntukit
from ntukit import compat
from ntukit._store.shard import Shard

from own_classes import Steady


def clips(loader):
    return sorted(clip.numpy().tobytes() for batch, *_ in loader for clip in batch)


@pytest.fixture
def dataset(own_store):
    return Steady(own_store.path)


@pytest.mark.parametrize("option", [{"window_videos": 3}, {"preload": True}])
def test_each_video_is_read_once(dataset, reads, monkeypatch, option):
    expected = clips(torch.utils.data.DataLoader(dataset, 4))
    monkeypatch.setattr(Shard, "_read", None)
    assert clips(ntukit.DataLoader(dataset, 4, True, **option)) == expected
    assert len(reads) == len({index for index, _ in dataset.index_map})


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_get_the_same_clips(dataset, method):
    options = {"num_workers": 1, "multiprocessing_context": method, "window_videos": 3}
    assert clips(ntukit.DataLoader(dataset, 4, True, **options)) == clips(
        torch.utils.data.DataLoader(dataset, 4)
    )


def test_forked_workers_read_nothing_themselves(dataset, monkeypatch):
    expected = clips(torch.utils.data.DataLoader(dataset, 4))
    monkeypatch.setattr(Shard, "_read", None)
    options = {"num_workers": 2, "multiprocessing_context": "fork", "persistent_workers": True}
    loader = ntukit.DataLoader(dataset, 4, True, window_videos=3, **options)
    assert clips(loader) == clips(loader) == expected


def test_the_window_bounds_the_open_videos_of_a_subset_and_splits_them_among_ranks(dataset):
    subset, seen = Subset(dataset, range(3, len(dataset))), []
    for rank in range(2):
        sampler = DistributedSampler(subset, 2, rank)
        loader = ntukit.DataLoader(subset, 1, sampler=sampler, window_videos=2)
        seen.append([index.item() for *_, index in loader])
        open_ = [len({*seen[-1][: at + 1]} & {*seen[-1][at:]}) for at in range(len(seen[-1]))]
        assert max(open_) == 2
    assert not {*seen[0]} & {*seen[1]}


def test_a_class_that_keeps_its_videos(dataset, reads):
    expected = clips(torch.utils.data.DataLoader(dataset, 4))
    dataset.videos = [compat.load(path)["data"] for path in dataset.videos]
    dataset.video = lambda index: dataset.videos[index] * 100
    assert clips(ntukit.DataLoader(dataset, 4, True, window_videos=3)) == expected
    assert reads


def test_a_class_that_reads_no_store_is_refused(dataset):
    dataset.videos = [np.zeros((30, 70, 3))] * len(dataset.videos)
    with pytest.raises(ValueError, match=r"window_videos=3.*`videos` that lie in a store"):
        ntukit.DataLoader(dataset, 4, True, window_videos=3)
