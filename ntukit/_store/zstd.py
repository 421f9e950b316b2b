"""One chunk as one checksummed zstd frame, written in the form that inflates fastest."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

import numcodecs.zstd

from ntukit._core.arrays import Array

# Smaller chunks spend their time building Huffman tables, and larger ones on the bytes that lie
# beside a clip. 16 and 32 KiB cost the same per byte.
CHUNK_BYTES = 16384

# The magic number, a promise of a checksum, and the exact length. numcodecs would accept a frame
# without a checksum, and would leave the rest of its output as it was after a short one.
_HEADER = b"\x28\xb5\x2f\xfd\x64" + (CHUNK_BYTES - 256).to_bytes(2, "little")
_NO_SEARCH = -50_000  # A level at which zstd looks for next to no repeats.
_FULL, _UNCODED = (numcodecs.Zstd(level, checksum=True) for level in (1, _NO_SEARCH))
_ALLOWANCE = CHUNK_BYTES // 20  # What a chunk may grow by, to inflate faster.
_LEVEL, _CHECKSUM, _CODE_LITERALS = 100, 201, 1002  # Parameter numbers from zstd.h.


@functools.lru_cache(maxsize=None)
def c_library() -> Any:
    """zstd's C functions, or None: numcodecs happens to export them, but does not promise to."""
    pointer, size = ctypes.c_void_p, ctypes.c_ssize_t
    signatures: dict[str, tuple[Any, ...]] = {
        "createCCtx": (pointer,),
        "createDCtx": (pointer,),
        "freeCCtx": (size, pointer),
        "freeDCtx": (size, pointer),
        "CCtx_setParameter": (size, pointer, ctypes.c_int, ctypes.c_int),
        "compress2": (size, pointer, pointer, size, pointer, size),
        "decompressDCtx": (size, pointer, pointer, size, pointer, size),
    }
    try:
        library = ctypes.CDLL(numcodecs.zstd.__file__)
        for name, (result, *arguments) in signatures.items():
            function = getattr(library, f"ZSTD_{name}")
            function.restype, function.argtypes = result, arguments
    except (OSError, AttributeError):
        return None
    return library


def _huffman_only(chunk: bytes) -> bytes | None:
    """Short repeats save 2% of a store and take 40% of the time to inflate it, so skip them."""
    library = c_library()
    if library is None or not (context := library.ZSTD_createCCtx()):
        return None
    out = ctypes.create_string_buffer(2 * CHUNK_BYTES)
    try:
        for parameter, value in ((_LEVEL, _NO_SEARCH), (_CHECKSUM, 1), (_CODE_LITERALS, 1)):
            library.ZSTD_CCtx_setParameter(context, parameter, value)
        size = library.ZSTD_compress2(context, out, len(out), chunk, len(chunk))
    finally:
        library.ZSTD_freeCCtx(context)
    return out.raw[:size] if size > 0 and out.raw.startswith(_HEADER) else None


def compress(chunk: bytes) -> bytes:
    """The frame of a chunk, which is padded with zeros. Any zstd decoder reads all three forms."""
    chunk = chunk.ljust(CHUNK_BYTES, b"\0")
    smallest: bytes = _FULL.encode(chunk)
    allowed = len(smallest) + _ALLOWANCE
    faster = _UNCODED.encode(chunk) if allowed >= CHUNK_BYTES else _huffman_only(chunk)
    frame = faster if faster and len(faster) <= allowed else smallest
    if not frame.startswith(_HEADER):
        raise RuntimeError("this release of numcodecs writes zstd frames that ntukit cannot read")
    return frame


def inflate(frame: bytes, out: Array) -> bool:
    """Decompress one chunk into `out`, and say whether it passed its checksum."""
    if not frame.startswith(_HEADER):
        return False
    try:
        _FULL.decode(frame, out)
    except (RuntimeError, ValueError):
        return False
    return True
