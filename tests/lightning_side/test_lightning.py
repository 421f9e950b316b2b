import dataclasses
import functools
import importlib
import pickle
import threading
import types

import numpy as np
import pytest
import pytorch_lightning as pl
import torch

import ntukit
from ntukit import NTUDataModule
from ntukit._lightning import monitor as wait

from helpers import digest, mostly_full, store_of
from recorder import QUIET, fit, make_recorder

PACKAGES = [
    "pytorch_lightning",
    pytest.param("lightning.pytorch", marks=pytest.mark.needs("lightning")),
]


@pytest.mark.parametrize("package", PACKAGES)
def test_fit_test_and_predict_under_both_packages(store, config, package):
    lightning, model = importlib.import_module(package), make_recorder(package)
    data, monitor = NTUDataModule(store.path, config), ntukit.DataWaitMonitor()
    trainer = lightning.Trainer(
        max_epochs=2, callbacks=[monitor], enable_checkpointing=False, **QUIET
    )
    trainer.fit(model, data)
    assert 0 < trainer.callback_metrics["data_wait"] < 1
    assert len({sample for _, _, samples in model.steps for sample in samples}) == 2 * 48
    trainer.test(model, data, verbose=False)
    assert model.metric.compute()["scored"] == 4
    assert len(torch.cat(trainer.predict(model, data))) == 21


@pytest.mark.parametrize("package", PACKAGES)
def test_settings_are_saved_and_load_back(store, config, tmp_path, package):
    config = dataclasses.replace(config, camera=ntukit.Camera(fx=9, fy=9, cx=1, cy=1))
    options = {"batch_size": np.int64(9), "val_subjects": np.array([4]), "videos": store.names[2:]}
    data = NTUDataModule(store.path, config, shuffle="windowed", **options)
    first_epoch = digest(data.train_dataloader())
    fit(data, tmp_path, package=package)
    assert torch.load(tmp_path / "1.ckpt", weights_only=True)
    loaded = NTUDataModule.load_from_checkpoint(tmp_path / "1.ckpt")
    assert (loaded.config, loaded.hparams) == (config, data.hparams)
    assert digest(loaded.train_dataloader()) == first_epoch


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({}, {}),
        ({"shuffle": "windowed", "window_videos": 3}, {}),
        ({"num_workers": 1}, {"limit_val_batches": 0}),
        ({}, {"val_check_interval": 2}),
        ({}, {"accumulate_grad_batches": 2}),
        ({}, {"limit_train_batches": 3}),
        ({}, {"reload_dataloaders_every_n_epochs": 1}),
    ],
)
def test_resuming_from_every_step_gives_the_uninterrupted_batches(
    store, config, tmp_path, settings, options
):
    def data():
        return NTUDataModule(store.path, config, batch_size=9, validate_on_test=True, **settings)

    whole = fit(data(), tmp_path, max_epochs=3, **options)
    per_step = options.get("accumulate_grad_batches", 1)
    for step in range(1, len(whole) // per_step + 1):
        resumed = fit(data(), resume=tmp_path / f"{step}.ckpt", max_epochs=3, **options)
        assert resumed == whole[step * per_step :], step


@pytest.mark.parametrize("interval", [1.0, 2])
def test_resuming_from_checkpoints_taken_after_validation(store, config, tmp_path, interval):
    def data():
        return NTUDataModule(store.path, config, batch_size=12, validate_on_test=True)

    model = make_recorder(validates=True)
    saver = pl.callbacks.ModelCheckpoint(
        tmp_path, "{step}", save_top_k=-1, auto_insert_metric_name=False
    )
    trainer = pl.Trainer(max_epochs=3, callbacks=[saver], val_check_interval=interval, **QUIET)
    trainer.fit(model, data())
    checkpoints = list(tmp_path.glob("*.ckpt"))
    assert len(checkpoints) >= 3
    for path in checkpoints:
        resumed = fit(data(), resume=path, max_epochs=3, val_check_interval=interval)
        assert resumed == model.steps[int(path.stem) :], path


def test_state_resumes_without_lightning(store, config):
    def loader():
        return NTUDataModule(store.path, config, batch_size=20).train_dataloader()

    original, states, whole = loader(), [], []
    for _ in range(3):
        for batch in original:
            whole += digest([batch])
            states.append(original.state_dict())
    for step, state in enumerate(states[:6], 1):
        resumed = loader()
        resumed.load_state_dict(state)
        assert resumed.state_dict() == state
        assert digest(resumed) == whole[step : step // 3 * 3 + 3]


def test_state_from_another_store_or_config_is_refused_showing_both(
    store, own_store, config, videos, tmp_path
):
    loader = NTUDataModule(store.path, config).train_dataloader()
    next(iter(loader))
    other = store_of(tmp_path, {key: maps + (maps > 0) for key, maps in videos.items()})
    for data, text in [
        (
            NTUDataModule(other.path, config),
            r"store: '9 videos.* in the checkpoint, '9 videos.* here",
        ),
        (
            NTUDataModule(store.path, dataclasses.replace(config, num_points=8)),
            "32 in the checkpoint, 8 here",
        ),
        (NTUDataModule(store.path, config, seed=1), "seed: 0 in the checkpoint, 1 here"),
        (NTUDataModule(store.path, config, batch_size=4), "size: 16 in the checkpoint, 4 here"),
        (NTUDataModule(store.path, config, shuffle="windowed"), "'full' in the checkpoint"),
    ]:
        with pytest.raises(ValueError, match=text):
            data.train_dataloader().load_state_dict(loader.state_dict())
    moved = NTUDataModule(own_store.path, config).train_dataloader()
    moved.load_state_dict(loader.state_dict())
    assert len(list(moved)) == 2


def test_overfit_batches_repeats_the_same_batches(store, config):
    steps = fit(NTUDataModule(store.path, config), overfit_batches=2)
    assert [step[1:] for step in steps[:2]] == [step[1:] for step in steps[2:]]


def test_an_error_in_the_model_stops_the_threads(store, config):
    model = make_recorder()
    model.on_train_batch_end = lambda *_: 1 / 0
    trainer = pl.Trainer(max_epochs=1, enable_checkpointing=False, **QUIET)
    with pytest.raises(ZeroDivisionError):
        trainer.fit(model, NTUDataModule(store.path, config, batch_size=2, shuffle="windowed"))
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("ntukit")]


def test_the_monitor_counts_waits_and_leaves_validation_out(store, config, monkeypatch):
    clock = types.SimpleNamespace(now=0.0)
    clock.perf_counter = lambda: clock.now
    monkeypatch.setattr(wait, "time", clock)

    def spend(seconds):
        clock.now += seconds

    model, monitor = make_recorder(validates=True), ntukit.DataWaitMonitor()
    model.on_before_backward, model.on_validation_model_eval = lambda _: spend(3), lambda: spend(99)
    batches = list(NTUDataModule(store.path, config, batch_size=12).train_dataloader())

    class Slow(list):
        def __iter__(self):
            return (spend(1) or batch for batch in batches)

    options = {"max_epochs": 1, "val_check_interval": 2, "enable_checkpointing": False}
    trainer = pl.Trainer(callbacks=[monitor], **options, **QUIET)
    trainer.fit(model, Slow(batches), torch.utils.data.DataLoader(batches, batch_size=None))
    assert (monitor.share, trainer.callback_metrics["data_wait"]) == (0.25, 0.25)


@pytest.mark.parametrize("reload", [0, 1])
def test_resuming_when_the_model_asks_for_the_number_of_steps(store, config, tmp_path, reload):
    def run(seed=0, **options):
        data = NTUDataModule(store.path, config, batch_size=12, seed=seed)
        model = make_recorder(sizes_a_schedule=True)
        return fit(data, model=model, reload_dataloaders_every_n_epochs=reload, **options)

    whole = run(folder=tmp_path)
    for step in range(1, 8):
        assert run(resume=tmp_path / f"{step}.ckpt") == whole[step:], step
    with pytest.raises(ValueError, match="seed: 0 in the checkpoint, 1 here"):
        run(seed=1, resume=tmp_path / "2.ckpt")


@pytest.mark.parametrize("stops", [[1], [4], [6], [2, 3, 9]])
@pytest.mark.parametrize("saved_by", ["callback", "hand"])
@pytest.mark.parametrize("validates", [False, True])
def test_resuming_after_stops_on_max_steps(store, config, tmp_path, stops, saved_by, validates):
    def run(steps, resume):
        model = make_recorder(validates=validates)
        saver = pl.callbacks.ModelCheckpoint(tmp_path, str(steps))
        trainer = pl.Trainer(max_steps=steps, callbacks=[saver], **QUIET)
        data = NTUDataModule(store.path, config, batch_size=12, validate_on_test=True)
        trainer.fit(model, data, ckpt_path=resume)
        if saved_by == "hand":
            trainer.save_checkpoint(tmp_path / f"{steps}.ckpt")
        return [step[1:] for step in model.steps]

    resumes = [None, *(tmp_path / f"{stop}.ckpt" for stop in stops)]
    pieces = [step for pair in zip([*stops, 12], resumes) for step in run(*pair)]
    assert pieces == run(13, None)[:12]


@pytest.mark.parametrize("failing", [2, 3, 4])
def test_a_step_that_failed_is_run_again(store, config, tmp_path, failing):
    def data():
        return NTUDataModule(store.path, config, batch_size=12)

    model, saver = make_recorder(), pl.callbacks.OnExceptionCheckpoint(tmp_path, "failed")
    model.on_before_backward = lambda _: 1 / (failing - model.global_step)
    with pytest.raises(ZeroDivisionError):
        pl.Trainer(max_epochs=2, callbacks=[saver], default_root_dir=tmp_path, **QUIET).fit(
            model, data()
        )
    assert fit(data(), resume=tmp_path / "failed.ckpt") == fit(data())[failing:]


def test_passes_never_repeat_when_a_loader_is_cycled_or_made_anew(store, config):
    data = NTUDataModule(store.path, config, batch_size=48)
    assert len({batch for _ in range(3) for batch in digest(data.train_dataloader())}) == 3
    loader, seen = pickle.loads(pickle.dumps(data.train_dataloader())), []
    for epoch in range(3):
        loader.set_epoch(epoch)
        seen += digest(loader) + digest(loader) + digest(loader)
    assert len(set(seen)) == 9
    loader.set_epoch(2)
    assert digest(loader) == [seen[6]]
    data.batch_size = 12
    assert len(data.train_dataloader()) == 4


STEP_HOOKS = [
    "on_before_batch_transfer",
    "transfer_batch_to_device",
    "on_after_batch_transfer",
    "on_train_batch_start",
    "training_step",
    "on_before_zero_grad",
    "optimizer_zero_grad",
    "on_before_backward",
    "backward",
    "on_after_backward",
    "on_before_optimizer_step",
    "configure_gradient_clipping",
    "optimizer_step",
    "on_train_batch_end",
]
EPOCH_HOOKS = [
    "on_train_start",
    "on_train_epoch_start",
    "on_validation_model_eval",
    "on_validation_start",
    "on_validation_epoch_start",
    "on_validation_batch_start",
    "validation_step",
    "on_validation_batch_end",
    "on_validation_epoch_end",
    "on_validation_end",
    "on_train_epoch_end",
]


@pytest.mark.parametrize("hook", mostly_full(*STEP_HOOKS, *EPOCH_HOOKS, quick=range(0, 25, 3)))
def test_an_interrupt_in_any_hook_skips_no_batch_and_repeats_none(store, config, tmp_path, hook):
    """The interrupt comes at each call of the hook in turn. An epoch has three steps."""

    def data():
        return NTUDataModule(store.path, config, batch_size=21, validate_on_test=True)

    whole = [step[1:] for step in fit(data())]
    for call in range(10):
        model, calls = make_recorder(validates=True), iter(range(call))
        original = getattr(model, hook)

        def interrupting(*args, original=original, calls=calls, **keywords):
            if next(calls, None) is None:
                raise KeyboardInterrupt
            return original(*args, **keywords)

        setattr(model, hook, functools.wraps(original)(interrupting))
        saver = pl.callbacks.OnExceptionCheckpoint(tmp_path, str(call))
        trainer = pl.Trainer(max_epochs=2, callbacks=[saver], default_root_dir=tmp_path, **QUIET)
        try:
            trainer.fit(model, data())
            break
        except SystemExit:
            resumed = fit(data(), resume=tmp_path / f"{call}.ckpt")
        assert [step[1:] for step in resumed] == whole[trainer.global_step :], call
    assert call > 0
