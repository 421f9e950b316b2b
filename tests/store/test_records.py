import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from ntukit._core.frames import frame_of
from ntukit._store.codec.decoded import decode, decode_cloud
from ntukit._store.codec.records import Record, encode
from ntukit._store.spec import Settings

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
    points, runs, head, tail = encode(frame_of(image), Settings())
    # The changes are 4 * 256 - 24, 1, -2 and 8 * 256 - 47, whose low bytes zigzag to 47, 2, 3, 93.
    assert (points, runs) == (4, 2)
    assert head.tolist() == [1 << 6, *(1, 1), *(8 << 2, 16 << 2), *(2, 0)]
    assert tail.tolist() == [47 | 1 << 6, 2 | 3 << 6, 3 | 1 << 6]


def record_of(points, runs):
    quads = -(-points // 4)
    head = np.frombuffer(bytes(quads) + runs, np.uint8).copy()
    return Record(points, len(runs) // 3, head, np.zeros(3 * quads, np.uint8))


@given(
    st.integers(0, 70), st.lists(st.tuples(*[st.sampled_from([0, 0, 1, 31, 255])] * 3), max_size=80)
)
def test_arbitrary_runs_are_refused_or_stay_inside_the_frame(points, runs):
    fields = np.array(runs, np.uint8).reshape(-1, 3).T
    for count in (points, int((fields[2] + 1).sum())):
        frame = decode(record_of(count, fields.tobytes()), Settings(), 5000)
        assert (
            frame is None or (np.diff(frame.pixels.astype(int), prepend=-1, append=5000) > 0).all()
        )


@pytest.mark.parametrize(("gap", "length", "valid"), [(1, 3, 0), (1, 1, 0), (9, 2, 0), (8, 2, 1)])
def test_runs_must_match_the_point_count_and_stay_in_the_frame(gap, length, valid):
    assert (
        decode(record_of(2, bytes([gap - 1, 0, length - 1])), Settings(), 10) is not None
    ) == valid


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_xyz_records_are_exact_and_the_kernel_reads_them_alike(dtype):
    cloud, settings = np.random.default_rng(0).normal(size=(37, 3)).astype(dtype), Settings("xyz")
    record = encode(cloud, settings)
    np.testing.assert_array_equal(decode(record, settings, 0), cloud)
    out = np.empty((3, 37), np.float32)
    decode_cloud(record.head, 37, 100.0, out.view(np.uint32).ravel())
    np.testing.assert_array_equal(out, (cloud.T.astype(float) * 100).astype(np.float32))
