import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from ntukit._frames import frame_of
from ntukit._store.records import Record, decode, decode_axis, encode
from ntukit._store.settings import Settings

from helpers import NTU, assert_holds, name, store_of

DEPTHS = st.sampled_from([0, 0, 1, 127, 128, 129, 256, 32768, 65535]) | st.integers(0, 65535)


def corners(shape):
    image = np.zeros(shape, np.uint16)
    image[0, 1], image[-1, -1] = 65535, 1
    return image


@given(arrays(np.uint16, array_shapes(min_dims=2, max_dims=2, max_side=40), elements=DEPTHS))
@example(np.zeros(NTU, np.uint16))
@example(np.ones(NTU, np.uint16))
@example(np.full(NTU, 65535, np.uint16))
@example(np.random.default_rng(0).integers(0, 65536, NTU, np.uint16))
@example(corners(NTU))
@example(corners((4096, 4096)))
def test_any_depth_map_round_trips(image):
    frame = frame_of(image)
    np.testing.assert_array_equal(frame.pixels, np.flatnonzero(image))
    decoded = decode(encode(frame, Settings()), Settings(), image.size)
    np.testing.assert_array_equal(decoded.image(image.shape), image)


@given(maps=arrays(np.uint16, array_shapes(min_dims=3, max_dims=3, max_side=9), elements=DEPTHS))
@example(maps=np.zeros((2, 3, 3), np.uint16))
def test_any_video_round_trips_through_png_and_store(tmp_path_factory, maps):
    videos = {name(): maps}
    assert_holds(store_of(tmp_path_factory.mktemp("any"), videos), videos)


def test_a_record_has_the_documented_bytes():
    image = np.array([[0, 0, 1000, 1001], [999, 0, 0, 3000]], np.uint16)
    points, runs, data = encode(frame_of(image), Settings())
    assert (points, runs) == (4, 2)
    # 1000 = 4 * 256 - 24 and 2001 = 8 * 256 - 47.
    assert data.tolist() == [47, 2, 3, 93, *(8, 16), *(2, 2), *(0, 0), *(3, 1)]


@given(st.integers(0, 40), st.binary(max_size=200))
def test_arbitrary_bytes_are_refused_or_stay_inside_the_frame(points, noise):
    runs = len(noise) // 4
    data = np.frombuffer(bytes(points) + noise[: 4 * runs], np.uint8).copy()
    frame = decode(Record(points, runs, data), Settings(), 500)
    assert frame is None or (frame.pixels < 500).all()


@pytest.mark.parametrize(("gap", "length"), [(0, 3), (0, 1), (9, 2)])
def test_runs_that_miss_the_point_count_or_leave_the_frame_are_invalid(gap, length):
    data = np.array([2, 2, 0, gap, 0, length], np.uint8)
    assert decode(Record(2, 1, data), Settings(), 10) is None


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_xyz_records_are_exact_and_the_kernel_reads_them_alike(dtype):
    cloud, settings = np.random.default_rng(0).normal(size=(37, 3)).astype(dtype), Settings("xyz")
    record = encode(cloud, settings)
    np.testing.assert_array_equal(decode(record, settings, 0), cloud)
    out = np.empty(37, np.float32)
    decode_axis(record.data, 1, 100.0, out)
    np.testing.assert_array_equal(out, (cloud[:, 1].astype(float) * 100).astype(np.float32))
