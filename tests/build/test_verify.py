import shutil

import numpy as np
import pytest

import ntukit
from ntukit._store.manifest import FileForm, read_manifest

from helpers import (
    NTU,
    assert_holds,
    build,
    cli,
    cloud,
    flip,
    members,
    name,
    preprocess,
    ragged,
    snapshot,
    stream_file,
    video,
    write_npz,
    write_tree,
    write_zip,
)
from recordings import CAMERA_FLAGS, write_takes


def verify(path, *sources):
    return cli("verify", path, "--workers=1", *(["--against", *sources] if sources else []))


def test_a_sound_store_with_every_video_frees_its_source(store, source):
    before = snapshot(store.path)
    assert verify(store.path)[:2] == (0, "Checked every chunk of 13 videos: all sound.\n")
    result = verify(store.path, source)
    assert (result.status, "208 frames" in result.out, "safe to delete" in result.out) == (
        0,
        True,
        True,
    )
    assert snapshot(store.path) == before


@pytest.mark.parametrize("write", [write_tree, write_zip])
@pytest.mark.parametrize(
    "file",
    [
        "notes.txt",
        f"{name()}.skeleton",
        f"rgb/{name()}_rgb.avi",
        f"{name(9)}.pkl",
        ".hidden",
        "lost+found/#1",
    ],
)
def test_any_other_file_keeps_the_source_but_litter_does_not(store, videos, tmp_path, file, write):
    files = {**members(videos), ".DS_Store": b"", "__MACOSX/x": b"", "a/Thumbs.db": b""}
    assert verify(store.path, write(tmp_path / "a.zip", files)).status == 0
    result = verify(store.path, write(tmp_path / "b.zip", {**files, file: b"1"}))
    is_named = file in result.out.replace("\\", "/")
    assert (result.status, is_named, "safe to delete" in result.out) == (3, True, False)


MAPS, EQUAL = video(0, 3, [40, 0, 90], NTU), video(1, 3, 25, NTU)
CLOUDS, DENSE = [cloud(image) for image in MAPS], np.array([cloud(image) for image in EQUAL])
SCATTERED = np.random.default_rng(0).random((3, 9, 3))
# The array in a legacy file, the build's encoding, and the form that gives the array back.
GIVEN_BACK = {
    "as the papers": (ragged(CLOUDS), "depth", FileForm("float64")),
    "float32": (ragged([c.astype("f4") for c in CLOUDS]), "depth", FileForm("float32")),
    "plain": (DENSE, "depth", FileForm("float64", is_dense=True, of_objects=False)),
    "objects": (DENSE.astype(object), "depth", FileForm("float64", is_dense=True)),
    "float16": (SCATTERED.astype("f2"), "xyz", FileForm("float16", True, False)),
    "reordered": (ragged([c[::-1] for c in CLOUDS]), "xyz", FileForm("float64")),
}


@pytest.mark.parametrize("case", GIVEN_BACK)
def test_a_legacy_file_that_comes_back_bit_for_bit_is_safe_to_delete(tmp_path, case):
    (array, encoding, form), path = GIVEN_BACK[case], tmp_path / f"{name()}.npz"
    np.savez(path, data=array)
    store = build(tmp_path / "store", path, "--encoding", encoding)
    for each in (store.path, build(tmp_path / "copy", store.path).path):
        assert read_manifest(each).file_form(name()) == form
        assert verify(each, path).status == 0


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"data": ragged([c[::-1] for c in CLOUDS])}, "not in their order or bit for bit"),
        ({"data": ragged([c * (1 + 1e-9) for c in CLOUDS])}, "not in their order or bit for bit"),
        ({"data": ragged([CLOUDS[0].astype("f4"), CLOUDS[2]])}, "bit for bit"),
        ({"data": ragged([CLOUDS[0], np.array([])])}, "frame 1"),
        ({"data": ragged(CLOUDS), "joints": [1]}, "it holds other arrays too"),
        ({"clouds": ragged(CLOUDS)}, "not laid out as the dataset's own files"),
        ({"data": MAPS}, "none of the dataset's own files"),
    ],
)
def test_any_other_legacy_file_is_kept(tmp_path, arrays, cause):
    np.savez(path := tmp_path / f"{name()}.npz", **arrays)
    result = verify(build(tmp_path / "store", path).path, path)
    assert (result.status, cause in result.out, "safe" in result.out) == (3, True, False)


def test_a_store_of_pngs_frees_only_legacy_files_of_the_usual_form(tmp_path):
    store = build(tmp_path / "store", write_zip(tmp_path / "a.zip", members({name(): EQUAL})))
    assert read_manifest(store.path).file_form(name()) is None
    assert verify(store.path, write_npz(tmp_path, name(), DENSE)).status == 0
    np.savez(tmp_path / f"{name()}.npz", data=DENSE)
    assert "another type or shape" in verify(store.path, tmp_path / f"{name()}.npz").out


@pytest.mark.parametrize("flag", ["--encoding=xyz", "--invalid=3000"])
def test_pngs_that_the_store_cannot_give_back_are_kept(tmp_path, source, flag):
    assert verify(build(tmp_path, source, flag).path, source).status == 3


@pytest.mark.parametrize("case", ["pixel", "frames", "video", "unreadable", "cut zip"])
def test_any_difference_keeps_the_source(store, videos, tmp_path, case):
    changed = videos[name()].copy()
    changed[-1, -1, -1] ^= 1
    files, text = {
        "pixel": (members({name(): changed}), "frame 20 differs"),
        "frames": (members({name(): changed[:5]}), "frame counts differ"),
        "video": (members({name(9): video(9)}), f"the store lacks {name(9)}"),
        "unreadable": (members({name(): changed}, encode=lambda _: b""), "truncated"),
        "cut zip": ({**members(videos), "more.zip": b"PK"}, "more.zip"),
    }[case]
    result = verify(store.path, write_tree(tmp_path, files))
    assert (result.status, text in result.out, "safe to delete" in result.out) == (1, True, False)


def test_a_lossy_store_matches_but_keeps_its_source(tmp_path, source):
    store = build(tmp_path, source, "--depth-step-mm=8", "--max-points=100")
    result = verify(store.path, source)
    assert (result.status, "Keep the source: the store is lossy" in result.out) == (3, True)
    assert "safe to delete" not in result.out


def test_a_source_that_holds_the_store_is_kept(tmp_path, videos):
    tree = write_tree(tmp_path, members(videos))
    assert (
        "Keep the source: the store lies inside"
        in verify(build(tree / "store", tree).path, tree).out
    )


@pytest.mark.parametrize(
    "harm",
    [
        lambda stream: flip(stream, 300),
        lambda stream: stream.unlink(),
        lambda stream: shutil.rmtree(stream.parents[2]),
        lambda stream: flip(stream.parents[2] / "frames/c/0/0", 20),
        lambda stream: flip(stream.parents[2] / "zarr.json", 90),
        lambda stream: flip(stream.parents[3] / "zarr.json", 3),
        lambda stream: flip(stream.parents[4] / "zarr.json", 400),
        lambda stream: (stream.parents[4] / "zarr.json").unlink(),
    ],
    ids=["chunk", "shard", "part", "table", "part's manifest", "group", "manifest", "no manifest"],
)
def test_damage_is_found_and_preprocess_repairs_it(own_store, source, videos, harm):
    harm(stream_file(own_store, name()))
    assert verify(own_store.path).status == 1
    assert_holds(build(own_store.path, source), videos)
    assert verify(own_store.path, source).status == 0
    assert len(list(own_store.path.glob("parts/0*"))) == len(read_manifest(own_store.path).parts)


def test_only_the_damaged_video_is_named_and_only_its_source_is_needed(own_store, videos, tmp_path):
    flip(stream_file(own_store, name(1, 1)), 300)
    lines = verify(own_store.path).out.splitlines()
    assert [line.split(": ")[1] for line in lines if line.startswith("damaged")] == [name(1, 1)]

    def only(key):
        return write_zip(tmp_path / f"{key}.zip", members({key: videos[key]}))

    assert (
        f"{name(1, 1)} is damaged in the store" in preprocess(own_store.path, only(name(1, 2))).err
    )
    assert "1 of them now repaired" in preprocess(own_store.path, only(name(1, 1))).out
    assert_holds(own_store.path, videos)


def test_other_content_does_not_repair_a_video(own_store, videos, source, tmp_path):
    flip(stream_file(own_store, name()), 300)
    result = preprocess(own_store.path, write_zip(tmp_path / "a.zip", members({name(): video(99)})))
    assert (result.status, "cannot repair" in result.err, verify(own_store.path).status) == (
        1,
        True,
        1,
    )
    assert_holds(build(own_store.path, source), videos)
    assert verify(own_store.path).status == 0


@pytest.mark.parametrize(
    "file", ["s002.tar.gz", "s003.zip.part", "MDepth-00000005 (1).png", "a.npz"]
)
def test_an_unread_file_that_may_hold_depth_keeps_the_source(own_store, source, tmp_path, file):
    folder = write_tree(tmp_path / "in", {"s001.zip": source.read_bytes(), file: b""})
    assert file in preprocess(own_store.path, folder).err
    result = verify(own_store.path, folder)
    is_named = file in result.out.replace("\\", "/")
    assert (result.status, is_named, "safe to delete" in result.out) == (3, True, False)


def test_pngs_verify_and_repair_a_store_of_another_camera_but_add_nothing(tmp_path):
    maps = video(0, 2, 900, NTU)
    store = build(
        tmp_path / "s", write_npz(tmp_path, name(), [cloud(m, "kinect", "m") for m in maps])
    )
    pngs = write_zip(tmp_path / "a.zip", members({name(): maps}))
    assert verify(store.path, pngs).status == 0
    flip(stream_file(store, name()), 99)
    assert_holds(build(store.path, pngs), {name(): maps})
    assert preprocess(store.path, write_zip(pngs, members({name(2): maps}))).status == 1


def test_your_own_recordings_are_compared_and_always_kept(tmp_path):
    table = write_takes(tmp_path / "in", "PNGs")
    store = build(tmp_path / "s", tmp_path / "in", "--table", table, *CAMERA_FLAGS)
    status, said, _ = verify(store.path, tmp_path / "in")
    assert (status, "Compared 26 frames" in said, "Keep the source" in said) == (3, True, True)


def test_patterns_that_the_shell_left_are_expanded(tmp_path, videos):
    (folder := tmp_path / "[new]").mkdir()
    for i, (key, maps) in enumerate(list(videos.items())[:2]):
        write_zip(folder / f"{i}.zip", members({key: maps}))
    assert len(ntukit.preprocess(folder / "*.zip", tmp_path / "s", workers=1)) == 2
    assert verify(tmp_path / "s", folder / "?.zip")[0] == 0
    assert "inside" in verify(tmp_path / "s", f"{tmp_path}*")[1]
    with pytest.raises(ntukit.NtukitError, match="no such file"):
        ntukit.preprocess(folder / "*.npz", tmp_path / "t")
