"""Running again: appending, refusing, and leaving other people's files alone."""

import pytest

import ntukit
from ntukit._build.readers.video import VideoReader
from ntukit._build.transaction import Transaction

from bodies import body, write_skeletons
from helpers import (
    NTU,
    assert_holds,
    build,
    cli,
    flip,
    members,
    name,
    preprocess,
    snapshot,
    stream_file,
    video,
    write_tree,
    write_zip,
)

MORE = {name(45, action, setup=18): video(action) for action in (61, 62, 120)}


def test_an_append_leaves_the_store_readable_throughout(
    own_store, videos, source, tmp_path, monkeypatch
):
    before, publish, checks = snapshot(own_store.path / "parts"), Transaction.publish_part, []

    def publish_and_read(*args):
        publish(*args)
        checks.append(assert_holds(own_store.path, videos))

    monkeypatch.setattr(Transaction, "publish_part", publish_and_read)
    result = preprocess(own_store.path, source, write_zip(tmp_path / "more.zip", members(MORE)))
    assert (result.status, len(checks)) == (0, 3)
    assert "Wrote 3 videos, 12 frames" in result.out
    assert "Already stored: 13 videos" in result.out
    assert_holds(own_store.path, {**videos, **MORE})
    assert_holds(own_store, videos)
    assert before.items() <= snapshot(own_store.path / "parts").items()


def test_an_unchanged_source_is_not_decoded_again(own_store, source, monkeypatch):
    before = snapshot(own_store.path)
    monkeypatch.setattr(VideoReader, "read", None)
    assert "Wrote 0 videos" in preprocess(own_store.path, source).out
    assert snapshot(own_store.path) == before


@pytest.mark.parametrize("flag", ["--depth-step-mm=8", "--max-points=99", "--encoding=xyz"])
def test_an_append_with_other_settings_is_refused(own_store, tmp_path, flag):
    before = snapshot(own_store.path)
    result = preprocess(own_store.path, write_zip(tmp_path / "more.zip", members(MORE)), flag)
    assert result.status == 1
    assert all(
        text in result.err
        for text in ("--encoding depth --depth-step-mm 1", flag.replace("=", " "))
    )
    assert snapshot(own_store.path) == before


def test_an_append_with_another_geometry_is_refused(own_store, tmp_path):
    before, other = snapshot(own_store.path), {key: maps[:, :9] for key, maps in MORE.items()}
    result = preprocess(own_store.path, write_zip(tmp_path / "more.zip", members(other)))
    assert (result.status, "need separate stores" in result.err) == (1, True)
    assert "more.zip" in result.err
    assert snapshot(own_store.path) == before


def test_one_video_of_another_geometry_stops_neither_an_append_nor_a_repair(
    own_store, videos, tmp_path
):
    odd, sound = name(46, setup=18), next(iter(MORE))
    more = write_zip(tmp_path / "more.zip", members({**MORE, odd: video(0)[:, :9]}))
    assert preprocess(own_store.path, more).status == 1
    flip(stream_file(ntukit.open_store(own_store.path), sound), 99)
    assert "1 of them now repaired" in preprocess(own_store.path, more).out
    assert list(ntukit.open_store(own_store.path).missing) == [odd]
    assert_holds(own_store.path, {**videos, **MORE})


def test_a_stored_video_is_never_replaced_by_other_content(own_store, videos, tmp_path):
    changed = videos[name()].copy()
    changed[3, 0, 0] += 1
    result = preprocess(own_store.path, write_tree(tmp_path / "new", members({name(): changed})))
    assert (result.status, "two different contents (frame 3 differs)" in result.err) == (1, True)
    assert_holds(own_store.path, videos)
    assert ntukit.open_store(own_store.path).missing == {}


@pytest.mark.parametrize("file", ["out/thesis.tex", "out/zarr.json", "out/parts/000000/x", "out"])
def test_an_unrelated_folder_or_file_is_left_alone(tmp_path, source, file):
    before = snapshot(write_tree(tmp_path, {file: b"{}"}))
    result = preprocess(tmp_path / "out", source)
    assert (result.status, "is no ntukit store" in result.err) == (1, True)
    assert snapshot(tmp_path) == before


def test_a_folder_with_only_the_systems_own_files_counts_as_empty(tmp_path, source, videos):
    write_tree(tmp_path, {".DS_Store": b"", "._x": b"", "$RECYCLE.BIN/a": b"1"})
    assert_holds(build(tmp_path, source), videos)
    assert (tmp_path / "$RECYCLE.BIN/a").read_bytes() == b"1"


def test_any_number_of_workers_writes_the_same_files(tmp_path):
    """The first part takes longest, so a second worker finishes the others before it."""
    videos = {name(1, a): video(a, 60 if a == 1 else 1, 9000, NTU) for a in range(1, 7)}
    source = write_zip(tmp_path / "a.zip", {**members(videos), f"{name(9)}.npz": b""})
    bodies = {key: [{0: body()}] * len(maps) for key, maps in videos.items()}
    flags = source, "--skeletons", write_skeletons(tmp_path / "b.zip", bodies)
    preprocess(tmp_path / "one", *flags)
    cli("preprocess", *flags, "--out", tmp_path / "two", "--workers", 2)
    assert_holds(tmp_path / "two", videos)
    assert snapshot(tmp_path / "two") == snapshot(tmp_path / "one")


def test_ntus_names_on_frames_of_another_size_get_no_camera(tmp_path, source, true_frame_sizes):
    store = build(tmp_path / "store", source)
    store = build(store.path, write_zip(tmp_path / "more.zip", members(MORE)))
    for camera in (None, "kinect"):
        with pytest.raises(ValueError, match=r"64 x 48 pixels.* Give an ntukit\.Camera"):
            ntukit.ClipSampler(store, {"camera": camera})
    camera = ntukit.Camera(fx=46, fy=46, cx=32, cy=24)
    assert (store[name()].points(0, camera) == camera.unproject(store[name()].depth(0))).all()
    assert "no camera is known" in preprocess(tmp_path / "xyz", source, "--encoding=xyz").err
