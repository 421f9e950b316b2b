import dataclasses
import gc
import multiprocessing
import pickle
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

import ntukit
from ntukit import ClipSampler, NTUDataModule

from helpers import (
    build,
    clips_of,
    digest,
    flip,
    members,
    mostly_full,
    name,
    store_of,
    stream_file,
    video,
    write_zip,
)

FORK = {"num_workers": 2, "multiprocessing_context": "fork"}


def background():
    threads = [thread for thread in threading.enumerate() if thread.name.startswith("ntukit")]
    return {*threads, *multiprocessing.active_children()}


@pytest.mark.parametrize("shuffle", ["full", "windowed"])
def test_an_epoch_is_the_samplers_clips_once_each(store, config, shuffle):
    config = dataclasses.replace(config, num_views=2)
    data = NTUDataModule(store.path, config, batch_size=5, seed=3, shuffle=shuffle, window_videos=3)
    sampler, loader = ClipSampler(store, config, data.split.train, True, 3), data.train_dataloader()
    index = {
        (n, frames[0]): i for i, (n, frames) in enumerate(map(sampler.locate, range(len(sampler))))
    }
    orders = []
    for epoch in range(2):
        orders.append([])
        for batch in loader:
            chosen = [index[data.split.train[v], start] for v, start in clips_of(batch)]
            for view, key in enumerate(["points", "points2"]):
                np.testing.assert_array_equal(
                    batch[key], sampler.sample_batch(chosen, epoch, view=view)
                )
            assert batch["label"].tolist() == [store[sampler.locate(i)[0]].label for i in chosen]
            assert batch["valid"].all()
            orders[-1] += chosen
        assert sorted(orders[-1]) == list(range(48))
    assert orders[0] != orders[1]
    assert len(loader) == 10


def test_evaluation_is_fixed_in_order_and_validation_may_be_the_test_side(store, config):
    data = NTUDataModule(store.path, config, batch_size=5, validate_on_test=True)
    sampler, loader = ClipSampler(store, config, data.split.test), data.test_dataloader()
    points = torch.cat([batch["points"] for batch in loader])
    np.testing.assert_array_equal(points, sampler.sample_batch(range(len(sampler))))
    assert digest(loader) == digest(data.val_dataloader()) == digest(data.predict_dataloader())
    assert (data.split.val, data.val_videos) == ([], data.split.test)


@pytest.mark.parametrize("shuffle", mostly_full("full", "windowed"))
def test_samples_are_byte_identical_however_they_are_loaded(store, config, shuffle):
    def run(**settings):
        data = NTUDataModule(store.path, config, batch_size=7, shuffle=shuffle, **settings)
        loader = data.train_dataloader()
        found = digest(loader), digest(loader), digest(data.test_dataloader())
        data.teardown()
        return found

    expected, state = run(num_threads=0), torch.get_rng_state()
    spawn = {"num_workers": 1, "multiprocessing_context": "spawn", "preload": shuffle == "full"}
    for settings in (
        {"num_threads": 1},
        {"num_threads": 3},
        FORK,
        {**FORK, "num_workers": 3},
        spawn,
    ):
        assert run(**settings) == expected, settings
    assert torch.equal(torch.get_rng_state(), state)


def test_batches_are_not_recycled(store, config):
    loader = NTUDataModule(store.path, config, batch_size=2).test_dataloader()
    assert digest(list(loader)) == digest(loader)


@pytest.mark.parametrize("settings", [{}, {"shuffle": "windowed"}, {**FORK, "shuffle": "windowed"}])
def test_break_and_ctrl_c_leave_nothing_running(store, config, settings):
    before = background()
    loader = NTUDataModule(store.path, config, batch_size=2, **settings).train_dataloader()
    iter(loader)
    assert background() <= before
    for _ in loader:
        assert background() - before
        break
    assert background() <= before
    batches = iter(loader)
    next(batches)
    with pytest.raises(KeyboardInterrupt):
        batches.throw(KeyboardInterrupt)
    assert background() <= before
    assert len(list(loader)) == 24


def test_workers_persist_between_epochs_until_teardown(store, config):
    before, data = background(), NTUDataModule(store.path, config, **FORK)
    loader = data.train_dataloader()
    list(loader)
    workers = background() - before
    list(zip(range(len(loader)), loader))  # As Lightning does: never past the end.
    assert (len(workers), background() - before) == (2, workers)
    data.teardown()
    assert background() <= before


@pytest.mark.parametrize("settings", [{}, {"shuffle": "windowed"}, {"preload": True}, FORK])
def test_damage_reaches_the_training_loop(own_store, config, settings):
    before, path = background(), stream_file(own_store, name())
    flip(path, 300)
    with pytest.raises(ntukit.StoreError, match=str(path)):
        list(NTUDataModule(own_store.path, config, **settings).train_dataloader())
    assert background() <= before


def test_a_transforms_error_arrives_as_itself_and_evaluation_has_its_own(store, config):
    error = ZeroDivisionError("mine")

    def fail(clip, rng):
        raise error

    data = NTUDataModule(
        store.path, config, transform=fail, eval_transform=lambda clip, _: 0 * clip
    )
    with pytest.raises(ZeroDivisionError) as caught:
        list(data.train_dataloader())
    assert caught.value is error
    assert not next(iter(data.test_dataloader()))["points"].any()


@pytest.mark.parametrize(
    ("pin_memory", "in_use", "expected"),
    [(None, False, False), (None, True, True), (True, False, True), (False, True, False)],
)
@pytest.mark.parametrize("transform", [None, lambda clip, _: clip])
def test_memory_is_pinned_when_asked_or_when_cuda_is_in_use(
    store, config, fake_cuda, pin_memory, in_use, expected, transform
):
    """The kernel must write into the very tensor that was pinned, on this rank's device."""
    plain = digest(NTUDataModule(store.path, config, pin_memory=False).test_dataloader())
    fake_cuda.initialised, fake_cuda.current.device = in_use, 3
    data = NTUDataModule(store.path, config, pin_memory=pin_memory, eval_transform=transform)
    batches = list(data.test_dataloader())
    assert digest(batches) == plain
    assert fake_cuda.devices_of(t for b in batches for t in b.values()) == {3 if expected else None}
    assert fake_cuda.touched == expected


def test_setup_reports_a_partial_protocol_and_dropped_videos(store, config):
    with pytest.warns(ntukit.NtukitWarning) as caught:
        NTUDataModule(store.path, config).setup("fit")
    partial, camera, dropped = dict.fromkeys(str(warning.message) for warning in caught)
    assert "64 x 48 pixels, but they get the camera 'pstnet'" in camera
    assert "9 of 40,320 train, 4 of 16,560 test videos" in partial
    assert "1 of 9 train videos (11.1%) are shorter" in dropped


def test_subsets_sides_and_classes(own_store, config, tmp_path):
    later = write_zip(tmp_path / "a.zip", members({name(44, 61, setup=18): video(0, 9)}))
    store = build(own_store.path, later)
    options = {"val_subjects": [4], "labelled_fraction": 0.5, "drop_last": True, "batch_size": 2}
    data = NTUDataModule(store.path, config, "ntu120-xsub", videos=store.names[1:], **options)
    assert (data.num_classes, len(data.class_names)) == (120, 120)
    assert (data.class_names[0], data.class_names[99]) == (
        "drink water",
        "butt kicks (kick backward)",
    )
    assert data.val_videos == [name(4, action) for action in (1, 2, 3)]
    assert sum(len(batch["video"]) for batch in data.val_dataloader()) == 3 + 12 + 3
    for side in ("train", "unlabelled"):
        clips = len(ClipSampler(store, config, getattr(data.split, side)))
        assert [len(b["video"]) for b in getattr(data, f"{side}_dataloader")()] == [2] * (
            clips // 2
        )
    assert digest(pickle.loads(pickle.dumps(data)).val_dataloader()) == digest(
        data.val_dataloader()
    )


def test_one_shot_exemplars_and_an_empty_training_side(tmp_path, config):
    store = store_of(tmp_path, {name(8, 7, camera=3): video(0, 9), name(1, 61, 18): video(1, 7)})
    data = NTUDataModule(store.path, config, "ntu120-oneshot")
    assert [clips_of(batch) for batch in data.exemplar_dataloader()] == [[(0, 0), (0, 2)]]
    with pytest.raises(ValueError, match="train side of ntu120-oneshot has no clips"):
        data.train_dataloader()


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("protocol", "ntu61"),
        ("batch_size", 0),
        ("seed", -1),
        ("num_threads", -1),
        ("num_workers", 1.5),
        ("shuffle", True),
        ("window_videos", 0),
        ("preload", "yes"),
        ("labelled_fraction", 2),
        ("multiprocessing_context", "thread"),
        ("transform", 3),
    ],
)
def test_a_bad_option_fails_at_construction(option, value):
    with pytest.raises(ValueError, match=f"{option}={value!r}: must be"):
        NTUDataModule("anywhere", **{option: value})


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_preloaded_memory_goes_with_its_datamodule(own_store, config):
    def blocks():
        return Path("/proc/self/maps").read_text().count("memfd:ntukit")

    gc.collect()
    gc.disable()
    try:
        before, data = blocks(), NTUDataModule(own_store.path, config, preload=True)
        data.setup("fit")
        assert len(list(data.train_dataloader())) + blocks() == 3 + before + 1
        del data
        assert blocks() == before
    finally:
        gc.enable()


def test_no_clips_gives_the_span_beside_the_lengths(store):
    with pytest.raises(ValueError, match=r"a clip spans 45 frames .* its 9 videos have 5 to 30"):
        NTUDataModule(store.path).train_dataloader()


@pytest.mark.parametrize(
    "options", [{"config": {"num_point": 1}}, {"num_points": 1}, {"preloud": 1}]
)
def test_a_misspelt_option_is_named(options):
    with pytest.raises(
        ValueError, match=r"has no option '(num_points?|preloud)'\. (Did you|It has)"
    ):
        NTUDataModule("anywhere", **options)
