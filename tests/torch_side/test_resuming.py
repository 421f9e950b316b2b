"""`ntukit.DataLoader` gives the rest of a pass, as a run that never stopped."""

import json
import random
import subprocess
import sys

import pytest
import torch
from torch.utils import data
from torch.utils.data.distributed import DistributedSampler

import ntukit
from ntukit.compat.pstnet import NTU60Subject

from helpers import digest

ORDERS = {
    "in order": lambda _: {},
    "shuffle": lambda _: {"shuffle": True},
    "own generator": lambda _: {"shuffle": True, "generator": torch.Generator().manual_seed(3)},
    "weighted": lambda d: {"sampler": data.WeightedRandomSampler([1] * len(d), 60)},
    "window": lambda _: {"shuffle": True, "window_videos": 3, "drop_last": True},
    "rank 0 of 2": lambda d: {"sampler": DistributedSampler(d, 2, 0)},
    "rank 1 of 2": lambda d: {"sampler": DistributedSampler(d, 2, 1)},
    "rank 1, window": lambda d: {"sampler": DistributedSampler(d, 2, 1), "window_videos": 2},
}


def make(store, config, order="shuffle", batch_size=16, **changes):
    dataset = ntukit.ClipDataset(ntukit.ClipSampler(store, config, train=True, **changes))
    return ntukit.DataLoader(dataset, batch_size, **ORDERS[order](dataset))


def run(loader, first_epoch=0, dropout=False):
    """Each batch with what a checkpoint would hold after it. A pass's end has one too."""
    for epoch in range(first_epoch, 3):
        if hasattr(loader.sampler, "set_epoch"):
            loader.sampler.set_epoch(epoch)
        for batch in loader:
            torch.rand(int(dropout))
            yield digest([batch]), (epoch, loader.state_dict(), torch.get_rng_state())
        yield [], (epoch + 1, loader.state_dict(), torch.get_rng_state())


@pytest.mark.parametrize("dropout", [False, True], ids=["any seed", "torch's state restored"])
@pytest.mark.parametrize("order", ORDERS)
def test_it_resumes_at_every_batch(store, config, order, dropout):
    torch.manual_seed(0)
    batches, checkpoints = zip(*run(make(store, config, order), dropout=dropout))
    assert len({each[0] for each in batches if each}) == len(batches) - 3
    for at, (epoch, state, of_torch) in enumerate(checkpoints[: 2 * len(batches) // 3]):
        torch.set_rng_state(of_torch) if dropout else torch.manual_seed(at + 1)
        loader, before = make(store, config, order), torch.get_rng_state()
        loader.load_state_dict(json.loads(json.dumps(state)))
        assert loader.state_dict() == state
        assert tuple(batch for batch, _ in run(loader, epoch, dropout)) == batches[at + 1 :]
        assert dropout or torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("begun", [False, True])
def test_a_state_from_before_the_first_batch(store, config, begun):
    loader, other = make(store, config), make(store, config)
    batches = iter(loader) if begun else loader
    other.load_state_dict(loader.state_dict())
    assert digest(batches) == digest(other)


def test_a_resumed_loader_may_be_stopped_again(store, config):
    loaders = [make(store, config, "window", 8) for _ in range(3)]
    batches = iter(loaders[0])
    next(batches)
    loaders[1].load_state_dict(loaders[0].state_dict())
    first = digest([next(iter(loaders[1]))])
    loaders[2].load_state_dict(loaders[1].state_dict())
    assert first + digest(loaders[2]) == digest(batches)


def test_the_samplers_epoch_comes_back_unless_the_user_moves_on(store, config):
    loader, same, later = (make(store, config, "rank 1 of 2") for _ in range(3))
    loader.sampler.set_epoch(5)
    batches = iter(loader)
    next(batches)
    for each in (same, later):
        each.load_state_dict(loader.state_dict())
    later.sampler.set_epoch(6)
    assert (digest(same), len(list(later))) == (digest(batches), len(loader))


def test_all_ranks_may_load_the_state_of_rank_0(store, config):
    started = []
    for rank in range(2):
        torch.manual_seed(0)
        loader = make(store, config, f"rank {rank} of 2")
        started.append((batches := iter(loader), next(batches), loader.state_dict()))
    loader.load_state_dict(started[0][2])
    assert digest(loader) == digest(started[1][0])


def test_a_new_process_gives_the_rest(store):
    make = "ntukit.DataLoader(NTU60Subject(path, None, 4, 2, 8), 7, True)"
    loader = eval(make, {**globals(), "path": store.path})
    batches = iter(loader)
    next(batches)
    code = f"""
import json, sys, ntukit
from ntukit.compat.pstnet import NTU60Subject
path = sys.argv[1]
loader = {make}
loader.load_state_dict(json.load(sys.stdin))
print([batch[0].tolist() for batch in loader])
"""
    command, state = [sys.executable, "-c", code, store.path], json.dumps(loader.state_dict())
    found = json.loads(subprocess.check_output(command, input=state, text=True))
    assert found == [batch[0].tolist() for batch in batches]


@pytest.mark.parametrize(
    ("changes", "text"),
    [
        ({"batch_size": 4}, "batch_size: '16' in the checkpoint, '4' here"),
        ({"seed": 2}, "seed: 0 in the checkpoint, 2 here"),
        ({"order": "in order"}, "sampler: 'RandomSampler' in the checkpoint, 'Seq"),
        ({"order": "window"}, "window_videos: None in the checkpoint, '3' here"),
        ({"config": {"frames_per_clip": 4}}, "num_points: 32 in the checkpoint, 2048 here"),
    ],
)
def test_a_state_that_does_not_fit_is_refused_unless_its_pass_has_ended(
    store, config, changes, text
):
    loader, other = make(store, config), make(store, **{"config": config, **changes})
    next(iter(loader))
    with pytest.raises(ValueError, match=text):
        other.load_state_dict(loader.state_dict())
    list(loader)
    other.load_state_dict(loader.state_dict())
    assert len(list(other)) == len(other)


def test_another_subset_is_refused(store):
    dataset = NTU60Subject(store, None, 4, 2, 8)
    first, second = (ntukit.DataLoader(data.Subset(dataset, [0, last])) for last in (1, 2))
    with pytest.raises(ValueError, match="items: '2, checksum"):
        second.load_state_dict(first.state_dict())


class Unseeded(list):
    def __iter__(self):
        return iter(random.sample(range(len(self)), len(self)))


def test_a_sampler_that_gives_another_order_is_named(store):
    loader = ntukit.DataLoader(NTU60Subject(store, None, 4, 2, 8), 9, sampler=Unseeded(range(48)))
    next(iter(loader))
    loader.load_state_dict(loader.state_dict())
    with pytest.warns(ntukit.NtukitWarning, match="cannot resume exactly: its sampler"):
        assert len(list(loader)) == len(loader) - 1


def test_torchs_own_way_says_that_it_cannot_resume(store):
    dataset = NTU60Subject(store, None, 4, 2, 8)
    loader = ntukit.DataLoader(dataset + dataset, 9)
    with pytest.warns(ntukit.NtukitWarning, match="cannot resume exactly, .* a ConcatDataset"):
        state = loader.state_dict()
    with pytest.warns(ntukit.NtukitWarning, match="it begins a new pass"):
        loader.load_state_dict(state)


def test_a_sampler_that_draws_for_each_batch_cannot_resume_and_says_so(store, config):
    class Lazy:
        def __iter__(self):
            return (torch.randint(20, (4,)).tolist() for _ in range(12))

    dataset = make(store, config).dataset
    loader, other = (ntukit.DataLoader(dataset, batch_sampler=Lazy()) for _ in range(2))
    next(iter(loader))
    other.load_state_dict(loader.state_dict())
    with pytest.warns(ntukit.NtukitWarning, match="draws from torch's generator for each batch"):
        assert sum(1 for _ in other) == 11


def test_a_state_from_the_last_batch_lets_a_run_go_on_with_other_settings(store, config):
    loader, other = make(store, config), make(store, config, batch_size=5)
    other.load_state_dict([loader.state_dict() for _ in loader][-1])
    assert len(list(other)) == len(other)
