"""`compat.load` and `compat.listdir` act as `np.load` and `os.listdir` did on the legacy files."""

import copy
import os
import pickle
import weakref

import numpy as np
import pytest

import ntukit
from ntukit import compat
from ntukit._store import as_files
from ntukit._store.part import Part

from helpers import (
    NTU,
    assert_same_array,
    build,
    cli,
    cloud,
    members,
    name,
    ragged,
    video,
    write_npz,
    write_zip,
    zip_folder,
)
from own_classes import Own
from recordings import write_msr

KEY = name(1, 2)
MAPS = video(0, 9, [90, 80, 0, 70, 60, 95, 50, 99, 70], NTU)


@pytest.fixture(scope="module", params=["PNG", "depth", "xyz", "float32", "float16"])
def pair(request, tmp_path_factory):
    """A legacy file, and its place in a store that was built in one of five ways."""
    folder, kind = tmp_path_factory.mktemp("load"), request.param
    clouds = [cloud(image).astype(kind if "float" in kind else float) for image in MAPS]
    file = write_npz(folder / "npz", KEY, clouds)
    source = write_zip(folder / "a.zip", members({KEY: MAPS})) if kind == "PNG" else file
    build(folder / "store", source, *([] if kind in ("PNG", "depth") else ["--encoding=xyz"]))
    return file, folder / "store" / file.name


def assert_same(found, expected):
    if isinstance(expected, np.ndarray) and expected.dtype.kind != "O":
        assert expected.size == 0 or found.dtype == expected.dtype
        assert (found.shape, found.tobytes()) == (expected.shape, expected.tobytes())
    elif isinstance(expected, (np.ndarray, list)):
        assert len(found) == len(expected)
        for each in zip(found, expected):
            assert_same(*each)
    else:
        assert found == expected


@pytest.mark.parametrize(
    "expression",
    [
        "v, v * 100, 100 * v, (v * 100)[3], v / 300 + 1, -v, v * np.float32(2), v + v",
        "v[0], v[-1], v[np.int64(4)], v[3][::2, :2]",
        "v[1:7:2], v[::-1][1], v[[5, 1, 1]], v[np.arange(9) > 4], v[9:], (v[2:] * 3)[::3]",
        "len(v), v.shape, v.shape[0], v.ndim, v.size, str(v.dtype), v[2:4].shape",
        "list(v), [len(c) for c in v], list(reversed(v)), v.tolist(), v.copy()",
        "np.asarray(v), np.array(v).shape, np.concatenate(v[:2]), np.concatenate([v, v[:1]])",
        "copy.deepcopy(v * 2), pickle.loads(pickle.dumps(v[3:] * 2))",
    ],
)
def test_every_expression_gives_the_files_bits(pair, expression):
    loaded = np.load(pair[0], allow_pickle=True), compat.load(pair[1], allow_pickle=True)
    names = {"np": np, "copy": copy, "pickle": pickle}
    expected, found = (eval(f"[{expression}]", {**names, "v": each["data"]}) for each in loaded)
    assert_same(found, expected)


def test_the_archive_and_the_errors_are_numpys(pair):
    with compat.load(str(pair[1])) as archive:
        assert (archive.files, list(archive.keys()), "data" in archive) == (
            ["data"],
            ["data"],
            True,
        )
        with pytest.raises(KeyError, match="point_clouds is not a file in the archive"):
            archive["point_clouds"]
        with pytest.raises(IndexError):
            archive["data"][9]
        assert_same(compat.load(pair[1].with_suffix(".npy")) * 100, list(archive["data"] * 100))


def test_edits_in_place_hold_as_in_an_array(store):
    first, *others = (compat.load(store.path / f"{key}.npz")["data"] for key in store.names)
    expected = ragged([each.copy() for each in first])
    for each in (first, expected):
        each[1][:, 0] += 1
        each[2] = each[3][:5]
        [other[0] for other in others]
    assert_same(first, expected)
    first *= 2
    assert_same(pickle.loads(pickle.dumps(first))[1:], (expected * 2)[1:])


@pytest.mark.parametrize(
    "program",
    [
        "for each in [v]: each *= 100",
        "v[1:3] *= 2; v[[4, 5]] += 1",
        "w = v[2:]; w[0] = w[1][:3]; w[1] -= 1",
        "w = v[[1, 3]]; w[0] = 5; w[1][:, 2] = 0",
        "w = v.copy(); w *= 2; w = copy.copy(v); w[0] += 1",
        "w = v * 100; v[0] -= 1; w[1] -= 1; forget(); v[3] = w[0]",
        "c = v[0]; x = v[1][:, 0]; forget(); c -= 1; x += 1; del c, x",
        "v[0] += 1; w = v * 2; v[0] += 1; v[1] = w[0]",
        "np.asarray(v)[0] = 7; np.asarray(v)[1] *= 2",
        "np.multiply(v, v, out=v); v[:2] = v[3:5]; v[0] += 1",
    ],
)
def test_a_program_that_edits_in_place_leaves_what_it_left_in_the_files_array(pair, program):
    def forget():
        for each in [compat.load(pair[1])["data"] for _ in range(20)]:
            list(each)

    found = []
    for load, path in zip((np.load, compat.load), pair):
        v = load(path, allow_pickle=True)["data"]
        exec(program, {"np": np, "copy": copy, "forget": forget, "v": v})
        forget()
        found.append(v)
    assert_same(*reversed(found))


def test_frames_that_nobody_holds_or_has_changed_are_let_go(pair):
    videos = [compat.load(pair[1])["data"] for _ in range(60)]
    frames = [weakref.ref(frame) for video in videos for frame in video]
    assert sum(each() is not None for each in frames) <= 128 < len(frames) / 4


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", object])
def test_a_dense_file_keeps_its_shape_and_its_dtype(tmp_path, dtype):
    """All values would fit a float16."""
    expected = (np.random.default_rng(0).integers(1, 256, (4, 50, 3)) / 256).astype(dtype)
    np.savez(tmp_path / f"{KEY}.npz", data=expected)
    store = build(tmp_path / "store", tmp_path / f"{KEY}.npz", "--encoding=xyz")
    assert_same_array(compat.load(store.path / f"{KEY}.npz")["data"], expected)


def test_only_the_frames_asked_for_are_decoded_and_the_store_is_opened_once(own_store, monkeypatch):
    decoded, opened, frame, open_catalog = [], [], Part.frame, as_files.open_catalog
    monkeypatch.setattr(Part, "frame", lambda *a, **k: decoded.append(a[2]) or frame(*a, **k))
    monkeypatch.setattr(as_files, "open_catalog", lambda a: opened.append(a) or open_catalog(a))
    dataset = Own(own_store.path)
    assert not decoded
    dataset[1]
    assert (decoded, len(opened)) == ([2, 4, 6, 8], 1)


def test_a_class_gives_the_same_bits_under_one_seed(store, tmp_path):
    assert cli("export", store.path, "--out", tmp_path / "npz", "--format=npz").status == 0
    (tmp_path / "npz" / "videos.list").unlink()
    clips = []
    for root in (tmp_path / "npz", store.path, zip_folder(store.path, tmp_path / "store.zip")):
        np.random.seed(0)
        clips.append([clip.tobytes() for clip, *_ in Own(root)])
    assert clips[0] == clips[1] == clips[2]


def test_other_paths_go_to_numpy_and_os(store, tmp_path):
    np.save(tmp_path / "a.npy", np.arange(3))
    assert_same_array(compat.load(tmp_path / "a.npy", mmap_mode="r"), np.arange(3))
    with (tmp_path / "a.npy").open("rb") as file:
        assert_same_array(compat.load(file), np.arange(3))
    assert compat.listdir(tmp_path) == os.listdir(tmp_path)
    assert compat.listdir(store.path) == [f"{key}.npz" for key in store.names]
    for function in (compat.load, compat.listdir):
        with pytest.raises(FileNotFoundError) as caught:
            function(tmp_path / "absent" / "a.npz")
        assert not isinstance(caught.value, ntukit.NtukitError)


@pytest.mark.parametrize("file", [f"{name(9)}.npz", f"{name(1)}.png", f"x/{name(1)}.npz"])
def test_a_name_that_the_store_lacks(store, file):
    with pytest.raises(
        FileNotFoundError, match=r"has no video .* out of your script.s list"
    ) as caught:
        compat.load(store.path / file)
    assert isinstance(caught.value, ntukit.NtukitError)


def test_a_video_that_a_build_adds_is_found(own_store, tmp_path):
    before = compat.listdir(own_store.path)
    build(own_store.path, write_zip(tmp_path / "b.zip", members({name(9): video(0)})))
    assert compat.listdir(own_store.path) == [*before, f"{name(9)}.npz"]


def test_msr_under_both_names_and_the_list_of_its_export(tmp_path):
    file = write_msr(tmp_path / "in", "a01_s02_e03", video(0, 3, 50, (240, 320)) // 6, ".npz")
    store, out = build(tmp_path / "store", file), tmp_path / "out"
    expected = np.load(file, allow_pickle=True)["point_clouds"]
    assert cli("export", store.path, "--out", out, "--format=npz").status == 0
    key, frames = (out / "videos.list").read_text().split()
    paths = [out / f"{key}.npz", store.path / f"{key}.npz", store.path / "a01_s02_e03.npz"]
    for path in paths:
        assert_same(compat.load(path, allow_pickle=True)["point_clouds"], expected)
    assert int(frames) == 3
    assert len(compat.pointcmp.MSRAction3D(store, out / "videos.list", 2)) == 2


def test_one_item_may_become_a_slice_of_the_video(pair):
    expected, found = np.load(pair[0], allow_pickle=True)["data"], compat.load(pair[1])["data"]
    for each in (expected, found):
        each[0] = each[1:3]
    assert_same(found, expected)
