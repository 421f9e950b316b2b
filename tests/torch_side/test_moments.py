"""The loader draws from the generators at the moments at which torch's own does."""

import itertools
import random

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, RandomSampler

import ntukit

from helpers import digest

COUNT = 96


class Eager:
    def __iter__(self):
        return iter(torch.randperm(COUNT).view(-1, 8).tolist())


class Lazy:
    def __init__(self, draw):
        self.draw = draw

    def __iter__(self):
        return ([self.draw() for _ in range(8)] for _ in range(12))


SAMPLERS = {
    "shuffle": lambda _: {"batch_size": 8, "shuffle": True},
    "generator": lambda _: {"batch_size": 8, "shuffle": True, "generator": torch.default_generator},
    "replacement": lambda data: {
        "batch_size": 8,
        "sampler": RandomSampler(data, True, 200, torch.default_generator),
    },
    "eager": lambda _: {"batch_sampler": Eager()},
    "torch": lambda _: {"batch_sampler": Lazy(lambda: int(torch.randint(COUNT, ())))},
    "numpy": lambda _: {"batch_sampler": Lazy(lambda: int(np.random.randint(COUNT)))},
    "python": lambda _: {"batch_sampler": Lazy(lambda: random.randrange(COUNT))},
}
WORKERS = {
    "none": {},
    "three": {"num_workers": 3},
    "persistent": {"num_workers": 1, "persistent_workers": True, "prefetch_factor": 3},
}


def dataset(store, config, train=False):
    sampler = ntukit.ClipSampler(store, config, store.names * 4, train=train)
    return torch.utils.data.Subset(ntukit.ClipDataset(sampler), range(COUNT))


def model():
    return float(torch.rand(())), np.random.rand(), random.random()


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("workers", WORKERS)
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_the_order_and_the_models_numbers_are_those_under_torch(store, config, sampler, workers):
    data = dataset(store, config)

    def run(kind):
        torch.manual_seed(0), np.random.seed(0), random.seed(0)
        loader, seen = kind(data, **SAMPLERS[sampler](data), **WORKERS[workers]), []
        for stop in (None, 11, 0, 12, 2):
            batches = iter(loader)
            seen.append(model())
            for batch in itertools.islice(batches, stop):
                seen.append((batch["video"].tolist(), batch["start"].tolist(), model()))
        return seen

    assert run(ntukit.DataLoader) == run(DataLoader)


@pytest.mark.parametrize("workers", WORKERS)
@pytest.mark.parametrize("sampler", ["shuffle", "eager"])
@pytest.mark.parametrize("stop", [0, 5, None])
def test_a_later_pass_has_new_points_and_resumes(store, config, sampler, workers, stop):
    def new(seed):
        torch.manual_seed(seed)
        data = dataset(store, config, train=True)
        return ntukit.DataLoader(data, **SAMPLERS[sampler](data), **WORKERS[workers])

    loader = new(0)
    list(loader)
    batches = iter(loader)
    list(itertools.islice(batches, stop))
    state = loader.state_dict()
    expected = digest(loader if stop is None else batches), digest(loader)
    (resumed := new(1)).load_state_dict(state)
    assert (digest(resumed), digest(resumed)) == expected


def test_persistent_workers_give_new_points_in_each_pass(store, config):
    loader = ntukit.DataLoader(dataset(store, config, train=True), 8, **WORKERS["persistent"])
    assert len({str(digest(loader)) for _ in range(3)}) == 3


def test_a_sampler_that_draws_after_a_long_quiet_gets_a_warning(store, config):
    sampler = (i for _ in range(2) for i in torch.randperm(COUNT).tolist())
    with pytest.warns(ntukit.NtukitWarning, match="sooner than under torch"):
        list(ntukit.DataLoader(dataset(store, config), 8, sampler=sampler))


def test_threads_run_ahead_of_a_sampler_that_does_not_draw(store, config):
    taken = []
    batches = (taken.append(i) or range(32) for i in range(20))
    loader = iter(ntukit.DataLoader(dataset(store, config), batch_sampler=batches))
    assert len(list(itertools.islice(loader, 5))) < len(taken)
