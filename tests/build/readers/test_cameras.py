"""Recordings as cameras save them: invalid values, floats, clouds of any shape, and spans."""

import io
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
    ragged,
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


def assert_verifies(store="s"):
    status, said, _ = cli("verify", store, "--against", "in", "--workers=1")
    assert (status, "all as the build makes them" in said) == (3, True), said


def clouds_of(store):
    return np.array([ntukit.open_store(store)["a"].points(t) for t in range(3)])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_marker_that_was_converted_to_centimetres_is_no_point(dtype):
    maps = (np.where(MAPS, MAPS, 65535) / 10).astype(dtype)
    np.save("in/a.npy", maps)
    run(*CAMERA_FLAGS, "--depth-unit-mm=10")
    run(*CAMERA_FLAGS, "--depth-unit-mm=10", "--invalid=none", out="raw")
    assert ntukit.open_store("raw")["a"].depth(0).all()
    assert np.array_equal(ntukit.open_store("s")["a"].depth(0) > 0, MAPS[0] > 0)
    camera = ntukit.Camera(**dict(zip(("fx", "fy", "cx", "cy"), INTRINSICS)))
    assert np.array_equal(camera.unproject(maps[0], depth_unit_mm=10), clouds_of("s")[0])


@pytest.mark.parametrize(
    ("value", "dtype", "unit"), [(65535, "u2", 1), (32767, "i2", 1), (65.535, "f4", 1000)]
)
def test_a_cameras_largest_value_is_no_point_unless_it_is_kept(value, dtype, unit):
    np.save("in/a.npy", np.where(MAPS, MAPS / unit, value).astype(dtype))
    flags, kept = (
        (*CAMERA_FLAGS, f"--depth-unit-mm={unit}"),
        np.where(MAPS, MAPS, round(value * unit)),
    )
    run(*flags)
    run(*flags, "--invalid=none", out="raw")
    assert preprocess("copy", "raw", f"--invalid={value}").status == 0
    assert preprocess("raw copy", "raw").status == 0
    for store, maps in {"s": MAPS, "copy": MAPS, "raw": kept, "raw copy": kept}.items():
        flip(stream_file(ntukit.open_store(store), "a"), 99)
        assert "1 of them now repaired" in run(*flags, out=store).out  # It remembers the option.
        assert_holds(store, {"a": maps})
        assert_verifies(store)
    assert "two different contents" in run(*flags, f"--invalid={value}", out="raw").err
    assert "two different contents" in run(*flags, "--invalid=none").err


def test_a_copy_does_not_apply_invalid_again_to_rounded_depth():
    np.save("in/a.npy", np.where(MAPS, 7.9997, 8).astype(np.float32))
    run(*CAMERA_FLAGS, "--depth-unit-mm=1000", "--invalid=8")
    for out, flags in {
        "copy": (),
        "again": ("--invalid=8",),
        "fewer": ("--max-points=999",),
    }.items():
        preprocess(out, "s", *flags)
        assert_holds(out, {"a": np.where(MAPS, 8000, 0).astype(np.uint16)})
        assert cli("verify", out, "--against", "s", "--workers=1").status == 3


def test_a_negative_marker_needs_the_flag_and_65535_stays_no_point():
    maps = np.where(MAPS, MAPS.astype(int), -1)
    maps[0][MAPS[0] == 0] = 65535
    np.save("in/a.npy", maps)
    assert "or give --invalid" in run(*CAMERA_FLAGS).err
    run(*CAMERA_FLAGS, "--invalid", "-1")
    assert_holds("s", {"a": MAPS})


def test_float_metres_are_rounded_alike_in_a_store_and_in_memory():
    metres = np.where(MAPS, MAPS / 1000 + 0.0003, np.nan).astype(np.float32)
    metres[0][MAPS[0] == 0], metres[2], metres[2, 0, 0] = np.inf, np.nan, 0.0001
    np.save("in/a.npy", metres)
    assert "rounded to the store's unit of 1 mm" in run(*CAMERA_FLAGS, "--depth-unit-mm=1000").err
    assert_holds("s", {"a": MAPS * (np.arange(9) != 2)[:, None, None]})
    assert_verifies()
    camera = ntukit.Camera(**dict(zip(("fx", "fy", "cx", "cy"), INTRINSICS)))
    config = {"frames_per_clip": 5, "num_points": 9, "camera": camera}
    found = ntukit.sample_video(metres, config, name="a", depth_unit_mm=1000)["points"]
    assert_same_array(found, ntukit.ClipSampler("s", config).sample_batch([0]))


@pytest.mark.parametrize("marker", [(0, 0, 0), (7, 9, 65535), (1, 2, 65.535)])
def test_several_points_at_the_origin_or_at_65535_are_left_out(marker):
    flat = CLOUDS * np.float32([1, 1, 0])
    clouds = np.concatenate([np.tile(np.float32(marker), (3, 2, 1)), flat], axis=1)
    config = {"frames_per_clip": 1, "clip_stride": 1, "num_points": 50, "normalize": "none"}
    np.save("in/a.npy", clouds)
    for out, invalid, expected in (("s", None, flat), ("raw", "none", clouds)):
        run(*([f"--invalid={invalid}"] if invalid else []), out=out)
        assert_same_array(clouds_of(out), expected)
        found = ntukit.sample_video(clouds, config, name="a", invalid=invalid)["points"]
        assert_same_array(found, ntukit.ClipSampler(out, config).sample_batch(range(3)))
    np.save("in/a.npy", clouds[:, 1:])
    run(out="one")
    assert_same_array(clouds_of("one"), clouds[:, 1:])


@pytest.mark.parametrize("unit", [1, 1000])
def test_65535_is_no_point_in_memory_either(unit):
    camera = ntukit.Camera(fx=9, fy=9, cx=32, cy=24)
    config, marked = {"frames_per_clip": 1, "normalize": "none", "camera": camera}, MAPS.copy()
    marked[MAPS == 0] = 65535
    marked = marked / np.float32(unit) if unit > 1 else marked
    found = ntukit.sample_clip(marked, config, depth_unit_mm=unit)
    assert_same_array(found, ntukit.sample_clip(MAPS, config))
    assert_same_array(camera.unproject(marked[0], depth_unit_mm=unit), camera.unproject(MAPS[0]))
    kept = ntukit.sample_clip(marked, config, depth_unit_mm=unit, invalid="none")
    assert kept[..., 2].max() == pytest.approx(65.535)


@pytest.mark.parametrize("stacked", [False, True])
@pytest.mark.parametrize("flags", [(), CAMERA_FLAGS])
@pytest.mark.parametrize("counts", [(2, 30, 41), (0, 1, 2), (5, 5, 5, 5, 5, 4)])
def test_radar_frames_may_have_very_few_points(take, counts, flags, stacked):
    frames = [np.random.default_rng(count).random((count, 5), np.float32) for count in counts]
    for path, values in {"../a": ragged(frames)}.items() if stacked else enumerate(frames):
        np.save(take / f"{path}.npy", values)
    assert run(*flags, rows="a.npy,0" if stacked else "a,0").status == 0
    for t, frame in enumerate(frames):
        assert_same_array(ntukit.open_store("s")["a"].points(t), frame[:, :3])


@pytest.mark.parametrize(
    "head",
    [
        "VERSION .5\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\nWIDTH 48\nHEIGHT 1\n",
        "# .PCD v.5 - Point Cloud Data file format\r\nFIELDS x y z\r\nSIZE 4 4 4\r\nTYPE F F F\r\n",
        "COLUMNS x y z\n",
    ],
)
def test_old_pcd_files(take, head):
    for t, cloud in enumerate(CLOUDS):
        rows = "".join("{} {} {}\n".format(*point) for point in cloud)
        (take / f"{t}.pcd").write_bytes(f"{head}POINTS 48\nDATA ascii\n{rows}".encode())
    run(rows="a,0")
    assert_same_array(clouds_of("s"), CLOUDS)


def with_fields(cloud):
    return np.rec.fromarrays([cloud[:, 0], *cloud.T], names="red,x,y,z")


SHAPES = {
    "NaN": lambda x: np.vstack([[(np.nan, 1, 1), (1, 1, np.inf)], x]),
    "grid": lambda x: np.vstack([x, 0 * x[:8]]).reshape(7, 8, 3),
    "colour": lambda x: np.hstack([x, x * np.nan]),
    "8 integers": lambda x: np.tile(x, 3)[:, :8].astype(int),
    "fields": with_fields,
    "int16": lambda x: x.astype(">i2"),
}


@pytest.mark.parametrize("stacked", [False, True])
@pytest.mark.parametrize("flags", [(), ("--intrinsics", 460, 460, 320, 240)])
@pytest.mark.parametrize("shape", SHAPES)
def test_clouds_of_any_shape_give_their_points(take, shape, flags, stacked):
    frames = [SHAPES[shape](cloud) for cloud in CLOUDS]
    for path, values in {"../a": np.stack(frames)}.items() if stacked else enumerate(frames):
        np.save(take / f"{path}.npy", values)
    assert run(*flags, rows="a.npy,0" if stacked else "a,0").status == 0
    assert_same_array(clouds_of("s"), CLOUDS)
    assert_verifies()


def test_a_narrow_map_stays_depth_if_the_camera_says_so():
    np.save("in/a.npy", maps := video(0, 2, 99, (40, 8)))
    run("--intrinsics", 9, 9, 4, 20)
    assert_holds("s", {"a": maps})
    np.save("in/a.npy", MAPS)
    assert "(320, 240) of --intrinsics is far" in run("--intrinsics", 9, 9, 320, 240, out="t").err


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


SPANS = "path,label,name,first_frame,last_frame"


@pytest.mark.parametrize("form", DEPTH_FORMS)
def test_rows_are_spans_of_one_recording(take, form):
    ending, save = FORMS[form]
    save(take / f"b{ending}", MAPS)
    rows = "\n".join(f"a/b{ending},0,{cells}" for cells in ("x,2,4", ",,0", ",7,", "late,5,9"))
    status, _, said = run(*CAMERA_FLAGS, "--spans-in=places", rows=rows, header=SPANS)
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
    assert_verifies()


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


def test_rows_that_share_a_recording_are_refused(take):
    np.save("in/a.npy", MAPS)
    for other in ("a.npy", "a/../a.npy", take.with_suffix(".npy")):
        said = run(*CAMERA_FLAGS, rows=f"a.npy,0,x\n{other},1,y", header="path,label,name").err
        assert "the columns first_frame and last_frame.\n  a.npy: " in said
    assert "a.npy: x, y" in run(rows="a.npy,0,x,1,2\na.npy,0,y,1,2", header=SPANS).err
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
    assert cli("verify", "s", "--against", path, "--workers=1").status == 3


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
