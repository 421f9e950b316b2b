"""A Trainer saves and resumes a plain `ntukit.DataLoader`."""

import itertools
import warnings

import pytest
import torch
from torch.utils.data import DistributedSampler

import ntukit

from helpers import digest
from recorder import fit, make_recorder

pytestmark = pytest.mark.needs("pytorch_lightning")


@pytest.mark.parametrize("limit", [1.0, 3], ids=["whole epochs", "limit_train_batches"])
@pytest.mark.parametrize("window", [None, 3])
def test_a_trainer_resumes_it_from_every_step(store, config, tmp_path, window, limit):
    def make():
        dataset = ntukit.ClipDataset(ntukit.ClipSampler(store, config, train=True))
        generator = torch.Generator().manual_seed(1)
        return ntukit.DataLoader(dataset, 24, True, generator=generator, window_videos=window)

    steps = fit(make(), tmp_path, limit_train_batches=limit)
    for done in range(1, len(steps)):
        rest = fit(make(), resume=tmp_path / f"{done}.ckpt", limit_train_batches=limit)
        assert [step[1:] for step in rest] == [step[1:] for step in steps[done:]], done


def test_a_loader_that_cannot_resume_says_so_only_when_it_is_resumed(store, config, tmp_path):
    dataset = ntukit.ClipDataset(ntukit.ClipSampler(store, config))
    loader = ntukit.DataLoader(torch.utils.data.ConcatDataset([dataset]), 24)
    with warnings.catch_warnings():
        warnings.simplefilter("error", ntukit.NtukitWarning)
        fit(loader, tmp_path, max_epochs=1)
    with pytest.raises(ValueError, match="cannot resume in the middle of that pass"):
        fit(loader, resume=tmp_path / "1.ckpt", max_epochs=1)
    assert len(fit(loader, resume=tmp_path / "3.ckpt")) == 3


def test_the_end_of_a_trainers_epoch_does_not_end_a_models_own_loader(store, config, tmp_path):
    dataset, model = ntukit.ClipDataset(ntukit.ClipSampler(store, config)), make_recorder()
    own, states = ntukit.DataLoader(dataset, 4, True), []
    next(iter(own))
    model.on_save_checkpoint = lambda _: states.append(own.state_dict())
    fit(ntukit.DataLoader(dataset, 99), tmp_path, model=model, max_epochs=1)
    assert {(state["done"], state["ended"]) for state in states} == {(1, False)}


def loader_of(kind, store, config):
    if kind == "DataModule's":
        return ntukit.NTUDataModule(store.path, config, batch_size=16, seed=3).train_dataloader()
    dataset = ntukit.ClipDataset(ntukit.ClipSampler(store, config, train=True))
    if kind == "DistributedSampler":
        return ntukit.DataLoader(dataset, 24, sampler=DistributedSampler(dataset, 1, 0))
    return ntukit.DataLoader(dataset, 24, shuffle=True)


KINDS = ["shuffle", "DistributedSampler", "DataModule's"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("looks", [False, True])
def test_a_trainer_resumes_after_it_has_sized_a_schedule(store, config, tmp_path, kind, looks):
    """The model draws random numbers, and may look at a batch whenever a hook is called."""

    def run(**options):
        torch.manual_seed(0)
        loader, model = loader_of(kind, store, config), make_recorder(sizes_a_schedule=True)

        def hook(*_):
            torch.rand(3)
            list(itertools.islice(loader, int(looks)))

        model.on_train_start = model.on_train_batch_end = model.on_before_backward = hook
        return [step[1:] for step in fit(loader, model=model, max_epochs=3, **options)]

    whole = run(folder=tmp_path)
    assert len({str(step) for step in whole}) == len(whole) == 9
    for done in range(1, 7):
        assert run(resume=tmp_path / f"{done}.ckpt") == whole[done:], done


@pytest.mark.parametrize("kind", KINDS)
def test_a_trainer_resumes_after_max_steps_in_a_cycle_of_two_loaders(store, config, tmp_path, kind):
    def run(**options):
        torch.manual_seed(0)
        model = make_recorder()
        model.on_before_batch_transfer = lambda batch, _: batch[0]
        steps = fit(
            [loader_of(kind, store, config), range(5)], model=model, max_epochs=-1, **options
        )
        return [step[1:] for step in steps]

    whole = run(max_steps=12)
    for done in (2, 3, 4, 5):
        folder = tmp_path / str(done)
        first = run(folder=folder, max_steps=done)
        assert first + run(resume=folder / f"{done}.ckpt", max_steps=12) == whole, done


@pytest.mark.needs("lightning")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("passes", "steps"), [(0, 1), (1, 0), (1, 2), (2, 0)])
def test_fabric_resumes_although_it_counts_passes_from_0_again(store, config, kind, passes, steps):
    from lightning.fabric import Fabric

    ours, new = (loader_of(kind, store, config) for _ in range(2))
    loader, resumed = Fabric(accelerator="cpu").setup_dataloaders(ours, new)
    for _ in range(passes):
        list(loader)
    list(itertools.islice(batches := iter(loader), steps))
    new.load_state_dict(ours.state_dict())
    assert (digest(resumed), digest(resumed)) == (digest(batches), digest(loader))


def seeded_fit(kind, store, config, *arguments, **options):
    torch.manual_seed(0)
    return fit(loader_of(kind, store, config), *arguments, max_epochs=3, **options)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("limit", [1.0, 2])
def test_it_resumes_from_the_checkpoint_that_a_trainer_saves_by_default(
    store, config, tmp_path, kind, limit
):
    options = {"limit_train_batches": limit, "default_root_dir": tmp_path}
    steps = seeded_fit(kind, store, config, **options)
    torch.manual_seed(0)
    first = fit(loader_of(kind, store, config), max_epochs=1, enable_checkpointing=True, **options)
    saved = next(tmp_path.rglob("*.ckpt"))
    assert first + seeded_fit(kind, store, config, resume=saved, **options) == steps
    other = ntukit.ClipConfig(frames_per_clip=4, num_points=8)
    assert len(first + seeded_fit(kind, store, other, resume=saved, **options)) == len(steps)


@pytest.mark.parametrize("kind", KINDS)
def test_a_run_that_resumed_from_an_epochs_last_step_resumes_again(store, config, tmp_path, kind):
    steps = seeded_fit(kind, store, config, tmp_path / "first")
    length = len(steps) // 3
    seeded_fit(kind, store, config, tmp_path / "again", tmp_path / "first" / f"{length}.ckpt")
    for done in (length + 1, 2 * length):
        path = tmp_path / "again" / f"{done}.ckpt"
        saved = torch.load(path, weights_only=False)
        epochs = saved["loops"]["fit_loop"]["epoch_progress"]
        assert epochs["total"] == {"ready": 2, "started": 2, "processed": 1, "completed": 1}
        assert seeded_fit(kind, store, config, resume=path) == steps[done:]
        for counts in epochs.values():  # Lightning alone counts so, as under release 1.2.
            counts.update(ready=1, started=1)
        torch.save(saved, path)
        assert seeded_fit(kind, store, config, resume=path) == steps[done:]
