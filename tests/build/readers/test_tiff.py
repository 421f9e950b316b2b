"""A TIFF gives its values in any byte order and type, or is refused before it is decoded."""

import sys
import tracemalloc

import numpy as np
import pytest
import tifffile

from helpers import assert_holds, preprocess, video
from recordings import CAMERA_FLAGS

MAPS = video(0, 5)


def run(tmp_path, *flags):
    (tmp_path / "t.csv").write_text("path,label\na.tif,0\n")
    return preprocess(
        tmp_path / "s", tmp_path, "--table", tmp_path / "t.csv", *CAMERA_FLAGS, *flags
    )


@pytest.mark.parametrize("compression", [None, "zlib", "lzw"])
@pytest.mark.parametrize("dtype", ["<u2", ">u2", ">i2", ">u4", "<f4", ">f4", "<f8", ">f8"])
def test_every_byte_order_and_type(tmp_path, dtype, compression):
    unit = 1000 if "f" in dtype else 1
    values = (MAPS / unit).astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", values, byteorder=dtype[0], compression=compression)
    run(tmp_path, f"--depth-unit-mm={unit}")
    assert_holds(tmp_path / "s", {"a": MAPS})


@pytest.mark.parametrize("flavour", ["imagej", "ome", "bigtiff"])
def test_a_stack_of_frames_in_another_flavour(tmp_path, flavour):
    tifffile.imwrite(tmp_path / "a.tif", MAPS, metadata={"axes": "TYX"}, **{flavour: True})
    run(tmp_path)
    assert_holds(tmp_path / "s", {"a": MAPS})


PAIRS = np.stack([MAPS, MAPS // 4], axis=1)


@pytest.mark.parametrize(
    ("values", "options", "cause"),
    [
        (np.stack([MAPS] * 3, axis=3), {"photometric": "rgb"}, "have channels"),
        (PAIRS, {"photometric": "minisblack", "planarconfig": "separate"}, "have channels"),
        (PAIRS, {"imagej": True, "metadata": {"axes": "TCYX"}}, "has channels"),
        (PAIRS[0], {"imagej": True, "metadata": {"axes": "CYX"}}, "has channels"),
        (PAIRS, {"ome": True, "metadata": {"axes": "TCYX"}}, "has channels"),
        (PAIRS, {"photometric": "minisblack"}, "has channels or other axes"),
        (MAPS, {"truncate": True}, "one grey page for each frame"),
        (MAPS.astype(np.uint8), {}, "8-bit image"),
    ],
)
def test_channels_are_refused(tmp_path, values, options, cause):
    tifffile.imwrite(tmp_path / "a.tif", values, **options)
    result = run(tmp_path)
    assert (result.status, "a.tif" in result.err, cause in result.err) == (1, True, True), (
        result.err
    )


def test_a_cut_file_does_not_pass_for_a_shorter_video(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as writer:
        for image in MAPS:
            writer.write(image, metadata=None)
    with tifffile.TiffFile(path) as tiff:
        end = tiff.pages[3].offset
    path.write_bytes(path.read_bytes()[:end])
    assert "it is cut short after 3 pages" in run(tmp_path).err


def test_a_page_past_the_limit_is_not_decoded(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((5000, 5000), np.uint16), compression="zlib")
    tracemalloc.start()
    try:
        assert "past the limit of 4,096" in run(tmp_path).err
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


def test_a_codec_that_is_missing_names_its_extra(tmp_path, monkeypatch):
    tifffile.imwrite(tmp_path / "a.tif", MAPS, compression="lzw")
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    assert "needs imagecodecs, from the formats extra" in run(tmp_path).err


def test_two_series_of_one_shape_are_not_one_video(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif", ome=True) as writer:
        for name in ("depth", "ir"):
            writer.write(MAPS, metadata={"axes": "TYX", "Name": name})
    result = run(tmp_path)
    assert (result.status, "a.tif" in result.err) == (1, True)
    assert "several OME series" in result.err
