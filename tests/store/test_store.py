import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

import ntukit
from ntukit._core.camera import lens_of, points_of
from ntukit._core.frames import DepthFrame

from helpers import (
    NTU,
    assert_holds,
    build,
    cloud,
    edit_manifest,
    members,
    name,
    preprocess,
    snapshot,
    store_of,
    video,
    write_zip,
)


def test_a_store_gives_back_its_frames_names_and_labels(store, videos):
    assert_holds(store, videos)
    assert (len(store), list(store), store.missing) == (13, sorted(videos), {})
    assert name(6, 2) in store
    assert (store[name(6, 2)].label, store[name(6, 2)].num_frames) == (1, 13)
    assert_holds(pickle.loads(pickle.dumps(store)), videos)


def test_points_follow_each_camera(tmp_path):
    image = video(0, 1, 5000, NTU)[0]
    image[0, 0] = image[0, -1] = image[-1, 0] = image[-1, -1] = 65535
    stored = store_of(tmp_path, {name(): [image]})[name()]
    own = ntukit.Camera(fx=300, fy=150, cx=256, cy=212, units_per_mm=1)
    for camera, expected in {
        None: cloud(image) * 100,
        "pstnet": cloud(image) * 100,
        "kinect": cloud(image, "kinect", "m"),
        own: cloud(image, unit="mm") * [280 / 300, 280 / 150, 1],
    }.items():
        points = stored.points(0, camera)
        assert points.dtype == np.float32
        assert (np.abs(points - expected) <= 4e-7 * expected[:, 2:]).all()


@pytest.mark.parametrize("shape", [(4096, 4095), (4096, 3), (7, 1)])
def test_every_pixel_unprojects_to_its_own_row_and_column(shape):
    camera = ntukit.Camera(fx=1, fy=1, cx=0, cy=0, units_per_mm=1)
    points = camera.unproject(np.ones(shape, np.uint16))
    assert np.array_equal(points.T[[1, 0]], np.indices(shape, np.float32).reshape(2, -1))


def test_the_ends_of_the_rows_are_found_at_every_width():
    for width in range(1, 4097):
        firsts = width * np.r_[1:9, 4000:4097].astype(np.uint32)
        pixels = np.r_[firsts - 1, firsts - width].astype(np.uint32)
        lens = lens_of(ntukit.Camera(fx=1, fy=1, cx=0, cy=0, units_per_mm=1), width)
        points = points_of(DepthFrame(pixels, np.ones(len(pixels), np.uint16)), lens)
        assert np.array_equal(points.T[[1, 0]], np.divmod(pixels, width))


def test_bad_names_frames_and_cameras_are_named(store):
    with pytest.raises(KeyError, match="has no video 'S009C001P001R001A001'"):
        store[name(setup=9)]
    with pytest.raises(IndexError, match=r"t=21: .* frames 0 to 20"):
        store[name()].depth(21)
    with pytest.raises(ValueError, match="camera='nikon': must be"):
        store[name()].points(0, "nikon")
    with pytest.raises(ValueError, match="fx=0: must be above 0"):
        ntukit.Camera(fx=0, fy=1, cx=0, cy=0)


def test_what_is_no_store_is_refused(tmp_path, store):
    with pytest.raises(ntukit.StoreError, match="no such folder"):
        ntukit.open_store(tmp_path / "nothing")
    with pytest.raises(ntukit.StoreError, match="is one part of a store"):
        ntukit.open_store(store.path / "parts" / "000000")
    (tmp_path / "zarr.json").write_text(
        '{"zarr_format": 3, "node_type": "group", "attributes": {}}'
    )
    with pytest.raises(ntukit.StoreError, match="no ntukit manifest"):
        ntukit.open_store(tmp_path)


def test_a_newer_format_is_neither_read_nor_touched(own_store, source):
    edit_manifest(own_store.path, lambda body: body.update(format_version=9))
    before = snapshot(own_store.path)
    with pytest.raises(ntukit.StoreError, match=r"format version 9, .* Upgrade ntukit"):
        ntukit.open_store(own_store.path)
    assert "format version 9" in preprocess(own_store.path, source).err
    assert snapshot(own_store.path) == before


@pytest.mark.parametrize("digit", "0359")
def test_a_flipped_digit_of_the_version_is_damage_and_is_repaired(own_store, source, videos, digit):
    path = own_store.path / "zarr.json"
    path.write_text(path.read_text().replace('"format_version":1', f'"format_version":{digit}'))
    with pytest.raises(ntukit.StoreError, match=r"damaged.*fails its checksum"):
        ntukit.open_store(own_store.path)
    assert_holds(build(own_store.path, source), videos)


def test_entries_of_a_later_release_are_ignored_and_survive_an_append(own_store, videos, tmp_path):
    def add_entries(body):
        body["colour"], body["parts"][0]["weights"] = "blue", [3]

    edit_manifest(own_store.path, add_entries)
    more = {name(9): video(9)}
    store = build(own_store.path, write_zip(tmp_path / "more.zip", members(more)))
    assert_holds(store, {**videos, **more})
    body = json.loads((store.path / "zarr.json").read_text())["attributes"]["ntukit"]
    assert (body["colour"], body["parts"][0]["weights"]) == ("blue", [3])


def test_an_unknown_codec_chain_is_refused(own_store):
    for path in own_store.path.glob("parts/*/stream/zarr.json"):
        metadata = json.loads(path.read_text())
        metadata["codecs"][0]["configuration"]["codecs"][1] = {"name": "gzip"}
        path.write_text(json.dumps(metadata))
    with pytest.raises(ntukit.StoreError, match=r"stream.zarr.json.*'codecs'"):
        own_store[name()].depth(0)


@pytest.mark.filterwarnings("error")
@pytest.mark.needs("zarr", "tensorstore")
def test_zarr_python_and_tensorstore_read_every_array_alike(store):
    import zarr

    nodes = zarr.open_group(store.path, mode="r").members(max_depth=None)
    sums = {key: int(node[:].sum()) for key, node in nodes if isinstance(node, zarr.Array)}
    assert len(sums) == 2 * len(list(store.path.glob("parts/0*")))
    # In a subprocess, because tensorstore aborts any child forked after it.
    code = """
import json, sys, tensorstore
for key in sys.argv[2:]:
    spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": f"{sys.argv[1]}/{key}"}}
    print(tensorstore.open(spec).result().read().result().sum())
"""
    printed = subprocess.check_output([sys.executable, "-c", code, store.path, *sums])
    assert list(map(int, printed.split())) == list(sums.values())


@pytest.mark.parametrize("zipped", [False, True])
def test_a_store_that_moved_while_open_is_not_called_damaged(own_store, tmp_path, zipped):
    path = shutil.make_archive(tmp_path / "s", "zip", own_store.path) if zipped else own_store.path
    store = ntukit.open_store(path)
    store.close()
    shutil.move(path, tmp_path / "moved")
    with pytest.raises(ntukit.StoreError, match="has been moved") as caught:
        store[store.names[0]].depth(0)
    assert "repair" not in str(caught.value)


LATER = {
    "the dataset 'hoi'": lambda body: body.update(
        format_version=2, dataset="hoi", intrinsics=None, depth_unit_mm=1, table=None
    ),
    "the encoding 'rgb'": lambda body: body["settings"].update(encoding="rgb"),
    "the camera 'azure'": lambda body: body["geometry"].update(camera="azure"),
    "the unit 'inch'": lambda body: body["geometry"].update(unit="inch"),
}


@pytest.mark.parametrize("word", LATER)
def test_a_store_with_a_word_of_a_later_release_asks_for_an_upgrade(own_store, word):
    edit_manifest(own_store.path, LATER[word])
    with pytest.raises(ntukit.StoreError, match=f"has {word}, .* Upgrade ntukit"):
        ntukit.open_store(own_store.path)
