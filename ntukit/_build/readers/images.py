"""PGM and TIFF files, through Pillow."""

from __future__ import annotations

import io
import re
from typing import IO

import numpy as np
from PIL import Image, UnidentifiedImageError

from ntukit._build import limits
from ntukit._build.readers.arrays import Choice, Contents, check_size
from ntukit._core.errors import SourceError

_LARGEST_VALUE = re.compile(rb"P[25](?:(?:\s|#[^\n]*\n)+(\d{1,9})\b){3}")


def read_image(file: IO[bytes], size: int, choice: Choice) -> Contents:
    """One depth map, or a stack if a TIFF has several pages."""
    limits.ARRAY_BYTES.check(size)
    data = file.read(size)
    # Pillow would stretch a PGM's values from its largest one to 65535.
    if (largest := _LARGEST_VALUE.match(data)) and int(largest[1]) > 255:
        data = data[: largest.start(1)] + b"65535" + data[largest.end(1) :]
    try:
        with Image.open(io.BytesIO(data), formats=("PPM", "TIFF")) as image:
            pages = []
            for page in range(count := getattr(image, "n_frames", 1)):
                image.seek(page)
                check_size((count, *image.size), 4)
                if image.mode[0] not in "IF":
                    raise SourceError(
                        f"it is an 8-bit or colour image (mode {image.mode}), but depth is grey, "
                        "with 16 bits or floats. Use the original depth maps."
                    )
                image.load()  # NumPy 1 would swallow its errors.
                pages.append(np.array(image))
            return Contents(np.stack(pages) if count > 1 else pages[0])
    except (SourceError, MemoryError):
        raise
    except Exception as error:  # Pillow raises whatever a bad file leads it to.
        cause = "" if isinstance(error, UnidentifiedImageError) else f" ({error})"
        way_out = "Save it again, with 16-bit integers or 32-bit floats"
        raise SourceError(f"this image cannot be read{cause}. {way_out}.") from error
