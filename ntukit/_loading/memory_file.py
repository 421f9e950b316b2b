"""Linux's anonymous memory files, which the system frees with their last user.

The calls and the constants are spelt out here, because conda's Pythons are built without them.
"""

from __future__ import annotations

import contextlib
import ctypes
import glob
import mmap
import os
import sys
from collections.abc import Iterator

_CLOSE_ON_EXEC, _ALLOW_SEALING = 1, 2
_ADD_SEALS, _GET_SEALS, _SEAL_SHRINK = 1033, 1034, 2

_LIBC = ctypes.CDLL(None, use_errno=True) if sys.platform == "linux" else None
AVAILABLE = hasattr(_LIBC, "memfd_create")


def find(name: str, size: int) -> mmap.mmap | None:
    """A complete file of this name that any process holds, found through /proc."""
    import fcntl

    for link in glob.iglob("/proc/[0-9]*/fd/*"):
        with contextlib.suppress(OSError):  # Processes come and go.
            if os.readlink(link).startswith(f"/memfd:{name} "):
                with open(link, "rb") as file:  # A mapping keeps a descriptor of its own.
                    if fcntl.fcntl(file, _GET_SEALS) & _SEAL_SHRINK:
                        return mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)
    return None


@contextlib.contextmanager
def create(name: str, size: int) -> Iterator[mmap.mmap]:
    """A new file to fill. It is sealed, and so complete, if the block ends without an error."""
    import fcntl

    assert _LIBC is not None
    descriptor = _LIBC.memfd_create(name.encode(), _CLOSE_ON_EXEC | _ALLOW_SEALING)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), "preload=True")
    try:
        os.ftruncate(descriptor, size)
        yield mmap.mmap(descriptor, size)
        fcntl.fcntl(descriptor, _ADD_SEALS, _SEAL_SHRINK)
    finally:
        os.close(descriptor)
