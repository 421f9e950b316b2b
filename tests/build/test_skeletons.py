"""`--skeletons`: building, resuming, repairing, and what `verify` and `info` say."""

import json
import shutil

import numpy as np
import pytest

import ntukit
from ntukit._build import kinds
from ntukit._build.transaction import Transaction

from bodies import body, skeleton_file, write_skeletons
from helpers import (
    build,
    cli,
    flip,
    members,
    name,
    preprocess,
    snapshot,
    video,
    write_tree,
    write_zip,
)

NAMES = [name(1, action) for action in (1, 2, 50)]
BODIES = {key: [{0: body(seed=i), 1: body(1, height=1.2)}] * 3 for i, key in enumerate(NAMES)}
FILES = {f"{key}.skeleton": skeleton_file(frames) for key, frames in BODIES.items()}


@pytest.fixture
def depth(tmp_path):
    return write_zip(tmp_path / "in" / "depth.zip", members({k: video(0, 3) for k in NAMES}))


@pytest.fixture
def zipped(tmp_path):
    return write_skeletons(tmp_path / "in" / "bodies.zip", BODIES)


@pytest.fixture
def out(tmp_path, depth):
    return build(tmp_path / "store", depth).path


def joints(path):
    store = ntukit.open_store(path)
    return [
        np.concatenate([each.ravel() for each in store[key].joints()]).tolist() for key in store
    ]


@pytest.fixture
def expected(tmp_path, depth, zipped):
    found = joints(build(tmp_path / "whole", depth, "--skeletons", zipped).path)
    assert all(map(any, found))
    return found


@pytest.mark.parametrize("form", ["zip", "folder", "files", "twice", "beside the depth"])
def test_every_form_of_source_adds_the_same_to_a_store(tmp_path, out, zipped, expected, form):
    folder, before = write_tree(tmp_path / "a" / "b", FILES), snapshot(out / "parts")
    sources = {
        "zip": [zipped],
        "folder": [folder.parent],
        "files": list(folder.iterdir()),
        "twice": [zipped, folder],
        "beside the depth": [zipped.parent],
    }[form]
    assert preprocess(out, "--skeletons", *sources).out.startswith("Wrote 3 skeletons, 9 frames")
    assert (joints(out), snapshot(out / "parts")) == (expected, before)
    done = snapshot(out)
    assert "Already stored: 3 skeletons." in preprocess(out, "--skeletons", *sources).out
    assert snapshot(out) == done


def test_the_result_is_the_same_under_another_actions_name(tmp_path, out):
    ghost = [{0: body(), 1: body(1, height=0.4)}] * 3
    for actors, frames in ((1, ghost), (2, BODIES[NAMES[0]])):
        copy = shutil.copytree(out, tmp_path / str(actors))
        source = write_skeletons(tmp_path / "same.zip", dict.fromkeys(NAMES, frames))
        store = ntukit.preprocess([], copy, skeletons=source, workers=1)
        assert joints(copy) == joints(copy)[:1] * 3
        assert store[NAMES[2]].joints()[1].any(axis=(0, 2)).sum() == actors


def test_bad_files_are_named_and_the_rest_go_on(tmp_path, out, expected):
    cut, long, _ = FILES
    bad = {cut: FILES[cut][:999], long: skeleton_file([{}] * 4), "x.skeleton": b"1 0"}
    folder = write_tree(tmp_path / "bad", {**FILES, **bad, f"{name(9)}.skeleton": b"unread"})
    status, said, errors = preprocess(out, "--skeletons", folder)
    assert (status, joints(out)[2], ntukit.open_store(out).missing) == (1, expected[2], {})
    assert f"Left out 1 skeleton whose video is not in the store: {name(9)}." in said
    assert f"{cut}: this is no sound skeleton file: it is cut short" in errors
    assert f"{long}: it has 4 frames, and its video has 3." in errors
    assert "x.skeleton: it has no video's name" in errors
    assert joints(build(out, "--skeletons", write_tree(tmp_path / "good", FILES)).path) == expected


def test_two_different_skeletons_of_a_video_are_refused(tmp_path, out, zipped, expected):
    other = write_skeletons(tmp_path / "other.zip", {NAMES[0]: BODIES[NAMES[1]]})
    assert "two different contents" in preprocess(out, "--skeletons", zipped, other).err
    assert not any(joints(out)[0])
    build(out, "--skeletons", zipped)
    for result in (preprocess(out, "--skeletons", other), cli("verify", out, "--against", other)):
        assert (result.status, "two different contents" in result.err + result.out) == (1, True)
    assert joints(out) == expected


def test_what_cannot_work_is_refused_before_any_work(tmp_path, depth, zipped):
    for words, cause in [
        (["--skeletons", zipped], "no such store. Put its depth before --skeletons"),
        ([zipped], "holds no depth. Give it after --skeletons"),
        ([depth, "--skeletons", depth], "it holds no .skeleton file"),
        ([depth, "--skeletons", tmp_path / "nowhere"], "nowhere: no such file"),
        ([depth, "--skeletons", zipped, "--encoding=xyz"], "no camera to place joints with"),
    ]:
        assert cause in preprocess(tmp_path / "new", *words).err
        assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("published", [0, 2])
def test_an_interrupted_run_carries_on(out, zipped, expected, monkeypatch, published):
    plain, calls = Transaction.publish_part, []

    def publish(*arguments):
        if len(calls) == published:
            raise KeyboardInterrupt
        calls.append(plain(*arguments))

    with monkeypatch.context() as patch:
        patch.setattr(Transaction, "publish_part", publish)
        assert preprocess(out, "--skeletons", zipped).status == 130
    assert ntukit.open_store(out)[NAMES[0]].depth(0).any()
    read, reads = kinds.read_skeleton, []
    monkeypatch.setattr(kinds, "read_skeleton", lambda data: reads.append(1) or read(data))
    assert (joints(build(out, "--skeletons", zipped).path), len(reads)) == (expected, 3 - published)


def test_damage_to_any_file_is_found_and_repaired(out, zipped, expected):
    build(out, "--skeletons", zipped)
    for file in ("joints/c/0/0", "joints/zarr.json", "zarr.json", "../zarr.json", "swap"):
        first, second, _ = sorted((out / "skeletons").glob("0*"))
        if file == "swap":
            shutil.copy(second / "joints/c/0/0", first / "joints/c/0/0")
        else:
            flip(first / file, 30)
        assert cli("verify", out, "--workers=1").status == 1, file
        if file in ("joints/c/0/0", "swap"):
            with pytest.raises(ntukit.StoreError, match=r"Cannot read S0.*skeletons.*damaged"):
                joints(out)
        assert joints(build(out, "--skeletons", zipped).path) == expected
        assert "3 videos and 3 skeletons: all sound" in cli("verify", out, "--workers=1").out


def test_a_lost_manifest_an_append_and_a_copy_keep_them(tmp_path, out, depth, zipped, expected):
    build(out, "--skeletons", zipped)
    (out / "zarr.json").unlink()
    build(out, depth, write_zip(tmp_path / "more.zip", members({name(2): video(1)})))
    small = build(tmp_path / "small", out, "--max-points=9", "--videos", *NAMES[1:])
    assert (joints(out)[:3], joints(small.path)) == (expected, expected[1:])
    assert "skeletons are left out" in preprocess(tmp_path / "xyz", out, "--encoding=xyz").err
    shutil.rmtree(out / "skeletons")
    assert joints(build(tmp_path / "mended", out, "--skeletons", zipped).path)[:3] == expected


def test_a_skeleton_source_is_never_safe_to_delete(out, depth, zipped):
    for _ in ("before they are added", "and after"):
        for sources in ([zipped], [depth, zipped], [depth.parent]):
            status, said, _ = cli("verify", out, "--against", *sources, "--workers=1")
            assert (status, "keeps only a part of each" in said) == (3, True)
        assert cli("verify", out, "--against", depth, "--workers=1").status == 0
        build(out, "--skeletons", zipped)


def test_info_counts_them(tmp_path, out):
    source = write_skeletons(tmp_path / "a.zip", {NAMES[0]: [{}] * 3, NAMES[1]: BODIES[NAMES[1]]})
    assert "skeleton in 2 videos" in repr(build(out, "--skeletons", source))
    assert "actors    one in 0 videos, two in 1, none in 2" in cli("info", out).out
    assert json.loads(cli("info", out, "--json").out)["skeletons"]["videos"] == 2


@pytest.mark.needs("distributed")
def test_on_dask(out, zipped, expected):
    from distributed import LocalCluster

    options = {"processes": False, "dashboard_address": None, "host": "127.0.0.1"}
    with LocalCluster(n_workers=2, protocol="tcp", **options) as cluster:
        build(out, "--skeletons", zipped, "--scheduler", cluster.scheduler_address)
    assert joints(out) == expected


def test_another_skeleton_does_not_repair_a_damaged_one(tmp_path, out, zipped, expected):
    build(out, "--skeletons", zipped)
    (out / "skeletons/000000/joints/c/0/0").unlink()
    other = write_skeletons(tmp_path / "other.zip", {NAMES[0]: BODIES[NAMES[1]]})
    assert "so it cannot repair that" in preprocess(out, "--skeletons", other).err
    assert joints(build(out, "--skeletons", zipped).path) == expected
