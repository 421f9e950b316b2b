"""Bad input is named with its cause, and does not stop the rest."""

import gzip
import io
import os
import struct
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import ntukit
from ntukit._build import limits

from helpers import (
    NTUKIT,
    assert_holds,
    build,
    cli,
    flip,
    members,
    name,
    needs_links,
    png,
    preprocess,
    video,
    write_tree,
    write_zip,
)

GOOD, BAD, MAPS = {name(1): video(1), name(4): video(4)}, name(2), video(2)
FILES = members({BAD: MAPS}, "{name}/MDepth-{t}.png")
SECOND = f"{BAD}/MDepth-2.png"


def saved(save, *args, **arrays):
    file = io.BytesIO()
    save(file, *args, **arrays)
    return file.getvalue()


CASES = {
    "truncated PNG": ({**FILES, SECOND: FILES[SECOND][:-20]}, SECOND, "truncated"),
    "gap": ({k: v for k, v in FILES.items() if k != SECOND}, BAD, "frame 2 is missing"),
    "no first frame": (dict(list(FILES.items())[1:]), BAD, "frame 1 is missing"),
    "number twice": ({**FILES, f"{BAD}/MDepth-02.png": FILES[SECOND]}, BAD, "both frame 2"),
    "8-bit": ({**FILES, SECOND: png(MAPS[0].astype(np.uint8))}, SECOND, "8-bit grey"),
    "colour": ({**FILES, SECOND: png(np.zeros((4, 4, 3), np.uint8))}, SECOND, "8-bit colour"),
    "mixed size": ({**FILES, SECOND: png(MAPS[0, :9])}, SECOND, "mixed size"),
    "other size": (members({BAD: MAPS[:, :9]}), BAD, "it has 64 x 9 pixels"),
    "no frames": ({f"{BAD}/mm.jpg": b""}, BAD, "files such as mm.jpg are not read"),
    "two contents": ({**FILES, **members({BAD: video(9)})}, BAD, "two different contents"),
    "two lengths": ({**FILES, **members({BAD: MAPS[:3]})}, BAD, "frame counts differ"),
    "features": ({f"{BAD}.npy": saved(np.save, np.ones((5, 9)))}, f"{BAD}.npy", "no point-cloud"),
    "integers": ({f"{BAD}.npy": saved(np.save, np.ones((5, 9, 3), int))}, f"{BAD}.npy", "int64"),
    "NaN": ({f"{BAD}.npy": saved(np.save, np.full((5, 9, 3), np.nan))}, f"{BAD}.npy", "NaN"),
    "other key": ({f"{BAD}.npz": saved(np.savez, x=[1], y=[2])}, f"{BAD}.npz", "'x', 'y'"),
    "cut npz": ({f"{BAD}.npz": saved(np.savez, data=[1])[:-30]}, f"{BAD}.npz", "truncated"),
    "empty npz": ({f"{BAD}.npz": b""}, f"{BAD}.npz", "no point-cloud"),
}


@pytest.mark.parametrize("write", [write_tree, write_zip])
@pytest.mark.parametrize("case", CASES)
def test_a_bad_video_is_named_recorded_and_can_be_added_later(tmp_path, case, write):
    files, culprit, cause = CASES[case]
    result = preprocess(tmp_path / "store", write(tmp_path / "in.zip", {**members(GOOD), **files}))
    (message,) = [line for line in result.err.splitlines() if line.startswith("error:")]
    assert result.status == 1
    assert str(tmp_path / "in.zip") in message
    assert all(text in message.replace("\\", "/") for text in (culprit, cause))
    with pytest.warns(ntukit.NtukitWarning, match=BAD):
        store = ntukit.open_store(tmp_path / "store")
    assert_holds(store, GOOD)
    with pytest.raises(KeyError, match="left out of the build"):
        store[BAD]

    mended = build(tmp_path / "store", write_tree(tmp_path / "mended", FILES))
    assert_holds(mended, {**GOOD, BAD: MAPS})
    assert mended.missing == {}


def test_every_failure_is_listed_and_a_mended_zip_is_forgotten(tmp_path):
    good, cut = (
        write_zip(tmp_path / "good.zip", members(GOOD)),
        write_zip(tmp_path / "cut.zip", FILES),
    )
    cut.write_bytes(cut.read_bytes()[:-200])
    rgb = write_zip(tmp_path / "rgb.zip", {f"nturgb+d_rgb/{name(5)}_rgb.avi": b"RIFF"})
    unnamed = write_tree(tmp_path / "S001C001", members({BAD: MAPS}, "MDepth-{t}.png"))
    result = preprocess(tmp_path / "store", good, cut, rgb, unnamed)
    assert result.status == 1
    assert f"{cut}: the zip data is truncated" in result.err
    assert f"{rgb}/nturgb+d_rgb/{name(5)}_rgb.avi: this is one of NTU's RGB" in result.err
    assert f"{unnamed}: it holds depth frames, but no video's name" in result.err
    assert list(ntukit.open_store(tmp_path / "store").missing) == [str(cut)]
    assert build(tmp_path / "store", write_zip(cut, FILES)).missing == {}


@needs_links
def test_a_missing_video_stays_recorded_until_it_is_forgotten(tmp_path):
    good = write_zip(tmp_path / "good.zip", members(GOOD))
    (tmp_path / "links").mkdir()
    (tmp_path / "links" / BAD).symlink_to(tmp_path / "unplugged")
    assert preprocess(tmp_path / "store", good, tmp_path / "links").status == 1
    assert list(build(tmp_path / "store", good).missing) == [BAD]
    assert build(tmp_path / "store", good, "--forget-missing").missing == {}


def test_a_short_copy_does_not_stand_in_for_a_damaged_one(tmp_path):
    files = {**members({**GOOD, BAD: MAPS[:2]}), **FILES, SECOND: b""}
    assert preprocess(tmp_path / "store", write_tree(tmp_path / "in", files)).status == 1
    assert list(ntukit.open_store(tmp_path / "store").missing) == [BAD]
    assert_holds(tmp_path / "store", GOOD)


@needs_links
def test_lost_zips_and_trees_are_told_apart_by_their_paths(tmp_path):
    folder = write_tree(tmp_path / "in", {"b/depth.zip": b"PK", f"{BAD}.skeleton.npy": b""})
    good = write_zip(folder / "a" / "depth.zip", members(GOOD))
    (folder / "nturgbd_depth_masked_s002").symlink_to(tmp_path / "unplugged")
    preprocess(tmp_path / "store", folder)
    expected = {str(folder / "b" / "depth.zip"), "nturgbd_depth_masked_s002"}
    assert build(tmp_path / "store", good).missing.keys() == expected
    found_again = write_zip(tmp_path / "nturgbd_depth_masked_s002.zip", FILES)
    assert len(build(tmp_path / "store", found_again).missing) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_path_that_is_not_utf_8_can_be_reported(tmp_path):
    folder = write_tree(
        tmp_path / os.fsdecode(b"gbk\xca\xfd"), {**members(GOOD), **CASES["gap"][0]}
    )
    preprocess(tmp_path / "store", folder)
    env = {**os.environ, "PYTHONIOENCODING": "utf-8:strict"}
    assert b"gap" in subprocess.check_output([*NTUKIT, "info", tmp_path / "store"], env=env)


@pytest.mark.parametrize("files", [None, {"notes.txt": b""}, CASES["gap"][0]])
def test_nothing_usable_leaves_no_store(tmp_path, files):
    source = write_tree(tmp_path / "in", files or {})
    result = preprocess(tmp_path / "store", source)
    assert (result.status, str(source) in result.err) == (1, True)
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize("limit", ["VIDEO_FRAMES", "VIDEO_POINTS", "PNG_BYTES", "ARRAY_BYTES"])
def test_limits_are_enforced(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, getattr(limits, limit)._replace(most=3))
    files = CASES["NaN"][0] if limit == "ARRAY_BYTES" else FILES
    result = preprocess(tmp_path / "store", write_zip(tmp_path / "in.zip", files))
    assert f"{getattr(limits, limit).what} are past the limit of 3" in result.err


@pytest.mark.parametrize("step", [7, pytest.param(1, marks=pytest.mark.full)])
def test_a_flipped_bit_in_a_zip_gives_a_message_and_never_other_depth(tmp_path, step):
    maps = video(0, 2, 3, (2, 4))
    source = write_zip(tmp_path / "a.zip", members({BAD: maps}, "{name}/MDepth-{t}.png"))
    sound = source.read_bytes()
    directory = sound.index(b"PK\x01\x02")
    places = [(at, at % 8) for at in range(0, len(sound), step)]
    places += [(directory + field, 7) for field in (28, 30, 32)]  # Lengths that swallow an entry.
    for at, bit in places:
        source.write_bytes(sound)
        flip(source, at, bit)
        if preprocess(tmp_path / f"{at}.{bit}", source).status == 0:
            assert_holds(tmp_path / f"{at}.{bit}", {BAD: maps})


@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("a b.tar", "tar -xf 'a b.tar'"),
        ("a.TAR.GZ", "tar -xf a.TAR.GZ"),
        ("a.rar", "unrar x a.rar"),
        ("a.7z.001", "7z x a.7z.001"),
        ("a.7z.002", "7z x a.7z.001"),
        ("a.tar.gz.ab", "cat a.tar.gz.* | tar -xz"),
        ("a.zip.001", "cat a.zip.[0-9]* > a.joined.zip"),
        ("a.z01", "zip -s 0 a.zip --out a.joined.zip"),
    ],
)
@pytest.mark.parametrize("beside_videos", [False, True])
def test_another_archive_is_named_with_its_command(tmp_path, file, command, beside_videos):
    files = {file: b"1", **(members(GOOD) if beside_videos else {})}
    result = preprocess(tmp_path / "store", write_tree(tmp_path / "in", files))
    assert (result.status == 0, result.err.count(command)) == (beside_videos, 1)
    assert not any(text in result.err for text in ("damaged", "no NTU video"))


def test_a_false_zip_is_named_with_what_else_it_may_be(tmp_path):
    write_tree(tmp_path, {"a.z01": b"1", "b.zip": gzip.compress(b"1")})
    assert_holds(build(tmp_path / "store", write_zip(tmp_path / "a.zip", FILES)), {BAD: MAPS})
    result = preprocess(tmp_path / "store", tmp_path / "b.zip")
    assert (result.status, "a split zip, or another kind of archive" in result.err) == (1, True)


@pytest.mark.parametrize(
    ("file", "advice"),
    [
        (f"{BAD}.skeleton.npy", "looks like converted skeletons"),
        ("ntu60_3danno.pkl", "looks like converted skeletons"),
        ("NTU60_CS.npz", "looks like converted skeletons"),
        ("frames.xyz", "Other recordings need --table"),
    ],
)
def test_a_source_of_another_kind_is_told_what_it_holds_and_what_to_give(tmp_path, file, advice):
    source, depth = write_tree(tmp_path / "in", {file: b"1"}), write_zip(tmp_path / "a.zip", FILES)
    said = preprocess(tmp_path / "store", source).err
    assert all(text in said for text in (f"It has {file}", advice, "Give NTU's masked depth"))
    said = preprocess(tmp_path / "store", depth, "--skeletons", source).err
    assert all(text in said for text in (f"It has {file}", "Give NTU's own skeletons"))


def test_joints_under_a_videos_name_are_not_called_a_cloud(tmp_path):
    joints = saved(np.save, np.random.default_rng(0).random((9, 25, 3)))
    said = preprocess(tmp_path / "store", write_tree(tmp_path / "in", {f"{BAD}.npy": joints})).err
    assert ("a converted skeleton" in said, "--encoding xyz" in said) == (True, False)


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_two_different_members_of_one_name_are_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for value in (1.0, 2.0):
            archive.writestr(f"{BAD}.npy", saved(np.save, np.full((5, 9, 3), value)))
    result = preprocess(tmp_path / "store", tmp_path / "a.zip", "--encoding=xyz")
    assert (result.status, "two different files of this name" in result.err) == (1, True)


@pytest.mark.parametrize(
    ("ending", "mended"),
    [(".tar.gz", ""), (".zip.001", ".joined.zip"), (f"/{name(setup=4)}_rgb.avi", "")],
)
def test_a_setup_that_is_not_read_is_missing_until_it_comes(tmp_path, ending, mended):
    setup, out = "nturgbd_depth_masked_s004", tmp_path / "store"
    source = write_tree(tmp_path / "in", {**members(GOOD), setup + ending: b"1"})
    assert preprocess(out, source).status == 1
    assert list(ntukit.open_store(out).missing) == [setup]
    (write_zip if mended else write_tree)(source / (setup + mended), members({name(setup=4): MAPS}))
    assert build(out, source).missing == {}


@pytest.mark.parametrize("padding", [0, 60])
def test_an_extra_field_may_hold_the_signature_of_a_directory(tmp_path, padding):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for path, data in FILES.items():
            member = zipfile.ZipInfo(path)
            member.extra = struct.pack("<HH", 0xCAFE, 4 + padding) + b"PK\1\2" + b"\1" * padding
            archive.writestr(member, data)
    assert_holds(build(tmp_path / "store", tmp_path / "a.zip"), {BAD: MAPS})


@pytest.mark.parametrize(
    "file", [f"{BAD}{end}" for end in (".pkl", ".h5", "_depth.bin", "/1.png", ".mp4")]
)
def test_a_video_in_a_format_that_is_not_read_is_named(tmp_path, file):
    source = write_tree(tmp_path / "in", {**members(GOOD), file: b"1"})
    assert file.partition("/")[0] in preprocess(tmp_path / "store", source).err


@pytest.mark.parametrize("member", [f"{name(setup=4)}_rgb.avi", f"{name(setup=4)}.skeleton"])
def test_a_setup_whose_zip_held_no_depth_is_missing_and_info_names_it(tmp_path, member):
    wrong = write_zip(tmp_path / "nturgbd_depth_masked_s004.zip", {member: b"1"})
    preprocess(tmp_path / "store", write_zip(tmp_path / "a.zip", members(GOOD)), wrong)
    assert list(ntukit.open_store(tmp_path / "store").missing) == [wrong.stem]
    assert "setups S002, S003, S004, S005" in cli("info", tmp_path / "store").out
