"""PGM files, and TIFF files through tifffile."""

from __future__ import annotations

import json
import math
import re
import struct
from typing import IO, Any

import numpy as np

from ntukit._build import limits
from ntukit._build.readers.arrays import Choice, FileArray, library_errors, read_whole
from ntukit._core.arrays import Array
from ntukit._core.errors import SourceError
from ntukit._core.extras import require

_PGM_HEADER = re.compile(rb"(P[25])" + 3 * rb"(?:\s|#[^\n]*\n)+(\d{1,9})" + rb"\s")
_PGM_HEADER_BYTES = 2**16
_OME_SERIES = re.compile(r"<(?:\w+:)?Image[\s>]")  # tifffile's `series` is slow if there are many.
_BUILT_IN_CODECS = {1, 8, 32946}  # none and deflate; tifffile leaves the others to imagecodecs
_FLOAT_PREDICTOR = 3
_NO_DEPTH = "but depth is grey, with 16 bits or floats. Use the original depth maps"


@library_errors("image")
def read_pgm(file: IO[bytes], size: int, choice: Choice) -> FileArray:
    """Pillow would stretch the values up to 65535, and ignore any further image in the file."""
    if (header := _PGM_HEADER.match(file.read(_PGM_HEADER_BYTES))) is None:
        raise ValueError("it has no PGM header")
    is_text, (width, height, largest) = header[1] == b"P2", map(int, header.groups()[1:])
    if largest < 256:
        raise SourceError(f"it is an 8-bit image, {_NO_DEPTH}.")

    @library_errors("image")
    def load() -> Array:
        limits.ARRAY_BYTES.check(size)
        file.seek(header.end())
        body, count = file.read(size), width * height
        rest = b"".join(body.split()[count:]) if is_text else body[2 * count :].strip()
        if rest:
            raise SourceError("it goes on after its first image. Give each frame its own file.")
        values = np.array(body.split(), np.int64) if is_text else np.frombuffer(body, ">u2", count)
        return values.reshape(height, width)

    return read_whole((height, width), np.uint16, load, is_image=True)


@library_errors("TIFF")
def read_tiff(file: IO[bytes], size: int, choice: Choice) -> FileArray:
    """Each page is a frame."""
    import tifffile

    tiff = tifffile.TiffFile(file, name="source.tif", _multifile=False)
    first, count = tiff.pages.first, len(tiff.pages)
    file.seek(tiff.pages.next_page_offset or 0)
    if any(file.read(struct.calcsize(tiff.tiff.offsetformat))):  # tifffile would only log this.
        raise ValueError(f"it is cut short after {count:,} pages")
    if not choice.is_video and count > 1:
        raise SourceError(f"it has {count:,} pages, and must be one frame. Name it in the table.")
    _check_page(first, first)
    if count > 1 and len(_OME_SERIES.findall(tiff.ome_metadata or "")) > 1:
        raise SourceError(
            "it holds several OME series, and any may be the depth. Save the depth alone, as one "
            "series with one grey page for each frame."
        )
    _check_axes(tiff, count * first.size)

    @library_errors("TIFF")
    def read(rows: slice) -> Any:
        pages = range(count)[rows] if choice.is_video else [0]
        maps = [
            _check_page(tiff.pages.get(number), first).asarray(maxworkers=1) for number in pages
        ]
        return maps if choice.is_video else maps[0]

    shape = (count, *first.shape) if choice.is_video else first.shape
    return FileArray(shape, np.dtype(first.dtype), read, is_image=True)


def _check_page(page: Any, first: Any) -> Any:
    if len(page.shape) != 2:
        raise SourceError(
            f"its pages have channels, in the shape {page.shape}, and any may be the depth. "
            "Save the depth alone, with one grey page for each frame."
        )
    if page.bitspersample <= 8:
        raise SourceError(f"it is an {page.bitspersample}-bit image, {_NO_DEPTH}.")
    if (page.shape, page.dtype) != (first.shape, first.dtype):
        raise SourceError(
            f"its pages differ: one has {first.shape} {first.dtype}, and another {page.shape} "
            f"{page.dtype}. Save the depth alone, with one page for each frame."
        )
    if page.compression not in _BUILT_IN_CODECS or page.predictor == _FLOAT_PREDICTOR:
        require("imagecodecs", "formats", "A TIFF with this compression")
    return page


def _check_axes(tiff: Any, pixels: int) -> None:
    """ImageJ, OME and tifffile can say that pages are channels, or that frames have no page."""
    if tiff.is_imagej or tiff.is_ome:
        axes, shape = tiff.series[0].axes, tiff.series[0].shape
    else:  # Here `series` would take time in the square of the pages.
        text = tiff.pages.first.shaped_description or ""
        described = json.loads(text) if text.startswith("{") else {}
        axes, shape = described.get("axes", ""), tuple(described.get("shape", ()))
    sides = dict(zip(axes, shape))
    if sides.get("C", 1) > 1 or sum(side > 1 for side in shape) > 3 or math.prod(shape) > pixels:
        raise SourceError(
            f"it has channels or other axes, in the shape {axes}{shape}. Save the depth alone, "
            "with one grey page for each frame."
        )
