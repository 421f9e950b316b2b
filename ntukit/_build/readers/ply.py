"""The vertices of a PLY file. The libraries for it are under the GPL, or load whole meshes."""

from __future__ import annotations

import re
from typing import IO, Any

import numpy as np

from ntukit._build import limits
from ntukit._build.readers.arrays import Choice, FileArray, already_read, points_among
from ntukit._core.arrays import Array
from ntukit._core.errors import SourceError

_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_OLD_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"}
_TYPES = {**_OLD_TYPES, "float": "f4", "double": "f8"}
_TYPES.update({np.dtype(code).name: code for code in _TYPES.values()})


def read_ply(file: IO[bytes], size: int, choice: Choice) -> FileArray:
    limits.ARRAY_BYTES.check(size)
    data = file.read(size)
    end = re.search(rb"\nend_header[ \t]*\r?\n", data)
    try:
        if not data.startswith(b"ply") or end is None:
            raise ValueError("it has no PLY header")
        return already_read(_parse(data[: end.start()].decode("latin-1"), data[end.end() :]))
    except (ValueError, LookupError) as error:
        raise SourceError(f"this is no PLY file of points: {error}.") from error


def _parse(header: str, body: bytes) -> Array:
    lines = [words for words in map(str.split, header.splitlines()) if words]
    form = {words[0]: words for words in lines}["format"][1]
    elements: list[tuple[str, int, list[list[str]]]] = []
    for words in lines:
        if words[0] == "element":
            elements.append((words[1], int(words[2]), []))
        elif words[0] == "property":
            elements[-1][2].append(words[1:])
    first, count, properties = elements[0]
    names = [words[-1] for words in properties]
    if first != "vertex" or count < 0 or not {"x", "y", "z"} <= set(names):
        raise ValueError("its first element is not a vertex with x, y and z")
    limits.FRAME_POINTS.check(count)
    row = np.dtype([(words[-1], _ORDERS[form] + _TYPES[words[0]]) for words in properties])
    if form == "ascii":
        rows = [line.split() for line in body.splitlines() if line.strip()]
        table, goes_on = _from_text(rows[:count], count, names), len(rows) > count
    else:
        table, goes_on = np.frombuffer(body, row, count), bool(body[count * row.itemsize :].strip())
    if goes_on and not any(number for _, number, _ in elements[1:]):
        raise ValueError(f"it goes on after its {count:,} points")
    exact = np.result_type(np.float32, *(row[axis] for axis in "xyz"))
    with np.errstate(over="ignore", invalid="ignore"):  # Such points are left out later.
        return points_among(table, names).astype(exact)


def _from_text(rows: list[list[bytes]], count: int, names: list[str]) -> Any:
    if len(rows) < count or any(len(row) != len(names) for row in rows):
        raise ValueError(f"it does not have {count:,} rows of {len(names)} numbers")
    return dict(zip(names, np.array(rows, np.float64).reshape(count, len(names)).T))
