"""Default settings give the right numbers or an error, and keep test data out of training."""

import pytest
import pytorch_lightning as pl

import ntukit
from ntukit import NTUDataModule

from recorder import QUIET, fit, make_recorder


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
