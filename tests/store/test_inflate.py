"""The decoder of plain zstd frames, beside zstd itself."""

import numpy as np
import pytest
import zstandard

from ntukit._store.codec import zstd

from chunks import inflate, skewed

SIZE = zstd.CHUNK_BYTES


@pytest.mark.parametrize("symbols", [12, 40, 130, 256])
@pytest.mark.parametrize("evenness", [0.3, 1, 20])
def test_huffman_frames_come_out_as_zstd_gives_them(symbols, evenness):
    chunks = [skewed(seed, symbols, evenness) for seed in range(25)]
    found = [inflate(zstd._huffman_only(chunk)) for chunk in chunks]
    assert all(ours in (None, chunk) for ours, chunk in zip(found, chunks))
    assert sum(ours is not None for ours in found) >= 10  # zstd finds repeats in some.


def test_an_uncoded_frame_is_copied():
    chunk = np.random.default_rng(0).bytes(SIZE)
    assert inflate(zstd.compress(chunk)) == chunk


@pytest.mark.parametrize("chunk", [b"", bytes(range(251)) * 65], ids=["zeros", "repeats"])
def test_other_forms_are_left_to_zstd(chunk):
    assert inflate(zstd.compress(chunk)) is None


@pytest.mark.parametrize(
    "chunk", [skewed(1, 200, 1), np.random.default_rng(0).bytes(SIZE)], ids="hu"
)
def test_damage_never_gives_other_bytes_and_stays_in_bounds(chunk):
    frame, rng = zstd.compress(chunk), np.random.default_rng(0)
    assert inflate(frame) == zstandard.decompress(frame) == chunk
    places = [*range(160), *range(len(frame) - 12, len(frame)), *rng.integers(len(frame), size=99)]
    damaged = [frame[:end] for end in (0, 9, 159, 160, len(frame) - 1)] + [frame + b"\0"]
    for at in places:
        for new in (*(frame[at] ^ 1 << bit for bit in range(8)), 0, 255):
            damaged.append(frame[:at] + bytes([new]) + frame[at + 1 :])
    damaged += [frame[:at] + rng.bytes(9) + frame[at + 9 :] for at in rng.integers(15, 90, 2000)]
    found = [inflate(each) for each in damaged if each != frame]
    assert set(found) <= {None, chunk}
    assert found.count(chunk) < len(found) / 100  # A few bits of a frame have no meaning.
