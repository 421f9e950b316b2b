"""A Trainer saves and resumes a plain `ntukit.DataLoader`."""

import warnings

import pytest
import torch

import ntukit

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
    with pytest.warns(ntukit.NtukitWarning, match="cannot resume exactly"):
        fit(loader, resume=tmp_path / "1.ckpt", max_epochs=1)


def test_the_end_of_a_trainers_epoch_does_not_end_a_models_own_loader(store, config, tmp_path):
    dataset, model = ntukit.ClipDataset(ntukit.ClipSampler(store, config)), make_recorder()
    own, states = ntukit.DataLoader(dataset, 4, True), []
    next(iter(own))
    model.on_save_checkpoint = lambda _: states.append(own.state_dict())
    fit(ntukit.DataLoader(dataset, 99), tmp_path, model=model, max_epochs=1)
    assert {(state["done"], state["ended"]) for state in states} == {(1, False)}
