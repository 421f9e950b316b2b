"""A mistake is named, with the way out."""

import shlex
import shutil

import numpy as np
import pytest

import ntukit
from ntukit import ClipConfig, ClipDataset, ClipSampler
from ntukit._cli.main import main


@pytest.mark.parametrize(
    ("call", "right"),
    [
        (lambda: ClipConfig(num_point=1), "num_points"),
        (lambda: ClipConfig.preset("pstnet", framestep=1), "frame_step"),
        (lambda: ClipConfig.preset("pstnet2"), "pstnet"),
        (lambda: ClipConfig(normalize="unitball"), "unit_ball"),
        (lambda: ntukit.Camera(fx=1, fy=1, cx=0, cy=0, unit_per_mm=1), "units_per_mm"),
        (lambda: ClipSampler("x", trian=True), "train"),
        (lambda: ntukit.sample_clip([], {"frames_per_clips": 1}), "frames_per_clip"),
        (lambda: ntukit.DataLoader([], window_video=1), "window_videos"),
        (lambda: ntukit.preprocess("x", "y", worker=1), "workers"),
        (lambda: ntukit.split([], val_subject=[1]), "val_subjects"),
    ],
)
def test_a_misspelt_option_gets_the_nearest_right_one(call, right):
    with pytest.raises(ValueError, match=f"Did you mean '{right}'"):
        call()


def test_a_misspelt_keyword_is_still_a_type_error_and_a_flag_is_named_too(capsys):
    with pytest.raises(TypeError):
        ClipConfig(colour=1)
    with pytest.raises(SystemExit, match="2"):
        main(["preprocess", "a", "--out=b", "--max-point=9"])
    assert "Did you mean --max-points?" in capsys.readouterr().err


def stop(clip, rng):
    return next(iter(()))


@pytest.mark.parametrize(
    ("transform", "text"),
    [
        (lambda clip, _: {"points": clip}, "it gave a dict"),
        (lambda clip, _: (clip, clip), "it gave a tuple"),
        (lambda clip, _: (clip, 3), "it gave a tuple"),
        (lambda clip, _: [clip[0], clip[1, :5]], "it gave a list"),
        (lambda clip, rng: clip[:, : rng.integers(1, 32)], "gives all clips one shape"),
        (stop, "raised StopIteration"),
    ],
)
def test_a_bad_transform_is_named_as_the_cause(store, config, transform, text):
    dataset = ClipDataset(ClipSampler(store, config), transform)
    with pytest.raises((ValueError, RuntimeError), match=f"transform.*{text}"):
        list(ntukit.DataLoader(dataset, 8))


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"num_points": 2**24, "frames_per_clip": 2**20}, "num_points=16777216 needs"),
        ({"tubes": {"neighbours": 2**24, "frames": 999}}, "neighbours=16777216.* needs"),
        ({"clips_per_video": 2**24}, "clips_per_video=16777216 needs"),
    ],
)
def test_an_option_too_large_for_memory_is_refused_by_name(store, monkeypatch, options, text):
    monkeypatch.setattr("ntukit._core.machine.available_memory", lambda: 10**9)
    with pytest.raises(ValueError, match=f"{text}.* of RAM is available"):
        ClipSampler(store, {"short_videos": "loop", **options}).sample(0)


def test_a_cache_larger_than_any_video_takes_no_more(store, config):
    found = ClipSampler(store, config, cache_mb=10**12).sample(0)
    np.testing.assert_array_equal(found, ClipSampler(store, config).sample(0))


def test_no_clips_gives_the_span_beside_the_lengths(store):
    with pytest.warns(ntukit.NtukitWarning, match=r"45 frames of one clip \(they have 5 to 30\)"):
        dataset = ClipDataset(ClipSampler(store))
    with pytest.raises(ValueError, match=r"a clip spans 45 frames .* 13 videos have 5 to 30"):
        ntukit.DataLoader(dataset, shuffle=True)


@pytest.mark.parametrize(
    "changes", [{"units_per_mm": 1e20}, {"units_per_mm": 1e-30}, {"fx": 1e-30}]
)
def test_a_camera_whose_points_float32_cannot_square_is_refused(store, changes):
    with pytest.raises(ValueError, match="fit a float32"):
        ClipSampler(store, {"camera": {"fx": 1, "fy": 1, "cx": 0, "cy": 0, **changes}})


def test_frames_of_another_size_do_not_get_ntus_camera_in_silence(store, config):
    for read in (lambda: ClipSampler(store, config), lambda: store[store.names[0]].points(0)):
        with pytest.warns(ntukit.NtukitWarning, match="64 x 48 pixels.* the camera 'pstnet'"):
            read()


def test_a_path_in_a_printed_command_stays_one_word(store, tmp_path):
    path = shutil.copytree(store.path, tmp_path / "Ann's data; echo x")
    with pytest.raises(ntukit.StoreError) as caught:
        ntukit.open_store(path)[store.names[0]].joints()
    assert shlex.split(str(caught.value).partition("--out ")[2]) == [str(path)]
