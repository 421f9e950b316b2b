"""Default settings give the right numbers or an error, and keep test data out of training."""

import numpy as np
import pytest
import pytorch_lightning as pl
import torch

import ntukit
from ntukit import NTUDataModule

from helpers import build, digest, members, name, preprocess, store_of, video, write_zip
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


@pytest.mark.parametrize("other", ["val", "test", "unlabelled", "exemplars"])
def test_a_name_on_two_sides_is_refused(store, config, other):
    sides = {"train": [name(1, 1), name(1, 2), name(1, 1)], other: [name(1, 2)]}
    with pytest.raises(ValueError, match=f"{name(1, 2)} is on both train and {other}"):
        NTUDataModule(store.path, config, sides).setup("fit")
    assert (
        NTUDataModule(store.path, config, sides, exclude=[name(1, 2)]).split.train == [name()] * 2
    )


def own_store(folder, rows, columns="path,label,name,split,first_frame,last_frame"):
    (folder / "in").mkdir(parents=True)
    for file, seed in (("long", 0), ("copy", 0), ("other", 1), ("third", 2)):
        np.save(folder / "in" / f"{file}.npy", video(seed, 12))
    (folder / "t.csv").write_text("\n".join([columns, *rows]))
    flags = {"table": folder / "t.csv", "intrinsics": (40, 40, 32, 24), "workers": 1}
    return ntukit.preprocess(folder / "in", folder / "s", **flags)


@pytest.mark.parametrize(
    ("rows", "is_apart"),
    [
        (["long.npy,0,a,train,,", "copy.npy,0,b,test,,"], False),
        (["long.npy,0,a,train,0,5", "long.npy,0,b,test,5,9"], False),
        (["long.npy,0,a,train,0,9", "long.npy,0,c,train,1,2", "long.npy,0,b,val,4,"], False),
        (["long.npy,0,a,train,0,5", "long.npy,0,c,train,2,5", "long.npy,0,b,test,6,"], True),
    ],
)
def test_frames_of_a_recording_on_two_sides_are_refused(tmp_path, rows, is_apart):
    store = own_store(tmp_path, rows)
    for split in (
        lambda: ntukit.split(store, "table", labelled_fraction=0.5),
        lambda: NTUDataModule(store.path, None, "table").split,
        lambda: NTUDataModule(store.path, None, {"train": ["a"], "test": ["b"]}).split,
    ):
        if is_apart:
            assert split().test == ["b"]
        else:
            with pytest.raises(ValueError, match=r"a \(train\) and b \((test|val)\) share frames"):
                split()


@pytest.mark.parametrize("protocol", ["ntu120-xsub", "ntu120-xset", "ntu120-oneshot"])
@pytest.mark.parametrize(("setup", "absent"), [(2, "18 to 32"), (18, "1 to 17")])
def test_ntu120_needs_both_of_its_downloads(tmp_path, protocol, setup, absent):
    store = store_of(tmp_path, {name(setup=setup): video(0)})
    for use in (
        lambda: NTUDataModule(store.path, None, protocol).setup("test"),
        lambda: ntukit.split(store, protocol),
        lambda: ntukit.compat.pstnet.NTU60Subject(store, None, protocol=protocol),
    ):
        with pytest.raises(ValueError, match=f"{protocol} needs the setups {absent}"):
            use()


def perfect_result(data, side):
    metric = data.video_accuracy(side)
    for batch in data.dataloader(side):
        metric.update(torch.eye(data.num_classes)[batch["label"]], batch["video"], batch["valid"])
    result = metric.compute()
    return [result[key].item() for key in ("top1", "top1_all", "videos", "protocol_videos")]


def test_a_video_that_failed_to_build_counts_as_wrong_on_its_side(tmp_path, config):
    keys = [name(subject, action) for subject in (1, 3, 4) for action in (1, 2)]
    files = members({key: video(0, 9) for key in keys})
    files.update({file: b"cut" for file in files if "A002/MDepth-00000002" in file})
    assert preprocess(tmp_path / "s", write_zip(tmp_path / "a.zip", files)).status
    data = NTUDataModule(tmp_path / "s", config, val_subjects=[4])
    assert perfect_result(data, "test") == [1, 0.5, 2, 16_560]
    assert perfect_result(data, "val") == perfect_result(data, "train") == [1, 0.5, 2, 2]
    for without in ({"exclude": [name(3, 2)]}, {"videos": [name(3, 1)]}):
        data = NTUDataModule(tmp_path / "s", config, **without)
        assert perfect_result(data, "test") == [1, 1, 1, 16_560]


def test_so_does_a_tables_video(tmp_path, config):
    with pytest.raises(ntukit.NtukitError):
        own_store(tmp_path, ["long.npy,sit,a,test,,", "other.npy,wave,b,test,20,"])
    assert perfect_result(NTUDataModule(tmp_path / "s", config, "table"), "test") == [1, 0.5, 2, 2]


@pytest.mark.parametrize(("option", "side"), [("transform", "train"), ("eval_transform", "test")])
def test_a_checkpoint_needs_its_transforms_again(store, config, tmp_path, option, side):
    def first(data, side):
        return digest(data.dataloader(side, train=side == "train"))[0]

    given, checkpoint = {option: lambda clip, _: -clip}, tmp_path / "1.ckpt"
    fit(NTUDataModule(store.path, config, **given), tmp_path, max_steps=1)
    original, other_side = (
        NTUDataModule(store.path, config, **given),
        {"train": "test"}.get(side, "train"),
    )
    loaded = NTUDataModule.load_from_checkpoint(checkpoint)
    assert first(loaded, other_side) == first(original, other_side)
    trainer = pl.Trainer(max_steps=2, enable_checkpointing=False, **QUIET)
    run = trainer.fit if side == "train" else trainer.test
    for use in (
        lambda: first(loaded, side),
        lambda: run(make_recorder(), NTUDataModule(store.path, config), ckpt_path=checkpoint),
    ):
        with pytest.raises(ValueError, match=f"was saved with {option}="):
            use()
    assert first(NTUDataModule.load_from_checkpoint(checkpoint, **given), side) == first(
        original, side
    )


def test_a_checkpoint_does_not_go_on_with_other_class_numbers(tmp_path, config):
    def data(folder, *more):
        rows = ["long.npy,sit,a,train,,", "other.npy,wave,b,train,,", *more]
        return NTUDataModule(own_store(tmp_path / folder, rows).path, config, "table", 2)

    def plain_loader(data):
        return ntukit.DataLoader(ntukit.ClipDataset(ntukit.ClipSampler(data.hparams.path, config)))

    first, checkpoint = data("a"), tmp_path / "1.ckpt"
    list(plain := plain_loader(first))
    whole = fit(first, tmp_path)
    assert fit(data("b", "third.npy,yawn,c,test,,"), resume=checkpoint) == whole[1:]
    other = data("c", "third.npy,jump,c,test,,")
    trainer = pl.Trainer(enable_checkpointing=False, **QUIET)
    for use in (
        lambda: other.train_dataloader().load_state_dict(first.train_dataloader().state_dict()),
        lambda: plain_loader(other).load_state_dict(plain.state_dict()),
        lambda: trainer.predict(make_recorder(), other, ckpt_path=checkpoint),
        lambda: NTUDataModule.load_from_checkpoint(checkpoint, path=other.hparams.path).class_names,
    ):
        with pytest.raises(ValueError, match="'sit': 0 in the checkpoint, 1 here"):
            use()
