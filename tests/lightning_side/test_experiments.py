"""The options of the DataModule that a new paper's experiments need."""

import dataclasses

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
import yaml

import ntukit
from ntukit import ClipSampler, NTUDataModule

from helpers import digest, name
from recorder import QUIET, fit, make_recorder

PROSE = "Samples with missing skeletons, such as these 302.\r\nPlease ignore them.\r\n\r\n"


def points(loader):
    return torch.cat([batch["points"] for batch in loader]).numpy()


def clips(sampler):
    return sampler.sample_batch(range(len(sampler)))


@pytest.mark.parametrize("preload", [False, True])
def test_evaluation_has_its_own_config_and_batch_size(store, config, preload):
    changes = {"frames_per_clip": 6, "frame_step": 1}
    data = NTUDataModule(
        store.path,
        config,
        batch_size=5,
        preload=preload,
        eval_config=changes,
        eval_batch_size=7,
        val_subjects=[4],
    )
    data.setup()
    assert next(iter(data.train_dataloader()))["points"].shape == (5, 4, 32, 3)
    for loader in (data.val_dataloader(), data.test_dataloader(), data.predict_dataloader()):
        assert next(iter(loader))["points"].shape == (7, 6, 32, 3)
    for side in ("train", "test"):
        sampler = ClipSampler(
            store, dataclasses.replace(config, **changes), getattr(data.split, side)
        )
        np.testing.assert_array_equal(points(data.dataloader(side)), clips(sampler))


def test_an_eval_config_that_names_a_preset_starts_from_that(store, config):
    changes = {"preset": "pstnet", "frame_step": 1, "normalize": "none"}
    data = NTUDataModule(store.path, config, eval_config=changes)
    expected = ClipSampler(store, changes, data.split.test)
    np.testing.assert_array_equal(points(data.test_dataloader()), clips(expected))


def test_an_eval_config_changes_single_fields_of_the_tubes(store, config):
    config = dataclasses.replace(config, tubes=ntukit.Tubes(anchors=2, neighbours=5))
    data = NTUDataModule(store.path, config, eval_config={"tubes": {"anchors": 9}})
    assert next(iter(data.test_dataloader()))["neighbours"].shape[2:] == (9, 3, 5)
    assert data.hparams["eval_config"] == {"tubes": {"anchors": 9}}


@pytest.mark.parametrize("whole", [ntukit.ClipConfig(), "default", {"preset": "default"}], ids=str)
def test_an_eval_config_that_loses_the_range_of_depth_is_refused(whole):
    with pytest.raises(ValueError, match=r"depth_range_mm=None, but the model is trained with \(0"):
        NTUDataModule("anywhere", {"depth_range_mm": (0, 4000)}, eval_config=whole)


@pytest.mark.parametrize("form", [dict, lambda **changes: ntukit.ClipConfig(**changes)])
@pytest.mark.parametrize(
    "field",
    ["scale_range", "max_yaw_rad", "max_pitch_rad", "max_roll_rad", "max_shift", "jitter_sd"],
)
def test_augmentation_in_an_eval_config_is_refused(field, form):
    on, off = ((0.5, 2), None) if field == "scale_range" else (0.1, 0)
    with pytest.raises(ValueError, match=f"{field}=.* evaluation never augments"):
        NTUDataModule("anywhere", eval_config=form(**{field: on}))
    with pytest.raises(ValueError, match="evaluation never augments"):
        NTUDataModule("anywhere", {field: on}, eval_config={field: on})
    assert NTUDataModule("anywhere", {field: on}, eval_config=form(**{field: off}))
    assert NTUDataModule("anywhere", {field: on}, eval_config=ntukit.ClipConfig(**{field: on}))


@pytest.mark.parametrize("given", [None, 3])
def test_eval_batch_size_can_be_assigned_as_batch_size_can(store, config, given):
    data = NTUDataModule(store.path, config, batch_size=4, eval_batch_size=given)

    def sizes():
        return [
            len(next(iter(f()))["video"]) for f in (data.train_dataloader, data.test_dataloader)
        ]

    assert (data.eval_batch_size, sizes()) == (given, [4, given or 4])
    data.eval_batch_size = 2
    assert (data.hparams["eval_batch_size"], sizes()) == (2, [4, 2])
    data.hparams.eval_batch_size = 5
    assert (data.eval_batch_size, sizes()) == (5, [4, 5])
    data.eval_batch_size = None
    assert sizes() == [4, 4]
    with pytest.raises(ValueError, match="eval_batch_size=0"):
        data.eval_batch_size = 0


def test_a_side_without_videos_is_refused_and_the_test_side_is_not_trained_on_as_val(store, config):
    data = NTUDataModule(store.path, config, validate_on_test=True)
    with pytest.raises(ValueError, match="no val side to train on"):
        data.dataloader("val", train=True)
    with pytest.raises(ValueError, match="The unlabelled side of ntu60-xsub has no clips"):
        data.dataloader("unlabelled")
    split = dataclasses.replace(data.split, train=[name()], val=[name(2)])
    with pytest.raises(ValueError, match="There is no val side"):
        NTUDataModule(store.path, config, split, exclude=[name(2)]).val_dataloader()


@pytest.mark.parametrize(
    "bad",
    [
        {"eval_config": {"frames": 3}},
        {"eval_config": 3},
        {"eval_batch_size": 0},
        {"split_seed": -1},
        {"exclude": 3},
    ],
    ids=str,
)
def test_a_bad_value_is_refused_under_its_own_name(store, bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        NTUDataModule(store.path, **bad)


def test_a_plain_pass_over_any_side(store, config):
    settings = {"val_subjects": [4], "labelled_fraction": 0.5, "transform": lambda clip, _: -clip}
    data, untouched = (NTUDataModule(store.path, config, **settings) for _ in range(2))
    for side in ("train", "val", "test", "unlabelled"):
        videos, metric = getattr(data.split, side), data.video_accuracy(side)
        expected = clips(ClipSampler(store, config, videos))
        np.testing.assert_array_equal(points(data.dataloader(side)), expected)
        for batch in data.dataloader(side):
            metric.update(torch.eye(60)[batch["label"]], batch["video"], batch["valid"])
        assert metric.compute()["top1"] == 1
    assert digest(data.dataloader("train", train=True)) == digest(untouched.train_dataloader())
    augmented = data.dataloader("test", train=True)
    assert digest(augmented) != digest(augmented)
    with pytest.raises(ValueError, match=r"side='training'.*Did you mean 'train'"):
        data.dataloader("training")


def test_the_labelled_videos_follow_split_seed_alone(store, config):
    def data(**seeds):
        return NTUDataModule(store.path, config, labelled_fraction=0.34, **seeds)

    first, second = (data(seed=seed, split_seed=0) for seed in (1, 2))
    assert first.split == second.split == data(seed=0).split != data(seed=1).split
    assert digest(first.train_dataloader()) != digest(second.train_dataloader())


@pytest.mark.parametrize("form", ["names", "official list", "plain list", "one name"])
def test_excluded_videos_are_on_no_side(store, config, tmp_path, form):
    gone = [name(1, 2)] if form == "one name" else [name(1, 2), name(3, 1)]
    listed = [*gone, name(setup=30, action=99)]  # The store lacks the last.
    exclude = {"names": listed, "one name": gone[0].lower()}.get(form, tmp_path / "missing.txt")
    text = PROSE * (form == "official list") + "\r\n".join(listed)
    (tmp_path / "missing.txt").write_bytes(text.encode())
    split = NTUDataModule(store.path, config, exclude=exclude).split
    assert sorted(split.train + split.test) == sorted(set(store.names) - set(gone))


def test_what_cannot_be_excluded_is_named(store, tmp_path):
    (tmp_path / "a.txt").write_text(f"{PROSE}{name()}\nS001C001P01R001A001\n")
    (tmp_path / "d.txt").write_text(f"{name(1, 2)} has a bad skeleton\n\n{name()}\n")
    (tmp_path / "b.txt").write_text(PROSE)
    for exclude, message in [
        (tmp_path / "a.txt", r"a.txt.*\n  line 5: 'S001C001P01R001A001'"),
        (tmp_path / "b.txt", "b.txt' lists no video"),
        (tmp_path / "c.txt", "Cannot read the list .*c.txt"),
        ([name(), "wave"], r"exclude has 1 item .*\n  item 2: 'wave'"),
        (tmp_path / "d.txt", r"line 1: 'S001C001P001R001A002 has a bad skeleton'"),
    ]:
        with pytest.raises(ValueError, match=message):
            NTUDataModule(store.path, exclude=exclude).setup()
    with pytest.warns(ntukit.NtukitWarning, match="nothing is left out"):
        NTUDataModule(store.path, exclude=[name(setup=9)]).setup()


def test_the_new_settings_come_back_from_a_checkpoint(store, config, tmp_path):
    settings = {
        "eval_config": {"num_points": np.int64(9)},
        "eval_batch_size": 3,
        "exclude": [name(3, 1)],
    }
    data = NTUDataModule(store.path, config, split_seed=4, **settings)
    fit(data, tmp_path, max_steps=1)
    loaded = NTUDataModule.load_from_checkpoint(tmp_path / "1.ckpt")
    assert loaded.hparams == data.hparams
    assert digest(loaded.test_dataloader()) == digest(data.test_dataloader())
    other = NTUDataModule.load_from_checkpoint(tmp_path / "1.ckpt", config={"frames_per_clip": 2})
    assert next(iter(other.test_dataloader()))["points"].shape == (3, 2, 9, 3)


def test_the_settings_reach_the_logger_beside_the_models_own(store, config, tmp_path):
    model = make_recorder()
    model._log_hyperparams, model._hparams_initial = (
        True,
        {"batch_size": 99, "seed": 1, "data_seed": 2},
    )
    data = NTUDataModule(store.path, config, batch_size=5, videos=store.names * 2)
    options = {**QUIET, "logger": pl.loggers.CSVLogger(tmp_path), "enable_checkpointing": False}
    trainer = pl.Trainer(max_steps=1, **options)
    trainer.logger.log_hyperparams({"shuffle": "the user's"})
    trainer.fit(model, data)
    trainer.test(model, NTUDataModule(store.path, config, batch_size=7), verbose=False)
    assert data.hparams_initial.videos == store.names * 2
    logged = yaml.safe_load(next(tmp_path.rglob("hparams.yaml")).read_text())
    expected = {"batch_size": 99, "data_batch_size": 5, "data2_batch_size": 7, "videos": "26 names"}
    expected.update(
        seed=1, data_seed=2, data_data_seed=0, shuffle="the user's", data_shuffle="full"
    )
    assert {key: logged[key] for key in expected} == expected
    assert (logged["protocol"], logged["config"]["scale_range"]) == ("ntu60-xsub", [0.9, 1.1])
