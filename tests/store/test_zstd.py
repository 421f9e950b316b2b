import sys

import numpy as np
import pytest
import zstandard

from ntukit._store.codec import zstd
from ntukit._store.files import native

RNG, SIZE = np.random.default_rng(0), zstd.CHUNK_BYTES


@pytest.mark.parametrize("with_c", [True, False])
@pytest.mark.parametrize(
    ("values", "least", "most"),
    [
        (RNG.integers(0, 220, SIZE), 1.0, 1.01),
        (RNG.integers(0, 16, SIZE), 0.5, 0.53),
        (np.arange(SIZE) % 251, 0.0, 0.03),
        (np.arange(9), 0.0, 0.01),
    ],
    ids=["noise is left uncoded", "small values", "repeats", "padding"],
)
def test_each_form_is_plain_zstd_and_wastes_little(monkeypatch, with_c, values, least, most):
    if not with_c:
        monkeypatch.setattr(zstd, "c_api", lambda: None)
    chunk = values.astype(np.uint8).tobytes()
    frame, out = zstd.compress(chunk), np.empty(SIZE, np.uint8)
    assert least < len(frame) / SIZE < most
    assert zstd.inflate(frame, out)
    assert out.tobytes() == zstandard.decompress(frame) == chunk.ljust(SIZE, b"\0")
    assert not zstd.inflate(frame[:-1] + bytes([frame[-1] ^ 1]), out)
    assert not zstd.inflate(zstandard.compress(out.tobytes()), out)


def test_an_uncoded_chunk_lies_in_its_frame_as_it_is():
    chunk, out = RNG.integers(0, 16, SIZE).astype(np.uint8).tobytes(), np.empty(SIZE, np.uint8)
    assert chunk in zstd.leave_uncoded(chunk)
    assert zstd.inflate(zstd.leave_uncoded(chunk[:9]), out)
    assert out.tobytes() == chunk[:9].ljust(SIZE, b"\0")


@pytest.mark.parametrize("end", [8, 100, -1])
def test_a_cut_frame_does_no_harm_to_the_next(end):
    chunk, out = RNG.integers(0, 16, SIZE).astype(np.uint8), np.empty(SIZE, np.uint8)
    frame = zstd.compress(chunk.tobytes())
    assert not zstd.inflate(frame[:end], out)
    assert zstd.inflate(frame, out)
    np.testing.assert_array_equal(out, chunk)


@pytest.mark.skipif(sys.platform != "linux", reason="Windows has no pread")
def test_no_linux_stack_falls_to_the_slow_path():
    assert native.is_native()
    assert native.Decompressor().context
