"""A table's store: its labels across appends, corrections, kills and damage."""

import copy
import errno
import json
import re
import shutil
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest

import ntukit
from ntukit._build.files import File
from ntukit._build.readers.video import VideoReader
from ntukit._build.transaction import Transaction
from ntukit._datasets.known import labels_of
from ntukit._store.manifest import read_manifest
from ntukit._store.writer import PartWriter

from helpers import assert_holds, build, cli, flip, preprocess, snapshot, stream_file, video
from recordings import CAMERA_FLAGS, INTRINSICS, TAKES, takes, write_takes

MORE, MORE_ROWS = {"di/bow": video(9)}, {"di/bow": ("bow", "di", "train")}


def arguments(table):
    return table.with_suffix(""), "--table", table, *CAMERA_FLAGS


@pytest.fixture
def table(tmp_path):
    return write_takes(tmp_path / "in")


@pytest.fixture
def own(tmp_path, table):
    return build(tmp_path / "store", *arguments(table))


def labels(store):
    store = ntukit.open_store(store.path)
    classes = json.loads(cli("info", store.path, "--json").out)["classes"]
    return classes, [store[key].label for key in store]


def edit(table, *pairs):
    text = table.read_text("utf-8")
    for old, new in pairs:
        text = text.replace(old, new)
    table.write_text(text, "utf-8")
    return table


def test_classes_are_sorted_and_an_append_never_renumbers_them(own, tmp_path):
    assert labels(own) == (["kick", "sit", "wave"], [2, 1, 2, 0])
    store = build(own.path, *arguments(write_takes(tmp_path / "more", "PNGs", MORE, MORE_ROWS)))
    assert labels(store) == (["kick", "sit", "wave", "bow"], [2, 1, 2, 0, 3])
    assert_holds(store, {**takes(), **MORE})
    sides = ntukit.split(store, "table", val_subjects=["di"])
    assert (sides.train, sides.val, sides.test) == (
        ["ann/wave 1", "ann/坐"],
        ["bo/wave 1", "di/bow"],
        ["cy/kick"],
    )


def test_whole_numbers_are_taken_as_they_are(tmp_path, table):
    edit(table, (",wave,", ",4,"), (",sit,", ",1,"), (",kick,", ",1,"))
    store = build(tmp_path / "store", *arguments(table))
    assert labels(store) == (list("01234"), [4, 1, 4, 1])
    result = preprocess(store.path, *arguments(write_takes(tmp_path / "b", "npy", MORE, MORE_ROWS)))
    assert "both whole numbers and class names" in result.err


@pytest.mark.parametrize("source_gone", [False, True])
def test_rows_are_corrected_without_converting_again(own, table, monkeypatch, source_gone):
    streams = {k: v for k, v in snapshot(own.path).items() if "zarr.json" not in k}
    monkeypatch.setattr(VideoReader, "read", None)
    if source_gone:
        shutil.rmtree(table.with_suffix(""))
        table.with_suffix("").mkdir()
    edit(table, (",kick,", ",zap,"), ("wave,bo,val", "sit,bo,test"))
    result = preprocess(own.path, table.with_suffix(""), "--table", table)
    assert (result.status, "Corrected 2 rows" in result.out) == (0, True)
    assert labels(own) == (["zap", "sit", "wave"], [2, 1, 1, 0])
    assert ntukit.split(ntukit.open_store(own.path), "table").test == ["bo/wave 1", "cy/kick"]
    assert streams.items() <= snapshot(own.path).items()


def test_another_recording_with_a_stored_files_name_size_and_time_is_told_apart(
    tmp_path, monkeypatch
):
    on_disk = File.on_disk
    monkeypatch.setattr(File, "on_disk", lambda path: on_disk(path)._replace(version=()))
    first, second = (
        write_takes(tmp_path / label, "npy", {"take": video(seed)}, {"take": (label, "", "train")})
        for seed, label in enumerate(("wave", "sit"))
    )
    store = build(tmp_path / "store", *arguments(first))
    assert "two different contents" in preprocess(store.path, *arguments(second)).err
    assert labels(store) == (["wave"], [0])


def test_a_row_whose_file_cannot_repair_its_video_changes_nothing(own, tmp_path):
    before = labels(own)
    flip(stream_file(own, "cy/kick"), 99)
    other = write_takes(tmp_path / "b", "npy", {"cy/kick": video(9)}, {"cy/kick": ("sit", "", "")})
    assert "cannot repair" in preprocess(own.path, *arguments(other)).err
    assert labels(own) == before


def test_a_class_that_an_interrupted_run_renamed_stays_one_class(own, table, tmp_path, monkeypatch):
    rows = {"cy/kick": ("zap", "cy", "test"), "di/bow": ("zap", "di", "train")}
    renaming = write_takes(tmp_path / "b", "npy", {"cy/kick": takes()["cy/kick"], **MORE}, rows)
    with monkeypatch.context() as patch:
        patch.setattr(Transaction, "finish", Mock(side_effect=KeyboardInterrupt))
        assert preprocess(own.path, *arguments(renaming)).status == 130
    assert labels(build(own.path, *arguments(table))) == (["kick", "sit", "wave"], [2, 1, 2, 0, 0])
    assert labels(build(own.path, *arguments(renaming)))[0] == ["zap", "sit", "wave"]


def test_a_lost_manifest_comes_back_with_the_corrected_rows(own, table, tmp_path):
    more = write_takes(tmp_path / "more", "npy", MORE, MORE_ROWS)
    build(own.path, *arguments(more))
    expected = labels(build(own.path, *arguments(edit(table, ("wave,bo", "sit,bo")))))
    (own.path / "zarr.json").unlink()
    assert labels(build(own.path, *arguments(more))) == expected


def test_an_interrupted_build_carries_on_and_damage_is_repaired(own, table, tmp_path, monkeypatch):
    add, calls = PartWriter.add, iter(range(2))

    def add_until_full(*args):
        if next(calls, None) is None:
            raise OSError(errno.ENOSPC, "full")
        add(*args)

    with monkeypatch.context() as patch:
        patch.setattr(PartWriter, "add", add_until_full)
        assert preprocess(tmp_path / "again", *arguments(table)).status == 1
    store = build(tmp_path / "again", *arguments(table))
    flip(stream_file(store, "ann/坐"), 99)
    assert "damaged: ann/坐" in cli("verify", store.path, "--workers=1").out
    assert_holds(build(store.path, *arguments(table)), takes())
    assert labels(store) == labels(own)


def test_an_absent_path_is_recorded_and_stops_no_other_video(tmp_path, table):
    result = preprocess(tmp_path / "s", *arguments(edit(table, ("cy/kick", "cy/kik"))))
    assert (result.status, "row 5: there is no cy/kik.npy" in result.err) == (1, True)
    assert list(ntukit.open_store(tmp_path / "s").missing) == ["cy/kik"]


@pytest.mark.parametrize(
    "flags", [(), ("--intrinsics", 1, 1, 32, 24), (*CAMERA_FLAGS, "--depth-unit-mm=2")]
)
def test_an_append_with_another_camera_is_refused(own, tmp_path, flags):
    before, more = snapshot(own.path), write_takes(tmp_path / "more", "npy", MORE, MORE_ROWS)
    result = preprocess(own.path, tmp_path / "more", "--table", more, *flags)
    assert "was built with --intrinsics 70 72 31.5 24 and --depth-unit-mm 1" in result.err
    assert snapshot(own.path) == before


def test_names_stay_text_in_pages_in_file_names_and_in_lists(tmp_path):
    key, label = "../<b>x: 1", "</script>$\\frac$"
    np.save(tmp_path / "a.npy", video(0))
    (tmp_path / "t.csv").write_text(f"path,name,label\na.npy,{key},{label}\n")
    store = build(tmp_path / "store", tmp_path, "--table", tmp_path / "t.csv", *CAMERA_FLAGS)
    for kind in ("npz", "png"):
        cli("export", store.path, "--out", tmp_path / "out", "--format", kind, "--videos", key)
    stem = "%2E.%2F%3Cb%3Ex%3A 1"
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        stem,
        f"{stem}.npz",
        "videos.list",
    }
    assert ntukit.ClipSampler(store, None, tmp_path / "out" / "videos.list").videos == [key]
    for file in ("a.png", "a.html"):
        assert cli("show", store.path, key, "--out", tmp_path / file).status == 0
    (title,) = re.findall(
        r'"title":\{"text":("\.\.[^"]*")', (tmp_path / "a.html").read_text("utf-8")
    )
    assert json.loads(title) == "../&lt;b&gt;x: 1: &lt;/script&gt;&#36;\\frac&#36;"


def test_the_function_is_the_command_and_needs_no_main_guard(tmp_path, table):
    call = f"ntukit.preprocess('in', 's', table='in.csv', intrinsics={INTRINSICS}, workers=2)"
    (tmp_path / "script.py").write_text(f"import ntukit\nprint(len({call}))\n")
    printed = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True)
    assert printed.splitlines()[1:] == [str(len(TAKES))]
    assert_holds(tmp_path / "s", takes())
    edit(table, ("cy/kick", "cy/kik"))
    with pytest.raises(ntukit.NtukitError, match=r"1 input failed.*\n.*row 5"):
        ntukit.preprocess([tmp_path / "in"], tmp_path / "s", table=table, workers=1)


@pytest.mark.parametrize(
    ("flags", "text"),
    [
        ({"intrinsics": (1, 1, 1, 1)}, "left out without --table"),
        ({"table": "t.csv", "intrinsics": (1, 1, 1)}, "four numbers"),
        ({"table": "t.csv", "intrinsics": (0, 1, 1, 1)}, "FX FY=0: must be above 0"),
        ({"depth_unit_mm": 2}, "left out without --intrinsics"),
        ({"encoding": "png"}, "--encoding='png'"),
    ],
)
def test_bad_flags(tmp_path, flags, text):
    with pytest.raises(ValueError, match=text):
        ntukit.preprocess(tmp_path, tmp_path / "s", **flags)


def test_a_row_whose_file_is_another_video_changes_nothing(own, tmp_path):
    other = write_takes(
        tmp_path / "b", "npy", {"cy/kick": video(9)}, {"cy/kick": ("bow", "di", "train")}
    )
    before = labels(own), ntukit.split(own, "table")
    assert "two different contents" in preprocess(own.path, *arguments(other)).err
    assert (labels(own), ntukit.split(ntukit.open_store(own.path), "table")) == before


def test_slices_and_copies_of_names_keep_the_tables_labels(own):
    names = ntukit.ClipSampler(own, {"frames_per_clip": 1}).videos
    for each in (names, names.copy(), copy.deepcopy(names), names[::-1][::-1]):
        assert labels_of(each) == [2, 1, 2, 0]


@pytest.mark.parametrize(
    ("old", "new", "pair"),
    [
        (",kick,", ",Wave,", "'Wave' and 'wave'"),
        (",kick,", ",wave.,", "'wave' and 'wave.'"),
        (",kick,", ",wa ve,", "'wa ve' and 'wave'"),
        (",cy,", ",Ann,", "'Ann' and 'ann'"),
    ],
)
def test_classes_or_subjects_that_are_spelt_alike_are_refused(tmp_path, table, old, new, pair):
    result = preprocess(tmp_path / "store", *arguments(edit(table, (old, new))))
    assert (result.status, pair in result.err, (tmp_path / "store").exists()) == (1, True, False)


def test_an_append_cannot_bring_a_class_in_another_letter_case(own, tmp_path):
    more = write_takes(tmp_path / "more", "npy", MORE, {"di/bow": ("SIT", "di", "train")})
    assert "'SIT' and 'sit'" in preprocess(own.path, *arguments(more)).err
    assert_holds(own.path, takes())


def test_a_video_that_failed_keeps_its_row_through_appends_and_copies(tmp_path, table):
    (tmp_path / "in/cy/kick.npy").write_bytes(b"cut")
    preprocess(tmp_path / "s", *arguments(table))
    build(tmp_path / "s", *arguments(write_takes(tmp_path / "more", "npy", MORE, MORE_ROWS)))
    build(tmp_path / "copy", tmp_path / "s")
    row = {"path": "cy/kick.npy", "label": "kick", "subject": "cy", "split": "test"}
    for store in ("s", "copy"):
        assert read_manifest(tmp_path / store).missing_rows == {"cy/kick": row}
