"""Chunks for ntukit's own zstd decoder, and a call of it that notices a write out of bounds."""

import numpy as np

from ntukit._store.codec.inflate import WORK_BYTES, inflate_plain
from ntukit._store.codec.zstd import CHUNK_BYTES as SIZE

GUARD = 8192


def inflate(frame):
    """The chunk, or None if the decoder leaves the frame to zstd."""
    source = np.frombuffer(frame, np.uint8).copy()
    work, out = (np.full(size + 2 * GUARD, 7, np.uint8) for size in (WORK_BYTES, SIZE))
    addresses = [array[GUARD:].ctypes.data for array in (work, out)]
    is_done = inflate_plain(*addresses, source.ctypes.data, len(source))
    for array in (work, out):
        assert (array[:GUARD] == 7).all()
        assert (array[-GUARD:] == 7).all()
    return out[GUARD:-GUARD].tobytes() if is_done else None


def skewed(seed, symbols, evenness):
    """A chunk whose quarters differ in how often the commonest symbol comes."""
    rng = np.random.default_rng(seed)
    values = rng.choice(symbols, (4, SIZE // 4), p=rng.dirichlet([evenness] * symbols))
    values *= rng.random(values.shape) > rng.uniform(0, 0.6, (4, 1))
    return rng.permutation(256).astype(np.uint8)[values].tobytes()
