"""A store as the source of another."""

import json

import numpy as np
import pytest

import ntukit

from helpers import (
    assert_holds,
    build,
    cli,
    flip,
    members,
    name,
    preprocess,
    stream_file,
    video,
    write_zip,
    zip_folder,
)
from servers import web_server

LOSSY = ["--depth-step-mm", 8, "--max-points", 500]
CAMERA = ["--intrinsics", 60, 60, 32, 24]


def content(store):
    """What docs/format.md says that a manifest tells of a store's videos."""
    manifest = json.loads((store.path / "zarr.json").read_text())["attributes"]["ntukit"]
    lists = ("videos", "checksums", "source_bytes")
    videos = sorted(row for part in manifest.pop("parts") for row in zip(*map(part.get, lists)))
    return manifest, videos


@pytest.fixture(scope="module")
def lossy(source, tmp_path_factory):
    return build(tmp_path_factory.mktemp("lossy") / "store", source, *LOSSY)


@pytest.fixture
def recordings(tmp_path):
    for seed, key in enumerate("abc"):
        np.save(tmp_path / f"{key}.npy", video(seed))
    (tmp_path / "t.csv").write_text("path,label\na.npy,wave\nb.npy,sit\nc.npy,jump\n")
    flags = ["--table", tmp_path / "t.csv", *CAMERA, "--depth-unit-mm", 0.25]
    return build(tmp_path / "own", tmp_path, *flags)


@pytest.mark.parametrize("flags", [[], LOSSY, ["--encoding", "xyz"]], ids=str)
def test_it_gives_what_the_original_files_give(store, source, tmp_path, flags):
    copy = build(tmp_path / "copy", store.path, *flags)
    assert content(copy) == content(build(tmp_path / "direct", source, *flags))
    assert "Already stored: 13 videos" in preprocess(copy.path, store.path, *flags).out


def test_a_zip_a_url_and_an_open_store_are_sources(store, videos, tmp_path):
    assert_holds(build(tmp_path / "a", zip_folder(store.path, tmp_path / "s.zip")), videos)
    with web_server(store.path) as web:
        assert_holds(
            ntukit.preprocess(ntukit.open_store(web.url), tmp_path / "b", workers=2), videos
        )
        result = cli("verify", tmp_path / "b", "--against", web.url, "--workers", 1)
    assert (result.status, "only its frames were compared" in result.out) == (3, True)


def test_a_subset_and_then_the_rest(store, source, videos, tmp_path):
    (tmp_path / "two.list").write_text("\n".join(store.names[:2]))
    subset = build(tmp_path / "s", store.path, "--videos", tmp_path / "two.list", store.names[5])
    assert_holds(subset, {key: videos[key] for key in (*store.names[:2], store.names[5])})
    assert_holds(build(subset.path, store.path, source), videos)
    assert "only source" in preprocess(tmp_path / "t", source, "--videos", store.names[0]).err
    assert "has no video" in preprocess(tmp_path / "t", store.path, "--videos", name(9)).err


def test_the_copy_of_a_lossy_store_says_that_it_is_lossy(lossy, source, tmp_path):
    copy = build(tmp_path / "copy", lossy.path)
    assert content(copy) == content(lossy)
    assert "store is lossy" in cli("verify", copy.path, "--against", source, "--workers", 1).out
    fewer = build(tmp_path / "fewer", lossy.path, "--max-points", 100)
    facts = json.loads(cli("info", fewer.path, "--json").out)
    assert (facts["depth_step_mm"], facts["max_points"], facts["lossless"]) == (8, 100, False)


@pytest.mark.parametrize(
    "flags", [["--depth-step-mm", 4], ["--max-points", 501], ["--encoding", "xyz"], ["beside"]]
)
def test_it_never_passes_for_a_better_one(lossy, store, tmp_path, flags):
    result = preprocess(
        tmp_path / "out", lossy.path, *([store.path] if "beside" in flags else flags)
    )
    assert ("would claim what it does not hold" in result.err, result.status) == (True, 1)
    assert not (tmp_path / "out").exists()


def test_it_cannot_be_added_to_a_lossless_store(lossy, tmp_path):
    other = build(tmp_path / "out", write_zip(tmp_path / "s.zip", members({name(9): video(0)})))
    assert "cannot take videos with other settings" in preprocess(other.path, lossy.path).err


def test_a_second_copy_repairs_a_store_and_a_damaged_source_is_named(
    store, own_store, videos, tmp_path
):
    flip(stream_file(own_store, store.names[0]), 99)
    result = preprocess(tmp_path / "out", own_store.path)
    assert f"{store.names[0]} of {own_store.path}: " in result.err
    assert list(build(tmp_path / "next", tmp_path / "out").missing) == [store.names[0]]
    assert_holds(build(own_store.path, store.path), videos)


def test_a_tables_classes_keep_their_numbers(recordings, tmp_path):
    subset = build(tmp_path / "subset", recordings.path, "--videos", "a")
    assert (subset.names, subset["a"].label) == (["a"], recordings["a"].label)
    np.testing.assert_array_equal(subset["a"].points(1), recordings["a"].points(1))
    assert content(build(tmp_path / "copy", recordings.path)) == content(recordings)


def test_a_table_chooses_and_labels_a_stores_videos(recordings, store, tmp_path):
    table = tmp_path / "new.csv"
    table.write_text("path,label\nc.npy,0\nb,1\n")
    subset = build(tmp_path / "subset", recordings.path, "--table", table)
    assert {key: subset[key].label for key in subset} == {"b": 1, "c": 0}
    np.testing.assert_array_equal(subset["c"].points(1), recordings["c"].points(1))
    assert (
        "another camera"
        in preprocess(tmp_path / "x", recordings.path, "--table", table, *CAMERA).err
    )

    table.write_text(f"path,label\n{store.names[2]},wave\n")
    assert "needs a camera" in preprocess(tmp_path / "x", store.path, "--table", table).err
    own = build(tmp_path / "x", store.path, "--table", table, *CAMERA)
    np.testing.assert_array_equal(own[store.names[2]].depth(1), store[store.names[2]].depth(1))
    clouds = build(tmp_path / "y", store.path, "--table", table, *CAMERA, "--encoding", "xyz")
    np.testing.assert_allclose(*(each[own.names[0]].points(1) for each in (clouds, own)), atol=1e-6)


def test_a_copy_in_another_unit_takes_no_step_in_millimetres(recordings, tmp_path):
    result = preprocess(tmp_path / "copy", recordings.path, "--depth-step-mm=8")
    assert (result.status, "must be 1 for depth in units of 0.25 mm" in result.err) == (1, True)


def test_a_table_keeps_the_unit_of_a_store_of_legacy_clouds(source, tmp_path):
    clouds = build(tmp_path / "clouds", source, "--encoding=xyz")
    (tmp_path / "t.csv").write_text(f"path,label\n{name()},wave\n")
    own = build(tmp_path / "own", clouds.path, "--table", tmp_path / "t.csv")
    np.testing.assert_array_equal(own[name()].points(1), clouds[name()].points(1))
