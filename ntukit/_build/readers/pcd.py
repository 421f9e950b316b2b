"""PCD files, through pypcd4."""

from __future__ import annotations

import io
import re
from typing import IO

from ntukit._build import limits
from ntukit._build.readers.arrays import Choice, Contents, check_size, points_among
from ntukit._core.errors import SourceError
from ntukit._core.extras import require


def read_pcd(file: IO[bytes], size: int, choice: Choice) -> Contents:
    pypcd4 = require("pypcd4", "formats", "A .pcd file")
    data = file.read(size)
    try:
        if (end := re.search(rb"^DATA +(\w+)\s*?\n", data, re.MULTILINE)) is None:
            raise ValueError("it has no PCD header")
        head, body = data[: end.end()], data[end.end() :]
        header = pypcd4.MetaData.parse_header(head.decode().splitlines())
        limits.FRAME_POINTS.check(header.points)
        check_size((header.points, sum(header.count)), max(header.size))
        if end[1] == b"ascii":  # pypcd4 wants exactly one space between two numbers.
            body = b"\n".join(b" ".join(line.split()) for line in body.splitlines())
        table = pypcd4.PointCloud.from_fileobj(io.BytesIO(head + body)).pc_data.reshape(-1)
        if len(table) != header.points:
            raise ValueError(f"it has {len(table):,} of its {header.points:,} points")
        names = [name for name in table.dtype.names if not name.startswith("#")]  # Not padding.
        points, others = points_among(table, names)
    except (SourceError, MemoryError):
        raise
    except Exception as error:  # pypcd4 raises whatever a bad file leads it to.
        raise SourceError(f"this PCD file cannot be read ({error}). Save it again.") from error
    if header.viewpoint != (0, 0, 0, 1, 0, 0, 0):
        others.append("the viewpoint")
    if header.height > 1:
        points = points.reshape(-1, 1, 3)  # On the pixel grid, where 0 stands for no point.
    return Contents(points, others)
