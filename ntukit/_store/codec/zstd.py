"""One chunk as one checksummed zstd frame, written in the form that inflates fastest."""

from __future__ import annotations

import functools
import threading
from typing import Any

import numpy as np
import zstandard

from ntukit._core.arrays import Array

# Smaller chunks spend their time building Huffman tables, and larger ones on the bytes that lie
# beside a clip. 16 and 32 KiB cost the same per byte.
CHUNK_BYTES = 16384

# The magic number, a promise of a checksum, and the exact length. zstd would accept a frame
# without a checksum, or a shorter one.
HEADER = b"\x28\xb5\x2f\xfd\x64" + (CHUNK_BYTES - 256).to_bytes(2, "little")
_NO_SEARCH = -50_000  # A level at which zstd looks for next to no repeats.
_ALLOWANCE = CHUNK_BYTES // 20  # What a chunk may grow by, to inflate faster.
_LEVEL, _CHECKSUM, _CODE_LITERALS = 100, 201, 1002  # Parameter numbers from zstd.h.
_OF_THREAD = threading.local()  # a compressor for each level, and a decompressor


@functools.lru_cache(maxsize=None)
def c_api() -> Any:
    """zstandard's binding of all of zstd.h, with `lib` and `ffi`. None in a build without it."""
    try:
        from zstandard import backend_cffi
    except ImportError:
        return None
    return backend_cffi


def _at_level(chunk: bytes, level: int) -> bytes:
    if (compressor := vars(_OF_THREAD).get(key := str(level))) is None:
        compressor = vars(_OF_THREAD)[key] = zstandard.ZstdCompressor(level, write_checksum=True)
    return bytes(compressor.compress(chunk))


def _huffman_only(chunk: bytes) -> bytes | None:
    """Short repeats save 2% of a store and take 40% of the time to inflate it, so skip them."""
    api = c_api()
    if api is None or not (context := api.lib.ZSTD_createCCtx()):
        return None
    out = api.ffi.new("char[]", 2 * CHUNK_BYTES)
    try:
        for parameter, value in ((_LEVEL, _NO_SEARCH), (_CHECKSUM, 1), (_CODE_LITERALS, 1)):
            api.lib.ZSTD_CCtx_setParameter(context, parameter, value)
        size = api.lib.ZSTD_compress2(context, out, len(out), chunk, len(chunk))
    finally:
        api.lib.ZSTD_freeCCtx(context)
    return None if api.lib.ZSTD_isError(size) else bytes(api.ffi.buffer(out, size))


def compress(chunk: bytes) -> bytes:
    """The frame of a chunk, which is padded with zeros. Any zstd decoder reads all three forms."""
    chunk = chunk.ljust(CHUNK_BYTES, b"\0")
    smallest = _at_level(chunk, 1)
    allowed = len(smallest) + _ALLOWANCE
    faster = _at_level(chunk, _NO_SEARCH) if allowed >= CHUNK_BYTES else _huffman_only(chunk)
    return _checked(faster if faster and len(faster) <= allowed else smallest)


def leave_uncoded(chunk: bytes) -> bytes:
    """The same, for an array that is small and read often. Inflating it only copies and checks."""
    return _checked(_at_level(chunk.ljust(CHUNK_BYTES, b"\0"), _NO_SEARCH))


def _checked(frame: bytes) -> bytes:
    if not frame.startswith(HEADER):
        raise RuntimeError("this release of zstandard writes frames that ntukit cannot read")
    return frame


def inflate(frame: bytes, out: Array) -> bool:
    """Decompress one chunk into `out`, and say whether it passed its checksum."""
    if not frame.startswith(HEADER):
        return False
    if not hasattr(_OF_THREAD, "decompressor"):  # Making one takes as long as inflating a chunk.
        _OF_THREAD.decompressor = zstandard.ZstdDecompressor()
    try:
        chunk = _OF_THREAD.decompressor.decompress(frame, allow_extra_data=False)
    except zstandard.ZstdError:
        return False
    out[:] = np.frombuffer(chunk, np.uint8)
    return True
