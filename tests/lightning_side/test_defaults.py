"""Default settings give the right numbers or an error, and keep test data out of training."""

import pytest
import pytorch_lightning as pl

import ntukit
from ntukit import NTUDataModule

from helpers import build, digest, video
from recorder import QUIET, fit, make_recorder
from recordings import write_msr


def test_without_a_val_side_every_way_to_validate_is_refused(store, config):
    data = NTUDataModule(store.path, config)
    trainer = pl.Trainer(enable_checkpointing=False, **QUIET)
    for validate in (
        data.val_dataloader,
        lambda: data.dataloader("val"),
        lambda: data.video_accuracy("val"),
        lambda: fit(data, model=make_recorder(validates=True)),
        lambda: trainer.validate(make_recorder(validates=True), data),
    ):
        with pytest.raises(ntukit.NtukitError, match=r"val_subjects=.*validate_on_test=True"):
            validate()
    assert (data.val_videos, len(fit(data, max_epochs=1))) == ([], 3)


def test_a_val_side_and_validation_on_the_test_side_exclude_each_other(store, config):
    with pytest.raises(ValueError, match="validate_on_test=True: must be False"):
        NTUDataModule(store.path, config, val_subjects=[4], validate_on_test=True).setup()


def test_without_a_seed_it_follows_seed_everything_and_keeps_the_labelled_videos(store, config):
    def make(**seeds):
        return NTUDataModule(store.path, config, labelled_fraction=0.34, **seeds)

    assert fit(make()) == fit(make(seed=0))
    made_before = make()
    for seed in (1, 2):
        pl.seed_everything(seed)
        expected = fit(make(seed=seed, split_seed=0))
        assert fit(make()) == fit(made_before) == expected != fit(make(seed=0))
        assert made_before.hparams["seed"] == seed


@pytest.mark.parametrize("seeds_first", [False, True])
def test_datamodules_that_are_made_and_used_under_other_seeds_differ(store, config, seeds_first):
    runs, unused = [], []
    for seed in (1, 2, 3):
        if seeds_first:
            pl.seed_everything(seed)
            unused.append(NTUDataModule(store.path, config))
        else:
            data = NTUDataModule(store.path, config)
            pl.seed_everything(seed)
            runs.append(digest(data.train_dataloader()))
    runs += [digest(data.train_dataloader()) for data in unused]
    assert len(set(map(tuple, runs))) == 3


@pytest.mark.parametrize("sizes_a_schedule", [False, True])
def test_a_checkpoint_resumes_with_its_own_seed(store, config, tmp_path, sizes_a_schedule):
    def run(data, **options):
        return fit(data, model=make_recorder(sizes_a_schedule=sizes_a_schedule), **options)

    def make():
        return NTUDataModule(store.path, config, batch_size=8, labelled_fraction=0.67)

    pl.seed_everything(5)
    whole, checkpoint = run(make(), folder=tmp_path), tmp_path / "1.ckpt"
    pl.seed_everything(6)
    for data in (make(), NTUDataModule.load_from_checkpoint(checkpoint)):
        assert (run(data, resume=checkpoint), data.hparams["seed"]) == (whole[1:], 5)


@pytest.mark.parametrize("changes", [None, {"num_points": 8}], ids=str)
def test_what_a_config_leaves_out_comes_from_the_datasets_preset(tmp_path, changes):
    for key in ("a01_s01_e01", "a01_s06_e01"):
        write_msr(tmp_path / "in", key, video(0, 25, 60, (240, 320)), ".bin")
    store, expected = (
        build(tmp_path / "s", tmp_path / "in"),
        ntukit.ClipConfig.preset("msr", **changes or {}),
    )
    assert ntukit.ClipSampler(store, changes).config == expected
    for protocol in ("msr-xsub", {"train": store.names[:1], "test": store.names[1:]}):
        data = NTUDataModule(store.path, changes, protocol)
        assert (data.config, len(data.test_dataloader().dataset)) == (expected, 2)
