"""HDF5 files, through h5py."""

from __future__ import annotations

import re
from typing import IO, Any

from ntukit._build.readers.arrays import Choice, Contents, check_size
from ntukit._core.errors import SourceError
from ntukit._core.extras import require

# MATLAB and PyTables describe an array with these. Any other attribute is the user's data.
_BOOKKEEPING = re.compile(r"MATLAB_\w+|CLASS|VERSION|FLAVOR|EXTDIM|PYTABLES_FORMAT_VERSION")


def read_hdf5(file: IO[bytes], size: int, choice: Choice) -> Contents:
    h5py, arrays = require("h5py", "formats", "An HDF5 file"), {}
    attributes: list[str] = []

    def collect(key: str, node: Any) -> None:  # It is not called for links.
        names = (name for name in node.attrs if not _BOOKKEEPING.fullmatch(str(name)))
        attributes.extend(f"the attribute {name!r} of {key!r}" for name in names)
        if isinstance(node, h5py.Dataset):
            arrays[key] = node

    try:
        with h5py.File(file, "r") as root:
            collect("/", root)
            root.visititems(collect)
            key, others = choice.among(list(arrays))
            array = arrays[key]
            if array.is_virtual or array.external:
                raise SourceError(f"its {key!r} lies in other files. Save it in one.")
            if array.dtype.kind not in "uif":
                raise SourceError(f"its {key!r} holds values of type {array.dtype}, not numbers.")
            span = choice.span if array.ndim else None
            rows = [len(range(len(array))[span])] if span else array.shape[:1]
            for shape in ((*rows, *array.shape[1:]), array.chunks or ()):
                check_size(shape, array.dtype.itemsize)
            return Contents(array[span or ...], others + attributes, frames=span and len(array))
    except (OSError, ValueError, TypeError, KeyError, RuntimeError, OverflowError) as error:
        raise SourceError(f"this HDF5 file cannot be read ({error}). Save it again.") from error
