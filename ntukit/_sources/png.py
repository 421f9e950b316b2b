"""A decoder for 16-bit grey PNGs.

This is the hot path of a build. libdeflate and one kernel are several times as fast as any whole
decoder (docs/performance.md). Pillow also fills a short image with zeros, silently.
"""

from __future__ import annotations

import struct
import zlib

import deflate
import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.errors import SourceError
from ntukit._jit.jit import allocating_kernel, kernel
from ntukit._sources import limits

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_COLOUR_TYPES = {0: "grey", 2: "colour", 3: "palette colour", 4: "grey with alpha", 6: "colour"}
# The passes of an interlaced image: first row, first column, and the steps between them.
_ADAM7 = [
    (0, 0, 8, 8),
    (0, 4, 8, 8),
    (4, 0, 8, 4),
    (0, 2, 4, 4),
    (2, 0, 4, 2),
    (0, 1, 2, 2),
    (1, 0, 2, 1),
]


def _broken(cause: str) -> SourceError:
    return SourceError(f"the PNG is {cause}. Extract or download it again.")


def split_png(data: bytes) -> tuple[bytes, bytes]:
    """The header and the compressed image, after checking every chunk's CRC."""
    if not data.startswith(_SIGNATURE):
        raise _broken("truncated" if _SIGNATURE.startswith(data) else "not a PNG at all")
    view, at, header, pieces = memoryview(data), len(_SIGNATURE), b"", []
    while True:
        end = at + 8 + int.from_bytes(view[at : at + 4], "big")
        if end + 4 > len(data):
            raise _broken("truncated")
        if zlib.crc32(view[at + 4 : end]) != int.from_bytes(view[end : end + 4], "big"):
            raise _broken("damaged: a checksum fails")
        kind, body, at = data[at + 4 : at + 8], view[at + 8 : end], end + 4
        if kind == b"IHDR":
            header = bytes(body)
        elif kind == b"IDAT":
            pieces.append(body)
        elif kind == b"IEND":
            break
    if len(header) != 13 or not pieces:
        raise _broken("damaged: it has no header or no image")
    return header, b"".join(pieces)


@kernel
def _paeth(left: int, above: int, corner: int) -> int:
    to_left, to_above = abs(above - corner), abs(left - corner)
    to_corner = abs(left + above - 2 * corner)
    if to_left <= to_above and to_left <= to_corner:
        return left
    return above if to_above <= to_corner else corner


@allocating_kernel
def _unfilter(lines: Array, image: Array) -> bool:
    """Undo each line's filter in place, and write its big-endian pixels to `image`."""
    height, width = image.shape
    above = np.zeros(2 * width, np.uint8)
    for row in range(height):
        method, line = lines[row, 0], lines[row, 1:]
        if method == 2:
            for i in range(2 * width):
                line[i] += above[i]
        elif method > 4:
            return False
        elif method != 0:
            for byte in range(2):  # The high and the low bytes are predicted apart.
                left = corner = 0
                for column in range(width):
                    at = np.uint64(2 * column + byte)
                    up = int(np.int64(above[at]))
                    if method == 3:
                        left = (left + up) >> 1
                    elif method == 4 and up != corner:  # Otherwise Paeth predicts `left` too.
                        left = _paeth(left, up, corner)
                    left, corner = (left + line[at]) & 0xFF, up
                    line[at] = left
        for column in range(width):
            image[row, column] = (line[2 * column] << 8) | line[2 * column + 1]
        above = line
    return True


def _inflate(compressed: bytes, size: int) -> Array:
    try:
        lines = deflate.zlib_decompress(compressed, size)
    except deflate.DeflateError:  # Some writers leave surplus data, which libdeflate refuses.
        try:
            lines = zlib.decompressobj().decompress(compressed, size + 1)
        except zlib.error as error:
            raise _broken("damaged: its image does not inflate") from error
    # Before deflate 0.8 the bytes are read-only.
    return np.require(np.frombuffer(lines, np.uint8), requirements="W")


def decode_png(data: bytes) -> Array:
    """A depth map as a (height, width) uint16 array."""
    header, compressed = split_png(data)
    width, height, bits, colour, method, filters, interlaced = struct.unpack(">IIBBBBB", header)
    if method or filters or interlaced > 1:
        raise SourceError(
            f"the PNG names an unknown method (compression {method}, filter {filters}, interlace "
            f"{interlaced}). Save it again as a standard PNG."
        )
    if (bits, colour) != (16, 0):
        raise SourceError(
            f"the PNG is {bits}-bit {_COLOUR_TYPES.get(colour, 'of an unknown type')}, but depth "
            "is 16-bit grey, in millimetres. Use the original depth maps."
        )
    limits.FRAME_SIDE.check(max(width, height))
    if not width or not height:
        raise _broken("damaged: it has no pixels")
    image = np.empty((height, width), np.uint16)
    grids = [image[top::down, left::right] for top, left, down, right in _ADAM7 if interlaced]
    grids = [grid for grid in grids or [image] if grid.size]
    sizes = [len(grid) + grid.nbytes for grid in grids]  # Each line starts with its filter.
    lines = _inflate(compressed, sum(sizes))
    for grid, size in zip(grids, sizes):
        if len(lines) < size or not _unfilter(lines[:size].reshape(len(grid), -1), grid):
            raise _broken("damaged: its image is incomplete")
        lines = lines[size:]
    return image
