import copy
import dataclasses

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, Subset

from ntukit import ClipDataset, ClipSampler

from helpers import digest, name


@pytest.fixture
def sampler(store, config):
    return ClipSampler(store, config, [name(1, 2), name(2, 2), name(1, 3)], train=True)


def test_an_item_and_a_batch(store, config):
    sampler = ClipSampler(store, config, [name(2, 2), name(1, 3)])
    item = ClipDataset(sampler)[1]
    np.testing.assert_array_equal(item.pop("points"), sampler.sample(1))
    assert item == {"label": 2, "video": 1, "start": 2, "valid": True}
    mixed = ConcatDataset([Subset(ClipDataset(sampler), [1]), ClipDataset(sampler)])
    (batch,) = DataLoader(mixed, batch_size=3)
    np.testing.assert_array_equal(batch["points"], sampler.sample_batch([1, 0, 1]))
    assert [v.dtype for v in batch.values()] == [torch.float32, *[torch.int64] * 3, torch.bool]


@pytest.mark.parametrize(
    "workers", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}]
)
def test_without_an_epoch_samples_are_new_and_repeat_under_a_seed(sampler, workers):
    def two_epochs(seed):
        torch.manual_seed(seed)
        loader = DataLoader(ClipDataset(sampler), shuffle=True, **workers)
        return digest(loader) + digest(loader)

    assert len(set(two_epochs(0) + two_epochs(1))) == 4 * len(sampler)
    assert two_epochs(0) == two_epochs(0)


@pytest.mark.parametrize("passed_on", [copy.copy, copy.deepcopy])
def test_set_epoch_reaches_persistent_workers(sampler, passed_on):
    dataset = passed_on(ClipDataset(sampler))
    loader = DataLoader(dataset, batch_size=6, num_workers=1, persistent_workers=True)
    for epoch in (4, 5):
        dataset.set_epoch(epoch)
        (batch,) = loader
        np.testing.assert_array_equal(batch["points"], sampler.sample_batch(range(6), epoch))


def test_a_transform_gets_each_view_and_a_seeded_generator(store, config):
    sampler = ClipSampler(store, dataclasses.replace(config, num_views=2))
    dataset = ClipDataset(sampler, transform=lambda clip, rng: clip[:2] + rng.random())
    shifts = []
    for view, key in enumerate(["points", "points2"]):
        shift = dataset[0][key].numpy() - sampler.sample(0, view=view)[:2]
        assert np.ptp(shift) < 1e-6
        shifts.append(round(float(shift.mean()), 4))
    assert shifts[0] != shifts[1]
    assert digest([dataset[0]]) == digest([dataset[0]])
    with pytest.raises(ValueError, match="returns the clip"):
        ClipDataset(sampler, transform=lambda clip, rng: None)[0]


def test_an_assigned_sampler_takes_effect(store, config, sampler):
    dataset, other = ClipDataset(sampler), ClipSampler(store, config, [name(1, 3)])
    dataset.sampler = other
    np.testing.assert_array_equal(
        [item["points"].numpy() for item in dataset], other.sample_batch(range(len(other)))
    )
