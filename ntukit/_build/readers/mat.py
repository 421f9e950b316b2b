"""MATLAB files, through SciPy, or through h5py from version 7.3."""

from __future__ import annotations

import io
import struct
import zlib
from typing import IO

import deflate

from ntukit._build import limits
from ntukit._build.readers.arrays import Choice, Contents, check_size
from ntukit._build.readers.hdf5 import read_hdf5
from ntukit._core.errors import SourceError
from ntukit._core.extras import require

_HEADER_BYTES, _COMPRESSED = 128, 15
_FLAGS_AT, _OBJECT = 16, 17  # An array's class is the low byte of its flags.
_NUMERIC = {"double", "single", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64))}


def read_mat(file: IO[bytes], size: int, choice: Choice) -> Contents:
    header = file.read(_HEADER_BYTES)
    file.seek(0)
    if header.startswith(b"MATLAB 7.3"):  # HDF5 sees MATLAB's axes in reverse.
        contents = read_hdf5(file, size, choice)
        return contents._replace(values=contents.values.T, frames_last=True)  # type: ignore[union-attr]
    scipy_io = require("scipy.io", "formats", "A .mat file")
    try:
        limits.ARRAY_BYTES.check(size)
        data, objects = _inflated(file.read(size))
        plain = io.BytesIO(data)
        found = {name: (shape, kind) for name, shape, kind in scipy_io.whosmat(plain)}
        found.pop("__function_workspace__", None)  # The objects' contents.
        key, others = choice.among(list(found))
        others += ["a MATLAB object"] * objects
        shape, kind = found[key]
        if kind not in _NUMERIC:
            raise SourceError(f"its {key!r} is a MATLAB {kind}, and not an array of numbers.")
        check_size(shape, 1)  # MATLAB may store any class in one byte a value.
        plain.seek(0)
        return Contents(scipy_io.loadmat(plain, variable_names=[key])[key], others, True)
    except (SourceError, MemoryError):
        raise
    except Exception as error:  # SciPy raises whatever a bad file leads it to.
        raise SourceError(f"this MATLAB file cannot be read ({error}). Save it again.") from error


def _inflated(data: bytes) -> tuple[bytes, int]:
    """The same file without compression, since SciPy would inflate it without a limit.

    Also without its objects, such as a `datetime`, which SciPy cannot list. Those are counted.
    """
    order = {b"IM": "<", b"MI": ">"}.get(data[_HEADER_BYTES - 2 : _HEADER_BYTES])
    if order is None:
        raise ValueError("it has no header of version 5 or later")
    pieces, at, total, objects = [data[:_HEADER_BYTES]], _HEADER_BYTES, 0, 0
    while at < len(data):
        kind, length = struct.unpack_from(f"{order}II", data, at)
        piece, at = data[at : at + 8 + length], at + 8 + length
        if at > len(data):
            raise ValueError("it is truncated")
        inner = zlib.decompressobj().decompress(piece[8:], 8) if kind == _COMPRESSED else piece[:8]
        inflated_bytes = 8 + struct.unpack(f"{order}II", inner)[1]
        total += inflated_bytes
        limits.ARRAY_BYTES.check(total)
        if kind == _COMPRESSED:
            piece = deflate.zlib_decompress(piece[8:], inflated_bytes)
        if struct.unpack_from(f"{order}I", piece, _FLAGS_AT)[0] & 255 == _OBJECT:
            objects += 1
        else:
            pieces.append(piece)
    return b"".join(pieces), objects
