"""The `.bin` files of MSR-Action3D: three sizes, and then 32-bit pixels."""

from __future__ import annotations

import struct
from typing import IO

import numpy as np

from ntukit._build.readers.arrays import Choice, FileArray, read_whole
from ntukit._core.arrays import Array
from ntukit._core.errors import SourceError

_HEADER = struct.Struct("<III")
NOT_DAILY_ACTIVITY = (
    "this looks like MSRDailyActivity3D, which is not MSR-Action3D. To store it, save its depth "
    "as .npy files, and give --table."
)


def read_bin(file: IO[bytes], size: int, choice: Choice) -> FileArray:
    header = file.read(_HEADER.size)
    if len(header) < _HEADER.size:
        raise SourceError("the file is truncated. Unpack or download it again.")
    frames, width, height = _HEADER.unpack(header)
    pixels, held = frames * width * height, size - _HEADER.size
    if pixels and held == 5 * pixels:  # It has one more byte for each pixel.
        raise SourceError(NOT_DAILY_ACTIVITY)

    def load() -> Array:
        data = file.read(held) if held == 4 * pixels else b""
        if not pixels or len(data) != 4 * pixels:
            raise SourceError(
                f"its header says {frames:,} frames of {width} x {height}, which take "
                f"{4 * pixels:,} bytes, and it has {held:,}. It is truncated, or it is no "
                "MSR-Action3D file."
            )
        return np.frombuffer(data, "<u4").reshape(frames, height, width)

    return read_whole((frames, height, width), "<u4", load, is_image=True, is_alone=True)
