"""HDF5 files, through h5py."""

from __future__ import annotations

from typing import IO, Any

from ntukit._build.readers.arrays import Choice, FileArray, check_size, library_errors
from ntukit._core.errors import SourceError
from ntukit._core.extras import require

# Chunks often reach across many frames, and the next span should find them decoded.
_CHUNK_CACHE = {"rdcc_nbytes": 2**28, "rdcc_nslots": 100_003}


@library_errors("HDF5 file")
def read_hdf5(file: IO[bytes], size: int, choice: Choice) -> FileArray:
    h5py, arrays = require("h5py", "formats", "An HDF5 file"), {}

    def collect(key: str, node: Any) -> None:  # It is not called for links.
        if isinstance(node, h5py.Dataset):
            arrays[key] = node

    h5py.File(file, "r", **_CHUNK_CACHE).visititems(collect)
    key = choice.among(list(arrays))
    array = arrays[key]
    if array.is_virtual or array.external:
        raise SourceError(f"its {key!r} lies in other files. Save it in one.")
    if array.dtype.kind not in "uif":
        raise SourceError(f"its {key!r} holds values of type {array.dtype}, not numbers.")
    check_size(array.chunks or (), array.dtype.itemsize)
    return FileArray(array.shape or (), array.dtype, library_errors("HDF5 file")(array.__getitem__))
