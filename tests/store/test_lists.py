import numpy as np
import pytest

import ntukit

from helpers import cli, name, video
from recordings import INTRINSICS

A, B = name(2, 1), name(1, 2)


def select(store, config, path, data):
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return ntukit.ClipSampler(store, config, path).videos


@pytest.mark.parametrize(
    "data",
    [
        f"{A} 26\n{B} 14\n{A} 26\n",
        f"\ufeff{A} 26\r\n{B} 14\r\n\ufeff{A} 26",
        f"\n{A}\t26\n\n  {B}   14  \n# a comment\n{A}\xa026\n\n",
        f"{A}.npz 26\n{B}.skeleton\n{A.lower()}\n",
        f"{A}\r{B}\r{A}\r",
        f'"{A}",26\n{B};14;\n,\n{A},26.0\n',
        f"data/{A}.npz 26\nC:\\ntu\\{B} 14\n{A}/\n",
        f"{A} 26\n{B} 14\n{A} 26\n".encode("utf-16"),
        f"{A}_rgb 26 0\n{B}_rgb 14 1\n{A}_rgb 26 0\n",
        f"{A} 1 26\n{B} 2 14\n{A} 1 26\n",
        f"drink water/{A}_rgb.avi\nD:\\my data\\{B}.skeleton.npy 14\n{A}/{A}_rgb.mp4\n",
        f"# 列表\n{A}\n{B}\n{A}\n".encode("gbk"),
        f"video_name,label\n{A},drink water\n{B}_rgb.avi,Eat_meal/snack\n{A}/depth\n",
        f"0 {A} 26\n1 {B} 14\n0 {A} 26\n",
    ],
    ids=[
        "clean",
        "Windows",
        "spaces",
        "extensions",
        "names",
        "CSV",
        "paths",
        "UTF-16",
        "labels",
        "actions",
        "folders",
        "GBK",
        "class names",
        "labels first",
    ],
)
def test_a_list_selects_in_order_with_repeats(store, config, tmp_path, data):
    assert select(store, config, tmp_path / "a.list", data) == [A, B, A]


def test_every_bad_line_is_reported_with_its_number(store, config, tmp_path):
    lines = [
        f"{A} 26",
        "",
        f"{name(9)} 10",
        f"{B} 15",
        "hello",
        f"{A} {B}",
        f"{A},{B}",
        f"{A} 26 9",
    ]
    with pytest.raises(ValueError, match=r"a\.list has 6 bad lines") as caught:
        select(store, config, tmp_path / "a.list", "\n".join(lines))
    assert f"line 3: the store has no video {name(9)}" in str(caught.value)
    assert f"line 4: {B} has 15 frames here and 14 in the store" in str(caught.value)
    assert "line 5: 'hello' is not" in str(caught.value)


def test_an_empty_list_is_refused(store, config, tmp_path):
    with pytest.raises(ValueError, match="lists no video"):
        select(store, config, tmp_path / "a.list", "\n")


def test_a_column_of_labels_is_taken_as_labels(store, config, tmp_path):
    assert select(store, config, tmp_path / "a.list", f"{A} 0\n{B} 1\n") == [A, B]


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (f"{A} 26\n{B} 1\n{A} 26", f"line 2: {B} has 1 frames here and 14 in the store"),
        (f"{A} 0\n{B} 14\n{A} 0", f"line 2: {B} has the label 14 here and 1 in the store"),
        (f"{A} 25 0\n{B} 14 1", f"line 1: {A} has 25 frames here"),
        (f"{A} 1 0\n{B} 2 1", f"line 1: {A} has [01] frames here"),
        (f"{A} 26 26", f"line 1: {A} has the label 26 here"),
        (f"{A},eat meal", "line 1: .* is not `name`"),
        (f"{A}_{B}", "line 1: .* is not `name`"),
    ],
)
def test_a_label_and_a_frame_count_never_pass_for_each_other(store, config, tmp_path, text, fault):
    with pytest.raises(ValueError, match=fault):
        select(store, config, tmp_path / "a.list", text)


OWN = ["a", "a 6", "b", "b 2", "c", "d #1", "v1", "e,", "7 b", "aux", "f.left", "f", "f.right/g"]
OWN += ["g", "g 1"]


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    folder, maps = tmp_path_factory.mktemp("own"), video(0, 6)
    lines = ["path,label,name", *(f'{i}.npy,0,"{each}"' for i, each in enumerate(OWN))]
    for i in range(len(OWN)):
        np.save(folder / f"{i}.npy", maps)
    (folder / "t.csv").write_text("\n".join(lines))
    return ntukit.preprocess(
        folder, folder / "s", table=folder / "t.csv", intrinsics=INTRINSICS, workers=1
    )


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ("c\na 6\n", 'may mean "a 6" or "a"'),
        ("c 6\na 6\n", 'may mean "a 6" or "a"'),
        ('c 6\n"a 6" 6\n', ["c", "a 6"]),
        ('"a 6"\n"a" 6\n', ["a 6", "a"]),
        ("b 2\n7 b\n", ["b 2", "7 b"]),
        ("# all\nd #1 # good\nc # fine\nv1.npy\ne,\n", ["d #1", "c", "v1", "e,"]),
        ("c 6# good\nf# too\nv1.npz\n", ["c", "f", "v1"]),
        ("g 1\nc 6\n", ["g 1", "c"]),
        ("a 6\n", 'may mean "a 6" or "a"'),
        ("c\nb 1\n", "b has 1 frames here"),
        ("c #2\n", "no video c #2"),
        ("c#d\n", "no video c#d"),
        ("v1.2\n", "no video v1.2"),
        ("c.left\n", "no video c.left"),
    ],
)
def test_a_line_never_selects_another_video(own, config, tmp_path, data, expected):
    if isinstance(expected, list):
        assert select(own, config, tmp_path / "l", data) == expected
    else:
        with pytest.raises(ValueError, match=expected):
            select(own, config, tmp_path / "l", data)


@pytest.mark.parametrize("names", [OWN, *([each] for each in OWN)], ids=str)
def test_an_exported_list_names_the_exported_videos(own, config, tmp_path, names):
    assert cli("export", own.path, "--out", tmp_path, "--format=npz", "--videos", *names)[0] == 0
    assert ntukit.ClipSampler(own, config, tmp_path / "videos.list").videos == names
    assert (tmp_path / "%61ux.npz").exists() == ("aux" in names)


def test_any_bytes_may_follow_the_hash_of_a_comment(tmp_path, config):
    np.save(tmp_path / "a.npy", video(0, 9))
    (table := tmp_path / "t.csv").write_text("path,label\na.npy,0\n")
    own = ntukit.preprocess(tmp_path, tmp_path / "s", table=table, intrinsics=INTRINSICS, workers=1)
    data = "a 9 #挥手\n".encode("gbk") + b"# \x0c \xc2\x85 \xff b\na #2 is good\n"
    assert select(own, config, tmp_path / "l", data) == ["a", "a"]
    with pytest.raises(ValueError, match="no video a #2"):
        select(own, config, tmp_path / "l", "a #2 9")
