import io

import numpy as np
import pytest
from PIL import Image

from ntukit._build.readers.png import decode_png
from ntukit._core.errors import SourceError

from helpers import assert_same_array, flip, interlaced_png, png, raw_png, video


@pytest.mark.parametrize("largest", [3, 256])
@pytest.mark.parametrize("width", [1, 2, 37])
def test_every_filter_decodes_as_in_pillow(width, largest):
    rng = np.random.default_rng(width)
    lines = rng.integers(0, largest, (200, 1 + 2 * width), np.uint8)
    lines[:, 0] = rng.integers(0, 5, 200)
    data = raw_png(width, 200, lines.tobytes())
    np.testing.assert_array_equal(decode_png(data), np.asarray(Image.open(io.BytesIO(data))))


@pytest.mark.parametrize("shape", [(48, 64), (1, 1), (3, 2), (9, 21)])
def test_an_interlaced_png_decodes(shape):
    image = np.random.default_rng(0).integers(0, 65536, shape, np.uint16)
    data = interlaced_png(image)
    np.testing.assert_array_equal(np.asarray(Image.open(io.BytesIO(data))), image)
    assert_same_array(decode_png(data), image)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "truncated"),
        (b"GIF89a", "not a PNG"),
        (raw_png(2, 2, bytes(5)), "incomplete"),
        (raw_png(2, 2, bytes(10), methods=(0, 1, 0)), "unknown method"),
        (raw_png(2, 2, bytes(10), methods=(1, 0, 0)), "unknown method"),
        (raw_png(2, 2, bytes(10), methods=(0, 0, 2)), "unknown method"),
        (raw_png(2, 2, b"\x05" + bytes(9)), "incomplete"),
        (raw_png(0, 2, b""), "no pixels"),
        (raw_png(8, 8, bytes(3), methods=(0, 0, 1)), "damaged"),
        (raw_png(2**30, 2**30, b""), "past the limit of 4,096"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_png_is_refused(data, cause):
    with pytest.raises(SourceError, match=cause):
        decode_png(data)


@pytest.mark.parametrize("surplus", [1, 5, 10**6])
def test_surplus_image_data_is_ignored_as_in_pillow(surplus):
    data = raw_png(2, 2, b"\0abcd\0efgh" + bytes(surplus))
    np.testing.assert_array_equal(decode_png(data), np.asarray(Image.open(io.BytesIO(data))))


def test_no_cut_and_no_flipped_bit_goes_unnoticed(tmp_path):
    data, path = png(video(0, 1, 10, (4, 8))[0]), tmp_path / "frame.png"
    for at in range(len(data)):
        path.write_bytes(data)
        flip(path, at, at % 8)
        for harmed in (data[:at], path.read_bytes()):
            with pytest.raises(SourceError):
                decode_png(harmed)
