"""A decoder for 16-bit grey PNGs.

This is the hot path of a build. libdeflate and one kernel are several times as fast as any whole
decoder (docs/performance.md). Pillow also fills a short image with zeros, silently.
"""

from __future__ import annotations

import struct
import zlib
from typing import Any

import deflate
import numpy as np

from ntukit._build import limits
from ntukit._core.arrays import Array
from ntukit._core.errors import SourceError
from ntukit._jit.jit import kernel
from ntukit._jit.lanes import Lanes, as_lanes, maximum, minimum, reduce, reverse_bytes, where
from ntukit._jit.traced import Buffer, Variable, blocks, only_if, steps, traced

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
        if deflate.crc32(view[at + 4 : end]) != int.from_bytes(view[end : end + 4], "big"):
            raise _broken("damaged: a checksum fails")
        kind, body, at = data[at + 4 : at + 8], view[at + 8 : end], end + 4
        if kind == b"IHDR":
            header = bytes(body)
        elif kind == b"IDAT":
            pieces.append(body)
        elif kind == b"fdAT" or (kind == b"IEND" and data.startswith(_SIGNATURE, at)):
            raise SourceError("the PNG holds several images. Give each frame its own file.")
        elif kind == b"IEND":
            break
    if len(header) != 13 or not pieces:
        raise _broken("damaged: it has no header or no image")
    return header, b"".join(pieces)


def _paeth(left: Lanes, above: Lanes, corner: Lanes) -> Lanes:
    errors = above - corner, left - corner, left + above - 2 * corner
    to_left, to_above, to_corner = (maximum(error, -error) for error in errors)
    other = where(to_above <= to_corner, above, corner)
    return where(to_left <= minimum(to_above, to_corner), left, other)


_PREDICTIONS = {1: lambda left, *_: left, 3: lambda left, up, _: (left + up) >> 1, 4: _paeth}


def _undo_from_the_left(predict: Any, line: Buffer, above: Buffer) -> None:
    """The two bytes of a pixel are two lanes. Most of a masked frame is blank, and stays so."""
    left, corner = (Variable(as_lanes(0, np.int16, 2)) for _ in range(2))
    for first, count in blocks(line.size // 2, 8):
        around = line.load(2 * first, 2 * count) | above.load(2 * first, 2 * count)
        is_blank = reduce(around.view(np.uint64 if count > 1 else np.uint16), maximum) == 0
        with only_if(~is_blank | ((left.value | corner.value).view(np.uint32) != 0)):
            for at in steps(2 * first, 2 * (first + count), 2):
                change, up = (each.load(at, 2).astype(np.int16) for each in (line, above))
                left.value = (predict(left.value, up, corner.value) + change) & 0xFF
                corner.value = up
                line.store(at, left.value.astype(np.uint8))


@traced()
def _undo_filter(method: Lanes, line: Buffer, above: Buffer, pixels: Buffer) -> None:
    for number, predict in _PREDICTIONS.items():
        with only_if(method == number):
            _undo_from_the_left(predict, line, above)
    with only_if(method == 2):
        for at, count in blocks(line.size, 32):
            line.store(at, line.load(at, count) + above.load(at, count))
    for at, count in blocks(pixels.size, 32):
        pixels.store(at, reverse_bytes(line.view(np.uint16).load(at, count)))


@kernel
def _unfilter(lines: Array, above: Array, image: Array) -> bool:
    """Undo each line's filter in place, and write its pixels to `image`. `above` is all zeros."""
    for row in range(len(image)):
        if lines[row, 0] > 4:
            return False
        _undo_filter(lines[row, 0], lines[row, 1:], above, image[row])
        above = lines[row, 1:]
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
    return np.frombuffer(lines if isinstance(lines, bytearray) else bytearray(lines), np.uint8)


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
        pixels, zeros = np.ascontiguousarray(grid), np.zeros(2 * grid.shape[1], np.uint8)
        if len(lines) < size or not _unfilter(lines[:size].reshape(len(grid), -1), zeros, pixels):
            raise _broken("damaged: its image is incomplete")
        if pixels is not grid:
            grid[:] = pixels
        lines = lines[size:]
    return image
