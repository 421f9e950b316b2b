"""`ntukit.DataLoader` gives the rest of a pass, as a run that never stopped."""

import itertools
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
from pins import DrawsAtOnce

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


class OwnNumbers(list):
    def __init__(self, count):
        super().__init__(range(count))
        self.rng = random.Random(0)

    def __iter__(self):
        return iter(self.rng.sample(range(len(self)), len(self)))


@pytest.mark.parametrize("stop", [2, None], ids=["middle", "end"])
@pytest.mark.parametrize(("kind", "passes"), [(Unseeded, 0), (OwnNumbers, 0), (OwnNumbers, 1)])
def test_a_sampler_with_its_own_random_numbers_resumes_exactly_or_is_refused(
    store, config, kind, passes, stop
):
    dataset = make(store, config).dataset
    loader, other = (
        ntukit.DataLoader(dataset, 9, sampler=kind(range(69) if kind is Unseeded else 69))
        for _ in range(2)
    )
    for _ in range(passes):
        list(loader)
    list(itertools.islice(batches := iter(loader), stop))
    other.load_state_dict(loader.state_dict())
    if (kind, passes) == (OwnNumbers, 0):
        assert digest(other) == digest(batches if stop else loader)
    else:
        with pytest.raises(ValueError, match="its sampler now gives another order"):
            list(other)


def test_torchs_own_way_resumes_only_between_passes(store):
    dataset = NTU60Subject(store, None, 4, 2, 8)
    loader = ntukit.DataLoader(dataset + dataset, 9)
    states = [loader.state_dict() for _ in loader] + [loader.state_dict()]
    with pytest.raises(ValueError, match=r"middle of that pass: .* a ConcatDataset"):
        loader.load_state_dict(states[3])
    for state, left in zip(states[-2:], (0, len(loader))):
        loader.load_state_dict(state)
        assert sum(1 for _ in loader) == left


class DrawsForEachBatch:
    def __iter__(self):
        return (torch.randint(20, (4,)).tolist() for _ in range(12))


OTHER_ORDERS = {
    "shuffle": lambda _: {"batch_size": 8, "shuffle": True},
    "persistent": lambda _: {
        "batch_size": 8,
        "shuffle": True,
        "num_workers": 1,
        "persistent_workers": True,
    },
    "replacement": lambda d: {
        "batch_size": 8,
        "sampler": data.RandomSampler(d, True, 90, torch.default_generator),
    },
    "at once": lambda _: {"batch_sampler": DrawsAtOnce()},
    "each batch": lambda _: {"batch_sampler": DrawsForEachBatch()},
}


@pytest.mark.parametrize("order", OTHER_ORDERS)
@pytest.mark.parametrize("stop", [0, 2, None])
def test_later_passes_resume_whatever_the_model_draws(store, config, order, stop):
    def new(seed):
        torch.manual_seed(seed)
        dataset = make(store, config).dataset
        return ntukit.DataLoader(dataset, **OTHER_ORDERS[order](dataset))

    def train(batches):
        return digest(batch for batch in batches if torch.rand(()) < 2)

    loader = new(0)
    first = train(loader)
    train(itertools.islice(batches := iter(loader), stop))
    state = loader.state_dict()
    expected = train(loader if stop is None else batches), train(loader)
    (resumed := new(0)).load_state_dict(state)
    assert (train(resumed), train(resumed)) == expected
    assert not set(first) & set(expected[0]) & set(expected[1])


def test_manual_seed_repeats_a_loaders_passes_and_two_loaders_share_none(store, config):
    loader, other = make(store, config), make(store, config)
    runs = []
    for _ in range(2):
        torch.manual_seed(4)
        runs.append([digest(each)[0] for each in (loader, other, loader, other)])
    assert (runs[0][::2], len(set(runs[0]))) == (runs[1][::2], 4)


@pytest.mark.parametrize(
    "of_datamodule", [False, pytest.param(True, marks=pytest.mark.needs("pytorch_lightning"))]
)
@pytest.mark.parametrize("steps_since", [0, 1])
def test_a_look_at_one_batch_leaves_the_state_of_the_running_pass(
    store, config, of_datamodule, steps_since
):
    def new():
        return (
            ntukit.NTUDataModule(store.path, config, batch_size=8).train_dataloader()
            if of_datamodule
            else make(store, config)
        )

    loader, resumed = new(), new()
    next(early_look := iter(loader))
    list(itertools.islice(batches := iter(loader), 2))
    next(iter(loader))
    list(itertools.islice(batches, steps_since))
    resumed.load_state_dict(loader.state_dict())
    assert (digest(resumed), digest(resumed)) == (digest(batches), digest(loader))
    early_look.close()


def test_a_state_beside_another_running_pass_is_refused(store, config):
    loader = make(store, config)
    list(itertools.islice(first := iter(loader), 2))
    next(second := iter(loader))
    with pytest.raises(ValueError, match="two passes over the loader were under way"):
        make(store, config).load_state_dict(loader.state_dict())
    del second
    (resumed := make(store, config)).load_state_dict(loader.state_dict())
    assert digest(resumed) == digest(first)


def test_another_ranks_state_of_an_order_that_each_rank_draws_is_refused(store, config):
    torch.manual_seed(0)
    next(iter(loader := make(store, config)))
    torch.manual_seed(1)
    (other := make(store, config)).sampler.rank = 1
    other.load_state_dict(loader.state_dict())
    with pytest.raises(ValueError, match="that of rank 0, which had another seed"):
        list(other)


def test_a_state_from_the_last_batch_lets_a_run_go_on_with_other_settings(store, config):
    loader, other = make(store, config), make(store, config, batch_size=5)
    other.load_state_dict([loader.state_dict() for _ in loader][-1])
    assert len(list(other)) == len(other)


@pytest.mark.parametrize("order", ["shuffle", "weighted", "window"])
def test_a_program_that_seeds_each_epoch_resumes_between_two(store, config, order):
    def epoch(loader, number):
        torch.manual_seed(100 + number)
        return digest(loader)

    whole, resumed = make(store, config, order), make(store, config, order)
    epoch(whole, 0)
    torch.manual_seed(7)
    resumed.load_state_dict(whole.state_dict())
    assert [epoch(resumed, n) for n in (1, 2)] == [epoch(whole, n) for n in (1, 2)]
