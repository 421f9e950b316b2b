"""Orders on many topologies, without starting a process."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ntukit._loading import order
from ntukit._loading.order import Ranks

SIZES = st.integers(1, 200), st.integers(1, 8)
COUNTS = st.lists(st.integers(0, 30), min_size=1, max_size=60).filter(any)


def each_rank(function, world_size):
    return [function(Ranks(rank, world_size)) for rank in range(world_size)]


@given(*SIZES, st.integers(1, 9))
def test_a_full_shuffle_gives_equal_disjoint_shares(clips, world_size, batch_size):
    shares = each_rank(lambda r: order.full_order(clips, 0, 0, r, batch_size), world_size)
    assert {len(share) for share in shares} == {order.full_length(clips, world_size, batch_size)}
    left_over = clips - len(set(np.concatenate(shares)))
    assert left_over == clips - sum(map(len, shares))
    assert left_over < (1 if world_size == 1 else world_size * batch_size)


def test_global_batches_are_the_same_on_any_number_of_ranks():
    def global_batches(world_size):
        size = 12 // world_size
        shares = each_rank(lambda r: order.full_order(101, 3, 4, r, size)[: 8 * size], world_size)
        return np.sort(np.hstack([share.reshape(8, size) for share in shares])).tolist()

    assert global_batches(1) == global_batches(2) == global_batches(3) == global_batches(12)


@given(COUNTS, st.integers(1, 5), st.integers(1, 9), st.integers(0, 5))
def test_a_windowed_shuffle_keeps_its_promises(counts, world_size, window, epoch):
    videos = np.repeat(np.arange(len(counts)), counts)
    shares = each_rank(lambda r: order.windowed_order(videos, 0, epoch, r, window), world_size)
    assert {len(share) for share in shares} == {order.windowed_length(videos, world_size)}
    assert len(set(np.concatenate(shares))) == sum(map(len, shares))
    assert len(videos) - sum(map(len, shares)) <= (world_size - 1) * max(counts)
    owned = [set(videos[share]) for share in shares]
    assert len(set().union(*owned)) == sum(map(len, owned))
    for seen in (videos[share].tolist() for share in shares):
        assert all(len(set(seen[: i + 1]) & set(seen[i:])) <= window for i in range(len(seen)))


@pytest.mark.parametrize("windowed", [False, True])
def test_order_and_left_overs_follow_the_seed_and_the_epoch(windowed):
    videos = np.repeat(np.arange(7), [20, 9, 31, 14, 14, 25, 6])

    def epoch_of(seed, epoch):
        if windowed:
            shares = each_rank(lambda r: order.windowed_order(videos, seed, epoch, r, 3), 3)
        else:
            shares = each_rank(lambda r: order.full_order(len(videos), seed, epoch, r, 4), 3)
        return tuple(np.concatenate(shares))

    assert epoch_of(1, 2) == epoch_of(1, 2)
    assert len({frozenset(epoch_of(*key)) for key in [(1, 2), (2, 1), (1, 3), (0, 3)]}) == 4
    assert len({clip for epoch in range(12) for clip in epoch_of(0, epoch)}) == len(videos)


def test_a_window_of_256_mixes_videos_well():
    videos = np.repeat(np.arange(2560), np.random.default_rng(0).geometric(1 / 20, 2560))
    seen = videos[order.windowed_order(videos, 0, 0, Ranks(), 256)]
    batches = seen[: len(seen) // 16 * 16].reshape(-1, 16)
    assert np.mean([len(set(batch)) for batch in batches]) > 14


@given(st.integers(0, 50), st.integers(1, 8))
def test_evaluation_counts_each_clip_once_in_contiguous_ranges(clips, world_size):
    shares = each_rank(lambda r: order.evaluation_order(clips, r), world_size)
    assert len({len(indices) for indices, _ in shares}) == 1
    assert np.concatenate([indices[valid] for indices, valid in shares]).tolist() == list(
        range(clips)
    )
    assert all(0 <= index < clips for indices, _ in shares for index in indices)
