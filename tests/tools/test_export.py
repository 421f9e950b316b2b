import pickletools
import zipfile

import numpy as np
import pytest
from PIL import Image

from helpers import (
    NTU,
    assert_holds,
    assert_same_array,
    build,
    cli,
    cloud,
    name,
    snapshot,
    store_of,
    video,
    write_npz,
)

MAPS = video(0, 3, [500, 0, 70], NTU)


def export(store, out, kind, *flags):
    return cli("export", store.path, "--out", out, "--format", kind, *flags)


def test_npz_is_the_legacy_converters_bit_for_bit_and_names_no_numpy_2(tmp_path):
    assert export(store_of(tmp_path, {name(): MAPS}), tmp_path / "out", "npz").status == 0
    path = tmp_path / "out" / f"{name()}.npz"
    for found, image in zip(np.load(path, allow_pickle=True)["data"], MAPS):
        expected = cloud(image)
        assert (found.dtype, found.shape, found.tobytes()) == (
            "f8",
            expected.shape,
            expected.tobytes(),
        )
    assert (tmp_path / "out" / "videos.list").read_text() == f"{name()} 3\n"
    pickled = zipfile.ZipFile(path).read("data.npy").partition(b"\n")[2]
    named = {argument for op, argument, _ in pickletools.genops(pickled) if "GLOBAL" in op.name}
    assert named == {"numpy ndarray", "numpy dtype"}
    assert_holds(build(tmp_path / "back", tmp_path / "out"), {name(): MAPS})


@pytest.mark.parametrize("encoding", ["depth", "xyz"])
def test_npz_keeps_the_sources_camera_and_unit(tmp_path, encoding):
    clouds = [cloud(image, "kinect", "mm") for image in MAPS]
    store = build(tmp_path / "store", write_npz(tmp_path, name(), clouds), "--encoding", encoding)
    export(store, tmp_path / "out", "npz")
    exported = np.load(tmp_path / "out" / f"{name()}.npz", allow_pickle=True)["data"]
    assert [c.tobytes() for c in exported] == [c.tobytes() for c in clouds]


def test_chosen_videos_as_png(store, videos, tmp_path):
    (tmp_path / "some.list").write_text(f"{name(2, 2)} 5\n")
    export(store, tmp_path / "out", "png", "--videos", name(3, 1).lower(), tmp_path / "some.list")
    first = Image.open(tmp_path / "out" / name(2, 2) / "MDepth-00000001.png")
    np.testing.assert_array_equal(np.asarray(first), videos[name(2, 2)][0])
    assert_holds(
        build(tmp_path / "back", tmp_path / "out"), {k: videos[k] for k in (name(2, 2), name(3, 1))}
    )


def test_ply(store, tmp_path):
    export(store, tmp_path, "ply", "--videos", name(), "--camera", "kinect")
    header, body = (tmp_path / name() / "00000002.ply").read_bytes().split(b"end_header\n")
    assert header.startswith(b"ply\nformat binary_little_endian 1.0\nelement vertex 900\n")
    assert body == store[name()].points(1, "kinect").tobytes()


def test_nothing_is_overwritten_and_an_unknown_video_is_named(store, tmp_path):
    export(store, tmp_path, "npz", "--videos", name())
    before = snapshot(tmp_path)
    assert "exists, and is left alone" in export(store, tmp_path, "npz").err
    assert f"has no video '{name(9)}'" in export(store, tmp_path, "png", "--videos", name(9)).err
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("dtype", [np.float16, np.float64, object])
def test_npz_gives_a_legacy_file_its_type_and_shape(tmp_path, dtype):
    array = np.random.default_rng(0).random((3, 9, 3)).astype(dtype)
    np.savez(source := tmp_path / f"{name()}.npz", data=array)
    export(build(tmp_path / "store", source, "--encoding=xyz"), tmp_path / "out", "npz")
    assert_same_array(np.load(tmp_path / "out" / source.name, allow_pickle=True)["data"], array)
