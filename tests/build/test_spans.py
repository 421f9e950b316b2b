"""Spans of long recordings: what their numbers count, copies of them, and what they cost."""

import builtins
import os

import numpy as np
import pytest
from PIL import Image

from ntukit._store.manifest import read_manifest

from helpers import assert_holds, cli, preprocess, snapshot, video, write_zip
from recordings import CAMERA_FLAGS, FORMS

MAPS = video(0, 20, 50)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in" / "a").mkdir(parents=True)
    return tmp_path / "in"


def write_frames(names):
    for image, name in zip(MAPS, names):
        Image.fromarray(image).save(f"in/a/{name}.png")


def run(rows, *flags, source="in", out="s"):
    with open("t.csv", "w") as file:
        file.write(f"path,name,first_frame,last_frame,label\n{rows},0\n")
    return preprocess(out, source, "--table", "t.csv", *CAMERA_FLAGS, *flags)


def stored_span(store, name="x"):
    row = read_manifest(store).rows.videos[name]
    return row["path"], row.get("first_frame"), row.get("last_frame")


@pytest.mark.parametrize("names", [range(1, 21), range(0, 40, 2), np.arange(20) / 8 + 100])
def test_in_a_folder_that_does_not_count_from_0_a_span_needs_spans_in(tmp_path, names):
    write_frames([f"{name:.3f}" if name % 1 or name >= 100 else name for name in names])
    result = run("a,x,2,5")
    assert (result.status, "--spans-in numbers" in result.err) == (1, True)
    assert not (tmp_path / "s").exists()
    run("a,x,2,5", "--spans-in=places")
    assert_holds("s", {"x": MAPS[2:6]})


@pytest.mark.parametrize(
    ("span", "places"),
    [("104,110", (2, 5)), ("103,111", (2, 5)), (",102", (0, 1)), ("136,", (18, 19))],
)
def test_a_span_in_file_numbers_is_stored_in_places(tmp_path, folder, span, places):
    write_frames(range(100, 140, 2))
    for source, out in (("in", "s"), ("s", "copy")):
        assert run(f"a,x,{span}", "--spans-in=numbers", source=source, out=out).status == 0
        assert_holds(out, {"x": MAPS[places[0] : places[1] + 1]})
        assert stored_span(tmp_path / out) == ("a", *places)
        assert cli("verify", out, "--against", "in", "--workers=1").status == 3
    assert "--spans-in" in run(f"a,x,{span}", source="s", out="other").err
    (folder / "a").rename(folder / "b")
    assert run(f"a,x,{span}", "--spans-in=numbers").status == 0
    assert run(f"a,x,{span}", "--spans-in=places").status == 1
    assert stored_span(tmp_path / "s") == ("a", *places)


@pytest.mark.parametrize("span", ["2,5", "130,140", "101,101"])
def test_file_numbers_that_the_folder_lacks_are_refused(span):
    write_frames(range(100, 140, 2))
    assert "its files have numbers from 100 to 138" in run(f"a,x,{span}", "--spans-in=numbers").err


@pytest.mark.parametrize(
    ("row", "places"),
    [("a,x,5,10", (5, 10)), ("a,x,8,15", (8, 15)), ("long,x,1,2", (6, 7)), ("long,x,,", (5, 15))],
)
def test_a_span_of_a_store_counts_the_frames_of_what_its_path_names(tmp_path, row, places):
    write_frames(range(20))
    run("a,long,5,15")
    assert run(row, source="s", out="cut").status == 0
    assert_holds("cut", {"x": MAPS[places[0] : places[1] + 1]})
    assert stored_span(tmp_path / "cut") == ("a", *places)
    assert cli("verify", "cut", "--against", "in", "--workers=1").status == 3


@pytest.mark.parametrize("row", ["a,x,4,10", "a,x,8,16", "a,x,8,", "a,x,,"])
def test_frames_that_a_store_lacks_are_not_cut_from_it(row):
    write_frames(range(20))
    run("a,long,5,15")
    assert "no store has" in run(row, source="s", out="cut").err


@pytest.mark.parametrize("row", ["a.npy,x,4,7", "a.npy,x,,", "b.npy,x,0,9"])
def test_without_its_file_a_changed_row_never_passes_for_the_stored_one(tmp_path, row):
    np.save("in/a.npy", MAPS)
    run("a.npy,x,0,9")
    os.remove("in/a.npy")
    before, result = snapshot(tmp_path / "s"), run(row)
    assert (result.status, "from another path or span" in result.err) == (1, True)
    assert snapshot(tmp_path / "s") == before


@pytest.mark.parametrize("form", ["npz of floats", "mat", "npy in a zip", "npy", "h5"])
def test_many_spans_read_their_recording_once(tmp_path, folder, monkeypatch, form):
    """And once more for the trial that comes before every build."""
    (ending, save), source, maps = FORMS[form.partition(" in")[0]], folder, video(0, 400, 400)
    save(path := folder / f"b{ending}", maps)
    if "zip" in form:
        source = path = write_zip(tmp_path / "a.zip", {path.name: path.read_bytes()})
    sizes, plain_open = [], builtins.open

    def counting_open(name, *args, **options):
        file = plain_open(name, *args, **options)
        if str(name) == str(path):
            read, readinto = file.read, file.readinto
            file.read = lambda *size: sizes.append(len(data := read(*size))) or data
            file.readinto = lambda room: sizes.append(count := readinto(room)) or count
        return file

    for opener in ("builtins.open", "io.open"):
        monkeypatch.setattr(opener, counting_open)
    run(",0\n".join(f"b{ending},v{t},{t},{t + 3}" for t in range(0, 400, 4)), source=source)
    assert_holds("s", {f"v{t}": maps[t : t + 4] for t in range(0, 400, 4)})
    assert 0.9 < sum(sizes) / path.stat().st_size < 2.5


def test_many_spans_list_their_folder_once_for_each_part(folder, monkeypatch):
    write_frames(range(20))
    listed, listdir = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: listed.append(str(path)) or listdir(path))
    spans = [(first, last) for last in range(20) for first in range(last)]
    assert run(",0\n".join(f"a,,{first},{last}" for first, last in spans)).status == 0
    assert listed.count(str(folder / "a")) == 2 + 12  # to find them, for the trial, and the parts
