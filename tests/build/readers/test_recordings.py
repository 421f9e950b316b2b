"""A user's own recordings, in each form, from files to a store."""

import io
import struct
import sys
import tracemalloc
import zlib

import h5py
import numpy as np
import pytest
import scipy.io
from PIL import Image

import ntukit
from ntukit._build.readers.arrays import Choice
from ntukit._build.readers.ply import read_ply

from helpers import (
    NTU,
    assert_holds,
    assert_same_array,
    build,
    cli,
    name,
    needs_links,
    png,
    preprocess,
    ragged,
    video,
    write_tree,
    write_zip,
)
from recordings import (
    CAMERA_FLAGS,
    CLOUD_FORMS,
    DEPTH_FORMS,
    FORMS,
    own_cloud,
    pcd,
    ply,
    takes,
    write_takes,
)

MAPS = video(0, 5)


def verify(store, source):
    return cli("verify", store.path, "--against", source, "--workers=1")


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("form", DEPTH_FORMS)
def test_depth_is_stored_exactly_and_is_in_metres(tmp_path, form, zipped):
    source = tmp_path / "in"
    table = write_takes(source, form)
    if zipped:
        files = {p.relative_to(source).as_posix(): p for p in source.rglob("*") if p.is_file()}
        source = write_zip(tmp_path / "a.zip", {key: p.read_bytes() for key, p in files.items()})
    store = build(tmp_path / "store", source, "--table", table, *CAMERA_FLAGS)
    assert_holds(store, takes())
    expected = own_cloud(takes()["cy/kick"][2])
    np.testing.assert_allclose(store["cy/kick"].points(2), expected, atol=1e-6)
    assert verify(store, source).status == 3


@pytest.mark.parametrize("flags", [(), ("--encoding=xyz",), CAMERA_FLAGS])
@pytest.mark.parametrize("form", CLOUD_FORMS)
def test_clouds_are_stored_as_they_are(tmp_path, form, flags):
    arguments = tmp_path / "in", "--table", write_takes(tmp_path / "in", form), *flags
    store = build(tmp_path / "store", *arguments)
    for key, maps in takes().items():
        assert_same_array(store[key].points(4), own_cloud(maps[4]).astype(np.float32))
    assert verify(build(store.path, *arguments), tmp_path / "in").status == 3


def one_video(tmp_path, file, save, *flags):
    (tmp_path / "in").mkdir(exist_ok=True)
    save(tmp_path / "in" / file)
    (tmp_path / "t.csv").write_text(f"path,label,name\n{file},0,v\n")
    return preprocess(tmp_path / "store", tmp_path / "in", "--table", tmp_path / "t.csv", *flags)


def test_clouds_beside_depth_go_back_to_their_pixels(tmp_path):
    FORMS["npy"][1](write_tree(tmp_path, {"in/.DS_Store": b""}) / "in" / "a.npy", MAPS)
    FORMS["ply a frame"][1](tmp_path / "in" / "b", MAPS[::-1])
    table = write_tree(tmp_path, {"t.csv": b"path,label\na.npy,0\nb,1"}) / "t.csv"
    store = build(tmp_path / "store", tmp_path / "in", "--table", table, *CAMERA_FLAGS)
    assert_holds(store, {"a": MAPS, "b": MAPS[::-1]})


@pytest.mark.parametrize(("unit", "values"), [(0.25, MAPS), (1000, MAPS / np.float32(1000))])
def test_other_units_of_depth(tmp_path, unit, values):
    flags = *CAMERA_FLAGS, "--depth-unit-mm", unit
    assert one_video(tmp_path, "a.npy", lambda path: np.save(path, values), *flags).status == 0
    stored = ntukit.open_store(tmp_path / "store")["v"]
    assert_same_array(stored.depth(1), MAPS[1])
    expected = own_cloud(values[1].astype(float), unit)
    np.testing.assert_allclose(stored.points(1), expected, atol=1e-6)
    in_mm = ntukit.Camera(fx=70, fy=72, cx=31.5, cy=24, units_per_mm=1)
    np.testing.assert_allclose(stored.points(1, in_mm), 1000 * expected, atol=1e-3)


def saving(values):
    return lambda path: np.save(path, values)


def saving_twice(values):
    def save(path):
        with path.open("wb") as file:
            np.save(file, values)
            np.save(file, values)

    return save


def animated_png():
    file, (first, *rest) = io.BytesIO(), map(Image.fromarray, MAPS.astype(np.uint8))
    first.save(file, "PNG", save_all=True, append_images=rest)
    return file.getvalue()


def frames(files):
    return lambda path: write_tree(path, files)


def hdf5(**options):
    def save(path):
        with h5py.File(path, "w") as file:
            file.create_dataset("depth", dtype="u2", **options)

    return save


def mat_that_inflates(path):
    body = zlib.compress(struct.pack("<II", 14, 2**32 - 9) + bytes(999))
    path.write_bytes(
        b"MATLAB 5.0".ljust(124) + b"\0\1IM" + struct.pack("<II", 15, len(body)) + body
    )


FRAME = png(MAPS[0])
REFUSED = {
    "fractions": ("a.npy", saving(MAPS / 1000), "fractions, such as"),
    "too deep": ("a.npy", saving(MAPS * np.full(1, 99)), "16 bits hold 0 to 65535"),
    "negative": ("a.npy", saving(-MAPS.astype(int)), "16 bits hold 0 to 65535"),
    "colour video": ("a.npy", saving(np.ones((2, 48, 64, 4), np.uint16)), "is no depth map"),
    "clouds on their side": ("a.npy", saving(np.ones((2, 3, 500))), "save them as (points, 3)"),
    "frames last": ("a.npy", saving(MAPS.transpose(1, 2, 0)), "could go either way"),
    "transposed": ("a.npy", saving(MAPS.transpose(0, 2, 1)), "could go either way"),
    "three frames last": ("a.npy", saving(MAPS[:3].transpose(1, 2, 0)), "could go either way"),
    "cube": ("a.npy", saving(np.ones((9, 9, 9), np.uint16)), "could go either way"),
    "frames first": ("a.mat", lambda p: scipy.io.savemat(p, {"d": MAPS}), "could go either way"),
    "cells": ("a.mat", lambda p: scipy.io.savemat(p, {"d": {"x": 1}}), "a MATLAB struct"),
    "one frame": ("a.npy", saving(MAPS[0]), "its array has shape (48, 64)"),
    "two arrays": (
        "a.npz",
        lambda p: np.savez(p, d=MAPS, t=[1]),
        "'d', 't'. Choose one with --key",
    ),
    "absent": ("a.npy", lambda path: None, "there is no a.npy in"),
    "other format": ("a.txt", lambda path: path.touch(), "a video is a folder of frames"),
    "video": ("a.avi", lambda path: path.touch(), "run `ffmpeg -i a.avi"),
    "bag": ("a", frames({"x.bag": b""}), "x.bag: this is a RealSense or ROS recording"),
    "8-bit pgm": ("a", frames({"1.pgm": b"P5 1 1 255\nx"}), "an 8-bit image"),
    "cut pgm": ("a", frames({"1.pgm": b"P5 9 9 999\nxx"}), "this image cannot be read"),
    "two pgms": ("a", frames({"1.pgm": b"P5 1 1 999\nxx" * 2}), "goes on after its first image"),
    "two pngs": ("a", frames({"1.png": FRAME * 2}), "the PNG holds several images"),
    "animated png": ("a", frames({"1.png": animated_png()}), "the PNG holds several images"),
    "two plys": ("a", frames({"1.ply": ply(np.ones((4, 3))) * 2}), "goes on after its 4 points"),
    "two stacks": ("a.npy", saving_twice(MAPS), "goes on after its first array"),
    "two pickles": ("a.npy", saving_twice(ragged([np.ones((4, 3))])), "after its first array"),
    "long pcd": ("a", frames({"1.pcd": pcd(np.ones((4, 3))) + b"more"}), "goes on after its 4"),
    "png and tif": ("a", frames({"d1.tif": b"", "ir1.png": FRAME}), "d#.tif, ir#.png"),
    "millimetres away": ("a.npy", saving(MAPS // 1000), "its scene lies 2 mm from the camera"),
    "half the size": ("a.npy", saving(MAPS[:, ::2, ::2]), "that camera is for another size"),
    "twice the size": ("a.npy", saving(np.tile(MAPS, (2, 2))), "that camera is for another size"),
    "small maps": ("a.npy", saving(np.ones((90, 8, 8))), "may be clouds or depth maps"),
    "cut pcd": ("a", frames({"1.pcd": pcd(np.ones((4, 3)))[:-24]}), "has 3 of its 4 points"),
    "no frames": ("a", frames({"x.jpg": b""}), "it has x.jpg, and frames are numbered files"),
    "two series": ("a", frames({"d1.png": FRAME, "rgb1.png": b""}), "d#.png, rgb#.png"),
    "gap": ("a", frames({"1.png": FRAME, "3.png": FRAME}), "frame 2 is missing"),
    "cut ply": ("a", frames({"1.ply": ply(np.ones((4, 3)))[:-1]}), "no PLY file of points"),
    "huge h5": ("a.h5", hdf5(shape=(9000, 4000, 4000)), "past the limit"),
    "long h5": ("a.h5", hdf5(shape=(10_001, 48, 64)), "10,001 frames in one video"),
    "wide h5": ("a.h5", hdf5(shape=(1, 5000, 7000)), "past the limit of 4,096"),
    "h5 elsewhere": ("a.h5", hdf5(shape=(2, 9, 8), external=[("x", 0, 288)]), "in other files"),
    "huge mat": ("a.mat", mat_that_inflates, "past the limit"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_nothing_is_guessed_and_the_row_is_named(tmp_path, case):
    file, save, cause = REFUSED[case]
    tracemalloc.start()
    try:
        result = one_video(tmp_path, file, save, *CAMERA_FLAGS)
        assert tracemalloc.get_traced_memory()[1] < 2**28
    finally:
        tracemalloc.stop()
    assert result.status == 1
    assert all(text in result.err for text in (file, "t.csv, row 2", cause)), result.err
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize("form", ["PNGs", "h5"])
def test_depth_needs_intrinsics(tmp_path, form):
    ending, save = FORMS[form]
    result = one_video(tmp_path, f"a{ending}", lambda path: save(path, MAPS))
    assert (result.status, "row 2" in result.err, "--intrinsics" in result.err) == (1, True, True)


@pytest.mark.parametrize(
    "path",
    [
        "../out.npy",
        "a/../../out.npy",
        "{}/out.npy",
        pytest.param("link.npy", marks=needs_links),
        "C:/a",
    ],
)
def test_a_path_that_leads_out_of_the_source_is_refused(tmp_path, path):
    np.save(tmp_path / "out.npy", MAPS)
    link = write_tree(tmp_path, {"in/a": b""}) / "in" / "link.npy"
    result = one_video(tmp_path, path.format(tmp_path), lambda _: link.symlink_to("../out.npy"))
    assert all(text in result.err for text in ("lead out of the source", "row 2"))


def test_a_late_first_frame_is_taken_and_a_key_chooses_a_series(tmp_path):
    files = {"d7.png": FRAME, "d8.png": FRAME, "rgb7.png": b""}
    result = one_video(tmp_path, "a", frames(files), *CAMERA_FLAGS, "--key=d")
    assert result.status == 0
    result = verify(ntukit.open_store(tmp_path / "store"), tmp_path / "in")
    assert (result.status, "Compared 2 frames" in result.out) == (3, True)


@pytest.mark.parametrize("ending", [".npz", ".h5", ".mat"])
def test_a_key_chooses_the_array_for_ntus_names_too(tmp_path, ending):
    maps, path = video(0, 2, 90, NTU), tmp_path / f"{name()}{ending}"
    arrays = {"z": maps, "data": maps[:1]}
    if ending == ".h5":
        with h5py.File(path, "w") as file:
            file.update(arrays)
    elif ending == ".mat":
        scipy.io.savemat(path, {key: each.transpose(1, 2, 0) for key, each in arrays.items()})
    else:
        np.savez(path, **arrays)
    assert "no array 'y'" in preprocess(tmp_path / "store", path, "--key=y").err
    store = build(tmp_path / "store", path, "--key=z")
    assert_holds(store, {name(): maps})
    assert "all as the build makes them" in verify(store, path).out
    assert "two different contents" in preprocess(store.path, path, "--key=data").err


@pytest.mark.parametrize("form", ["ascii", "binary_little_endian", "binary_big_endian"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("count", [0, 5])
def test_ply_files_give_their_points_alone(form, dtype, count):
    points = np.random.default_rng(0).normal(size=(count, 3)).astype(dtype)
    data = ply(points, form, colour=True)
    assert_same_array(read_ply(io.BytesIO(data), len(data), Choice()).read(slice(None)), points)


@pytest.mark.parametrize(
    ("form", "module"), [("mat", "scipy.io"), ("h5", "h5py"), ("pcd a frame", "pypcd4")]
)
def test_a_missing_library_names_its_extra(tmp_path, monkeypatch, form, module):
    table = write_takes(tmp_path / "in", form)
    monkeypatch.setitem(sys.modules, module, None)
    result = preprocess(tmp_path / "store", tmp_path / "in", "--table", table, *CAMERA_FLAGS)
    assert (result.status, 'pip install ".[formats]"' in result.err) == (1, True)
