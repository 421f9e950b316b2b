"""Recordings as cameras save them: invalid values, floats, clouds of any shape, and spans."""

import io
import re
import struct

import numpy as np
import pytest
import scipy.io

import ntukit

from helpers import (
    assert_holds,
    assert_same_array,
    cli,
    flip,
    preprocess,
    stream_file,
    video,
    write_zip,
)
from recordings import CAMERA_FLAGS, DEPTH_FORMS, FORMS, INTRINSICS, pcd

MAPS = video(0, 9)
CLOUDS = np.random.default_rng(0).integers(1, 999, (3, 48, 3)).astype(np.float32)


@pytest.fixture(autouse=True)
def take(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in" / "a").mkdir(parents=True)
    return tmp_path / "in" / "a"


def run(*flags, rows="a.npy,0", header="path,label", out="s", source="in", encoding="utf-8"):
    with open("t.csv", "w", encoding=encoding) as file:
        file.write(f"{header}\n{rows}\n")
    return preprocess(out, source, "--table", "t.csv", *flags)


def why_to_keep(store="s"):
    status, said, _ = cli("verify", store, "--against", "in", "--workers=1")
    assert status == 3, said
    return said


def clouds_of(store):
    return np.array([ntukit.open_store(store)["a"].points(t) for t in range(3)])


@pytest.mark.parametrize(
    ("value", "dtype", "unit"), [(65535, "u2", 1), (32767, "i2", 1), (65.535, "f4", 1000)]
)
def test_a_cameras_largest_value_is_named_and_can_be_left_out(value, dtype, unit):
    np.save("in/a.npy", np.where(MAPS, MAPS / unit, value).astype(dtype))
    flags = *CAMERA_FLAGS, f"--depth-unit-mm={unit}"
    assert f"--invalid {value}. This concerns 1 video: a." in run(*flags, out="raw").err
    assert "--invalid" not in run(*flags, f"--invalid={value}").err
    assert "the value of --invalid in" in why_to_keep()
    assert preprocess("copy", "raw", f"--invalid={value}").status == 0
    flip(stream_file(ntukit.open_store("s"), "a"), 99)
    assert "1 of them now repaired" in run(*flags).out  # It remembers the value.
    assert "two different contents" in run(*flags, f"--invalid={value}", out="raw").err
    for store in ("s", "copy"):
        assert_holds(store, {"a": MAPS})


def test_a_negative_marker_needs_the_flag_and_one_that_never_occurs_loses_nothing():
    np.save("in/a.npy", np.where(MAPS, MAPS.astype(int), -1))
    assert "or give --invalid" in run(*CAMERA_FLAGS).err
    run(*CAMERA_FLAGS, "--invalid", "-1")
    assert_holds("s", {"a": MAPS})
    np.save("in/a.npy", MAPS)
    run(*CAMERA_FLAGS, "--invalid=7", out="whole")
    assert cli("verify", "whole", "--against", "in", "--workers=1").status == 0


def test_float_metres_are_rounded_alike_in_a_store_and_in_memory():
    metres = np.where(MAPS, MAPS / 1000 + 0.0003, np.nan).astype(np.float32)
    metres[0][MAPS[0] == 0], metres[2], metres[2, 0, 0] = np.inf, np.nan, 0.0001
    np.save("in/a.npy", metres)
    assert "by up to 0.3 mm" in run(*CAMERA_FLAGS, "--depth-unit-mm=1000").err
    assert_holds("s", {"a": MAPS * (np.arange(9) != 2)[:, None, None]})
    assert "the unrounded depth" in why_to_keep()
    camera = ntukit.Camera(**dict(zip(("fx", "fy", "cx", "cy"), INTRINSICS)))
    config = {"frames_per_clip": 5, "num_points": 9, "camera": camera}
    found = ntukit.sample_video(metres, config, name="a", depth_unit_mm=1000)["points"]
    assert_same_array(found, ntukit.ClipSampler("s", config).sample_batch([0]))


def test_points_at_the_origin_are_named_and_can_be_left_out():
    np.save("in/a.npy", np.concatenate([CLOUDS * 0, CLOUDS * (1, 1, 0)], axis=1))
    assert re.search(r"up to 50.0% .* origin .* --invalid 0", run(out="raw").err)
    assert "origin" not in run("--invalid=0").err
    assert (clouds_of("s") == CLOUDS * (1, 1, 0)).all()
    assert (clouds_of("raw").shape[1], "--invalid" in why_to_keep()) == (96, True)


def test_a_video_in_memory_warns_of_both():
    config = {"frames_per_clip": 1, "camera": ntukit.Camera(fx=9, fy=9, cx=32, cy=24)}
    with pytest.warns(ntukit.NtukitWarning, match="hold 65535"):
        ntukit.sample_clip(np.full((1, 48, 64), 65535), config)
    with pytest.warns(ntukit.NtukitWarning, match=r"points at \(0, 0, 0\)"):
        ntukit.sample_clip(CLOUDS * (np.arange(48) > 9)[:, None], {"frames_per_clip": 1})


def with_fields(cloud):
    return np.rec.fromarrays([cloud[:, 0], *cloud.T], names="red,x,y,z")


SHAPES = {
    "NaN": (lambda x: np.vstack([[(np.nan, 1, 1), (1, 1, np.inf)], x]), "NaN or infinity"),
    "grid": (lambda x: np.vstack([x, 0 * x[:8]]).reshape(7, 8, 3), "the points' pixels"),
    "colour": (lambda x: np.hstack([x, x * np.nan]), "more columns"),
    "8 integers": (lambda x: np.tile(x, 3)[:, :8].astype(int), "more columns"),
    "fields": (with_fields, "the property 'red'"),
    "int16": (lambda x: x.astype(">i2"), None),
}


@pytest.mark.parametrize("stacked", [False, True])
@pytest.mark.parametrize("flags", [(), ("--intrinsics", 460, 460, 320, 240)])
@pytest.mark.parametrize("shape", SHAPES)
def test_clouds_of_any_shape_give_their_points(take, shape, flags, stacked):
    reshape, loss = SHAPES[shape]
    frames = [reshape(cloud) for cloud in CLOUDS]
    for path, values in {"../a": np.stack(frames)}.items() if stacked else enumerate(frames):
        np.save(take / f"{path}.npy", values)
    assert run(*flags, rows="a.npy,0" if stacked else "a,0").status == 0
    assert_same_array(clouds_of("s"), CLOUDS)
    status, said, _ = cli("verify", "s", "--against", "in", "--workers=1")
    assert (status, (loss or "safe to delete") in said) == (3 if loss else 0, True)


def test_a_narrow_map_stays_depth_if_the_camera_says_so():
    np.save("in/a.npy", maps := video(0, 2, 99, (40, 8)))
    run("--intrinsics", 9, 9, 4, 20)
    assert_holds("s", {"a": maps})
    np.save("in/a.npy", MAPS)
    assert "(320, 240) lies outside them" in run("--intrinsics", 9, 9, 320, 240, out="t").err


def test_an_organised_pcd_has_no_point_at_nan_or_0(take):
    for t, cloud in enumerate(CLOUDS):
        data = pcd(np.vstack([cloud, [[0] * 3, [np.nan] * 3]]))
        (take / f"{t}.pcd").write_bytes(data.replace(b"50\nHEIGHT 1", b"25\nHEIGHT 2"))
    run(rows="a,0")
    assert_same_array(clouds_of("s"), CLOUDS)


def test_a_mat_file_of_whole_numbers_beside_an_object():
    def element(kind, data):
        return struct.pack("<II", kind, len(data)) + data + bytes(-len(data) % 8)

    scipy.io.savemat(file := io.BytesIO(), {"p": CLOUDS.transpose(1, 2, 0).astype(np.uint16)})
    fields = element(6, struct.pack("<II", 17, 0)) + element(1, b"taken") + element(1, b"MCOS")
    with open("in/a.mat", "wb") as mat:
        mat.write(file.getvalue() + element(14, fields))
    run(rows="a.mat,0")
    assert_same_array(clouds_of("s"), CLOUDS)
    assert "a MATLAB object" in why_to_keep()


SPANS = "path,label,name,first_frame,last_frame"


@pytest.mark.parametrize("form", DEPTH_FORMS)
def test_rows_are_spans_of_one_recording(take, form):
    ending, save = FORMS[form]
    save(take / f"b{ending}", MAPS)
    rows = "\n".join(f"a/b{ending},0,{cells}" for cells in ("x,2,4", ",,0", ",7,", "late,5,9"))
    status, _, said = run(*CAMERA_FLAGS, rows=rows, header=SPANS)
    assert (status, "row 5): it has frames 0 to 8, and its span has frame 9" in said) == (1, True)
    assert_holds("s", {"x": MAPS[2:5], "a/b_0-0": MAPS[:1], "a/b_7-end": MAPS[7:]})


def test_a_span_is_kept_checked_and_cut_once():
    np.save("in/a.npy", MAPS)
    run(*CAMERA_FLAGS, out="whole")
    for source, out in (("in", "s"), ("s", "s"), ("s", "again"), ("whole", "cut")):
        assert (
            run(*CAMERA_FLAGS, rows="a.npy,0,,2,4", header=SPANS, source=source, out=out).status
            == 0
        )
        assert_holds(out, {"a": MAPS[2:5]})
    assert "two different contents" in run(rows="a.npy,0,,2,5", header=SPANS).err
    assert "the frames outside a row's span" in why_to_keep()


@pytest.mark.parametrize("form", ["npy", "h5", "PNGs"])
def test_only_a_span_must_keep_to_the_limits(take, monkeypatch, form):
    from ntukit._build import limits

    ending, save = FORMS[form]
    save(take / f"b{ending}", MAPS)
    monkeypatch.setattr(limits, "VIDEO_FRAMES", limits.Limit(2, "frames"))
    if form != "h5":  # Its chunks are larger.
        monkeypatch.setattr(limits, "ARRAY_BYTES", limits.Limit(MAPS[:2].nbytes, "bytes"))
    run(*CAMERA_FLAGS, rows=f"a/b{ending},0,x,7,8", header=SPANS)
    assert_holds("s", {"x": MAPS[7:]})


def test_rows_that_share_a_recording_are_told_of_spans():
    np.save("in/a.npy", MAPS)
    said = run(*CAMERA_FLAGS, rows="a.npy,0,x\na.npy,1,y", header="path,label,name").err
    assert "add the columns first_frame and last_frame.\n  a.npy: x, y" in said
    assert "give first_frame and last_frame" in run(rows="a.npy,0\na.npy,1").err
    assert (
        "'start' looks like a span"
        in run(rows="a.npy,0,3", header="path,label,start,last_frame").err
    )


@pytest.mark.parametrize(
    ("word", "encoding"),
    [("挥手", "gbk"), ("挥手", "utf-8"), ("걷기", "cp949"), ("表示", "cp932"), ("été", "cp437")],
)
def test_a_table_and_a_zip_in_a_countrys_own_encoding(tmp_path, word, encoding):
    np.save(file := io.BytesIO(), MAPS)
    stand_in = "Q" * len(raw := word.encode(encoding))
    path = write_zip(tmp_path / "a.zip", {f"{stand_in}/a.npy": file.getvalue()})
    path.write_bytes(path.read_bytes().replace(f"{stand_in}/a".encode(), raw + b"/a"))
    table = {"rows": f"{word}/a.npy,{word}", "source": path, "encoding": encoding}
    assert encoding == "utf-8" or "--table-encoding" in run(*CAMERA_FLAGS, **table, out="x").err
    assert run(*CAMERA_FLAGS, "--table-encoding", encoding, **table).status == 0
    assert_holds("s", {f"{word}/a": MAPS})
    assert cli("verify", "s", "--against", path, "--workers=1").status == 0


def test_bad_flags_give_the_way_on(take):
    assert "y down. So give 72" in run("--intrinsics", 70, -72, 32, 24).err
    assert "--table-encoding x is no known encoding" in run("--table-encoding=x").err
    (take / "b.mkv").touch()
    for result in (run(source=take / "b.mkv"), preprocess("s", take)):
        assert "b.mkv: this is a video file" in result.err


def test_a_list_in_another_encoding_is_told_so(tmp_path):
    np.save("in/a.npy", MAPS)
    run(*CAMERA_FLAGS, rows="a.npy,0,걷기", header="path,label,name")
    (tmp_path / "a.list").write_text("걷기 9\r\n", "cp949")
    with pytest.raises(ValueError, match="save the list as UTF-8"):
        ntukit.ClipSampler("s", None, "a.list")
