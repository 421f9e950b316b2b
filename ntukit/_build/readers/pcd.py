"""PCD files, through pypcd4."""

from __future__ import annotations

import io
import re
from typing import IO

from ntukit._build import limits
from ntukit._build.readers.arrays import (
    Choice,
    FileArray,
    already_read,
    check_size,
    library_errors,
    points_among,
)
from ntukit._core.extras import require


@library_errors("PCD file")
def read_pcd(file: IO[bytes], size: int, choice: Choice) -> FileArray:
    pypcd4 = require("pypcd4", "formats", "A .pcd file")
    limits.ARRAY_BYTES.check(size)
    data = file.read(size)
    if (end := re.search(rb"^DATA +(\w+)\s*?\n", data, re.MULTILINE)) is None:
        raise ValueError("it has no PCD header")
    lines, body = _as_version_7(data[: end.end()].decode("latin-1")), data[end.end() :]
    header = pypcd4.MetaData.parse_header(lines)
    limits.FRAME_POINTS.check(header.points)
    point_bytes = sum(count * each for count, each in zip(header.count, header.size))
    check_size((header.points,), point_bytes)
    if end[1] == b"ascii":  # pypcd4 wants exactly one space between two numbers.
        body = b"\n".join(b" ".join(line.split()) for line in body.splitlines())
    elif end[1] == b"binary" and body[header.points * point_bytes :].strip(b"\0\r\n"):
        raise ValueError(f"it goes on after its {header.points:,} points")  # PCL pads with zeros.
    head = "".join(f"{line}\n" for line in lines).encode()
    table = pypcd4.PointCloud.from_fileobj(io.BytesIO(head + body)).pc_data.reshape(-1)
    if len(table) != header.points:
        raise ValueError(f"it has {len(table):,} of its {header.points:,} points")
    points = points_among(table, table.dtype.names)
    # With a height it lies on the pixel grid, where (0, 0, 0) stands for no point.
    return already_read(points.reshape(-1, 1, 3) if header.height > 1 else points)


def _as_version_7(header: str) -> list[str]:
    """Earlier versions may lack most entries, and pypcd4 reads only this one."""
    rows = (line.split() for line in header.splitlines() if not line.startswith("#"))
    given = {words[0].upper(): words[1:] for words in rows if words}
    fields = given.get("FIELDS") or given["COLUMNS"]
    points = given.get("POINTS") or [str(int(given["WIDTH"][0]) * int(given["HEIGHT"][0]))]
    entries = {
        "FIELDS": fields,
        "SIZE": ["4"] * len(fields),
        "TYPE": ["F"] * len(fields),
        "COUNT": ["1"] * len(fields),
        "WIDTH": points,
        "HEIGHT": ["1"],
        "VIEWPOINT": ["0", "0", "0", "1", "0", "0", "0"],
        "POINTS": points,
        "DATA": given["DATA"],
    }
    return ["VERSION 0.7", *(" ".join([key, *given.get(key, x)]) for key, x in entries.items())]
