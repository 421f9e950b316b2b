"""Ordinary input gives the same store as clean input."""

import zipfile

import pytest

from helpers import (
    assert_holds,
    build,
    cloud,
    interlaced_png,
    members,
    name,
    needs_links,
    preprocess,
    snapshot,
    video,
    write_npz,
    write_tree,
    write_zip,
)

FIRST = {name(1, 1): video(1, 11, 20), name(2, 100): video(2, 3, [5, 0, 9])}
SECOND = {name(3, 120, setup=18): video(3, 2, 0)}
VIDEOS = {**FIRST, **SECOND}
STRAYS = {
    **{
        f"nturgb+d_depth_masked/{name()}/{file}": b"junk"
        for file in ("mm.jpg", ".DS_Store", "Thumbs.db", "._MDepth-00000001.png", "preview.png")
    },
    f"__MACOSX/{name(9)}/MDepth-00000001.png": b"junk",
    f"._{name(9)}.npz": b"junk",
    "a.txt": b"",
}


@pytest.mark.parametrize("write", [write_tree, write_zip])
@pytest.mark.parametrize(
    "files",
    [
        members(VIDEOS),
        {**members(VIDEOS), **STRAYS},
        members(VIDEOS, "a/b/c/{name}/depth/MDepth-{t:08d}.png"),
        members(VIDEOS, "{name}/MDepth-{t}.png"),
        members(VIDEOS, "深度 数据/my files/{name}/MDepth-{t:08d}.png"),
        {path.swapcase(): data for path, data in members(VIDEOS).items()},
        members(VIDEOS, encode=interlaced_png),
        {**members(VIDEOS), **members(VIDEOS, "again/{name}/MDepth-{t}.png", interlaced_png)},
    ],
    ids=["clean", "strays", "nested", "unpadded", "Chinese", "case", "interlaced", "twice"],
)
def test_files_in_a_zip_or_a_tree(tmp_path, files, write):
    source = write(tmp_path / "源 source.ZIP", files)
    assert_holds(build(tmp_path / "存储 store", source), VIDEOS)


def test_a_zip_made_on_windows(tmp_path):
    files = {
        path.replace("/", "\\"): data for path, data in ({**members(VIDEOS), **STRAYS}).items()
    }
    source = write_zip(tmp_path / "a.zip", {**files, "nturgb+d_depth_masked\\": b""})
    assert_holds(build(tmp_path / "store", source), VIDEOS)


@pytest.mark.parametrize("write_second", [write_tree, write_zip])
def test_sources_side_by_side_or_under_one_folder_stay_unchanged(tmp_path, write_second):
    folder = tmp_path / "all"
    sources = (
        write_tree(folder / "s1", members(FIRST)),
        write_second(folder / "s2.zip", members(SECOND)),
    )
    before = snapshot(folder)
    assert_holds(build(tmp_path / "apart", *sources), VIDEOS)
    assert_holds(build(tmp_path / "together", folder, *sources), VIDEOS)
    assert snapshot(folder) == before


def test_a_single_video_folder_also_from_inside(tmp_path, monkeypatch):
    one = {name(): FIRST[name()]}
    monkeypatch.chdir(write_tree(tmp_path / name(), members(one, "MDepth-{t}.png")))
    assert_holds(build(tmp_path / "store", "."), one)


@needs_links
def test_symbolic_links_are_followed_and_loops_are_not(tmp_path):
    tree, links = (
        write_tree(tmp_path / "t", members(FIRST, "{name}/MDepth-{t}.png")),
        tmp_path / "l",
    )
    links.mkdir()
    (links / "tree").symlink_to(tree)
    (links / "loop").symlink_to(links)
    (links / name(7)).symlink_to(tree / name())
    (links / "z.zip").symlink_to(write_zip(tmp_path / "second.zip", members(SECOND)))
    assert_holds(build(tmp_path / "store", links), {**VIDEOS, name(7): FIRST[name()]})


def test_unmasked_depth_works_with_a_note(tmp_path):
    source = write_tree(tmp_path / "full", members(FIRST, "{name}/Depth-{t:08d}.png"))
    result = preprocess(tmp_path / "store", source)
    assert result.status == 0
    assert "papers use masked depth" in result.err
    assert_holds(tmp_path / "store", FIRST)


def test_a_zips_directory_is_not_read_again_for_each_part(tmp_path, source, monkeypatch):
    opened, plain = [], zipfile.ZipFile.__init__
    monkeypatch.setattr(zipfile.ZipFile, "__init__", lambda *args: opened.append(plain(*args)))
    build(tmp_path, source)
    assert len(opened) <= 3 < len(list(tmp_path.glob("parts/0*")))


@pytest.mark.parametrize("way", ["together", "later", "to a store of legacy files", "from stores"])
def test_masked_and_unmasked_depth_never_share_a_store(tmp_path, way):
    masked = write_tree(tmp_path / "masked", members(FIRST))
    full = write_tree(tmp_path / "full", members(SECOND, "{name}/Depth-{t}.png"))
    sources = [masked, full]
    if way == "to a store of legacy files":
        masked = write_npz(tmp_path, name(), [cloud(image) for image in video(0)])
    if way == "from stores":
        sources = [build(each.with_suffix(".zarr"), each).path for each in sources]
    elif way != "together":
        sources = [full]
        build(tmp_path / "store", masked)
    before = snapshot(tmp_path / "store")
    result = preprocess(tmp_path / "store", *sources)
    assert (result.status, "A store holds one kind" in result.err) == (1, True)
    assert snapshot(tmp_path / "store") == before
