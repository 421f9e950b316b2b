"""Legacy files give their depth back exactly, or are refused by name."""

import io
import json
import os
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.lib import format as npy

import ntukit
from ntukit._build.readers.arrays import Choice
from ntukit._build.readers.npy import read_numpy
from ntukit._core.errors import SourceError

from helpers import (
    LENSES,
    NTU,
    UNITS,
    assert_holds,
    build,
    cli,
    cloud,
    members,
    name,
    preprocess,
    ragged,
    video,
    write_npz,
    write_zip,
)

MAPS, EQUAL = video(0, 3, [40, 0, 90], NTU), video(1, 3, 25, NTU)
MAPS[0, 0, 0], MAPS[0, -1, -1] = 1, 65535
CLOUDS = [cloud(image) for image in MAPS]


def npy_of(payload, shape=(3,)):
    file = io.BytesIO()
    npy.write_array_header_1_0(file, {"descr": "|O", "fortran_order": False, "shape": shape})
    return file.getvalue() + payload


def read(data):
    return read_numpy(io.BytesIO(data), len(data), Choice()).read(slice(None))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    ("maps", "data"),
    [
        (MAPS, ragged(CLOUDS)),
        (MAPS, ragged([c.astype(np.float32) for c in CLOUDS])),
        (MAPS, ragged([c[::-1] for c in CLOUDS])),
        (MAPS, ragged([np.asfortranarray(c.astype(">f8")) for c in CLOUDS])),
        (MAPS, ragged([CLOUDS[0], np.array([]), CLOUDS[2]])),
        (EQUAL, np.array([cloud(image) for image in EQUAL])),
        (EQUAL, np.array([cloud(image) for image in EQUAL], object)),
        (EQUAL, np.array([[list(point) for point in cloud(image)] for image in EQUAL], object)),
        (0 * EQUAL, np.empty((3, 0, 3))),
    ],
    ids=[
        "ragged",
        "float32",
        "reordered",
        "Fortran",
        "flat empty",
        "plain",
        "object",
        "scalars",
        "empty",
    ],
)
def test_every_form_gives_the_same_depth(tmp_path, save, maps, data):
    save(tmp_path / f"{name()}.npz", data=data)
    assert_holds(build(tmp_path / "store", tmp_path / f"{name()}.npz"), {name(): maps})


@pytest.mark.parametrize("protocol", [2, 3, 4])
@pytest.mark.parametrize("module", [b"numpy._core", b"numpy.core"])
def test_old_and_new_pickles_are_read(protocol, module):
    data = pickle.dumps(ragged(CLOUDS), protocol)
    data = data.replace(b"numpy._core", module) if protocol < 4 else data
    for found, expected in zip(read(npy_of(data)), CLOUDS):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("camera", LENSES)
def test_camera_and_unit_are_recorded_and_geometry_is_kept(tmp_path, camera, unit, dtype):
    clouds = [cloud(image, camera, unit).astype(dtype) for image in MAPS]
    store = build(tmp_path / "store", write_npz(tmp_path, name(), clouds))
    assert_holds(store, {name(): MAPS})
    geometry = json.loads(cli("info", store.path, "--json").out)["geometry"]
    assert (geometry["camera"], geometry["unit"]) == (camera, unit)
    legacy = 100.0 * clouds[2]
    np.testing.assert_allclose(store[name()].points(2), legacy, atol=1e-6 * legacy.max(), rtol=0)


@pytest.mark.parametrize("camera", LENSES)
def test_a_cloud_worked_out_in_float32_is_on_the_grid(tmp_path, camera):
    image = np.random.default_rng(0).integers(1, 65536, NTU, np.uint16)
    focal, cx, cy = np.float32(LENSES[camera])
    (rows, columns), z = np.indices(NTU, np.float32), image.astype(np.float32) / np.float32(1000)
    points = np.stack([(columns - cx) * z / focal, (rows - cy) * z / focal, z], -1).reshape(-1, 3)
    assert_holds(
        build(tmp_path / "s", write_npz(tmp_path, name(), [points])), {name(): image[None]}
    )


def test_legacy_files_mix_with_pngs_and_are_read_inside_a_zip(tmp_path):
    npz = write_npz(tmp_path, name(), CLOUDS).read_bytes()
    source = write_zip(tmp_path / "a.zip", {f"x/{name()}.npz": npz, **members({name(2): EQUAL})})
    assert_holds(build(tmp_path / "store", source), {name(): MAPS, name(2): EQUAL})


def test_a_source_with_another_camera_is_refused(tmp_path):
    for subject, camera in enumerate(["kinect", "pstnet", "pstnet"], 1):
        write_npz(tmp_path / "in", name(subject), [cloud(image, camera) for image in MAPS])
    result = preprocess(tmp_path / "store", tmp_path / "in")
    assert result.status == 1
    assert f"{name(1)}.npz: it has 512 x 424 pixels, camera kinect" in result.err
    assert_holds(tmp_path / "store", {name(2): MAPS, name(3): MAPS})


def nudged(axis):
    points = CLOUDS[2].copy()
    points[50, axis] += 1e-7
    return points


@pytest.mark.parametrize(
    "points",
    [*map(nudged, range(3)), CLOUDS[2][[0, 1, 1]], CLOUDS[2].astype(np.float16), np.zeros((1, 3))],
    ids=["x", "y", "z", "repeated", "float16", "origin"],
)
def test_a_cloud_off_the_grid_is_refused_and_xyz_keeps_it(tmp_path, points):
    source = write_npz(tmp_path, name(), [CLOUDS[0], points])
    result = preprocess(tmp_path / "store", source)
    assert result.status == 1
    assert all(text in result.err for text in (str(source), "--encoding xyz"))
    stored = build(tmp_path / "store", source, "--encoding", "xyz")[name()]
    np.testing.assert_array_equal(stored.points(1), (points.astype(float) * 100).astype(np.float32))
    with pytest.raises(ntukit.StoreError, match="no depth"):
        stored.depth(0)
    with pytest.raises(ValueError, match="xyz store"):
        stored.points(0, "kinect")


class Calls:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


def test_a_pickle_outside_the_allow_list_is_not_run(tmp_path):
    path, proof = tmp_path / f"{name()}.npy", tmp_path / "ran"
    path.write_bytes(npy_of(pickle.dumps(ragged([Calls(os.mkdir, (str(proof),))] * 3))))
    result = preprocess(tmp_path / "store", path)
    assert result.status == 1
    assert all(text in result.err for text in (str(path), "mkdir", "allow-list"))
    assert not proof.exists()


@pytest.mark.parametrize(
    "data",
    [
        npy_of(pickle.dumps(Calls(np.ndarray, ((2**28,), "O")))),
        npy_of(pickle.dumps(Calls(bytes, (2**30,)), 2)),
        npy_of(b"\x80\x04\x8e" + (2**33).to_bytes(8, "little") + b"."),
        npy_of(b"\x80\x04\x95" + (2**33).to_bytes(8, "little") + b"N."),
        npy_of(b"\x80\x02Nr" + (2**28).to_bytes(4, "little") + b"."),
        npy_of(b"", shape=(10**9,)),
        npy_of(b"", shape=(100, 10**9, 3)),
    ],
    ids=["ndarray", "bytes", "length", "frame", "memo", "frames", "points"],
)
def test_a_small_file_cannot_claim_much_memory(data):
    tracemalloc.start()
    try:
        with pytest.raises(SourceError):
            read(data)
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


def test_a_mangled_pickle_is_read_or_refused_but_never_crashes():
    data, rng, refused = (
        npy_of(pickle.dumps(ragged([c[:1] for c in CLOUDS]), 3)),
        np.random.default_rng(0),
        0,
    )
    for _ in range(3000):
        mangled = bytearray(data)
        mangled[rng.integers(len(data))] = rng.integers(256)
        try:
            assert all(not len(frame) or frame.shape[1] == 3 for frame in read(bytes(mangled)))
        except SourceError:
            refused += 1
    assert refused > 1500
