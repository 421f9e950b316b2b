"""Memory that the processes of one Linux machine share, in anonymous files.

Another process finds such a file through /proc, by its name. The system frees it with its last
user, so nothing goes stale after a crash. The calls and the constants are spelt out here, because
conda's Pythons are built without them.
"""

from __future__ import annotations

import contextlib
import ctypes
import glob
import mmap
import os
import sys
from collections.abc import Callable

import filelock
import numpy as np

from ntukit._core.arrays import Array

_CLOSE_ON_EXEC, _ALLOW_SEALING = 1, 2
_ADD_SEALS, _GET_SEALS, _SEAL_SHRINK = 1033, 1034, 2
_LIBC = ctypes.CDLL(None, use_errno=True) if sys.platform == "linux" else None
AVAILABLE = hasattr(_LIBC, "memfd_create")


def shared(name: str, size: int, fill: Callable[[Array], None]) -> Array:
    """The bytes that any process holds under this name, or else new ones that `fill` has filled."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # Without the lock, two ranks may each make a copy.
            stack.enter_context(filelock.FileLock(f"/dev/shm/ntukit-{os.getuid()}.lock"))
        found = _find(name, size)
        return _create(name, size, fill) if found is None else found


def _find(name: str, size: int) -> Array | None:
    import fcntl

    for link in glob.iglob("/proc/[0-9]*/fd/*"):
        with contextlib.suppress(OSError):  # Processes come and go.
            if os.readlink(link).startswith(f"/memfd:{name} "):
                with open(link, "rb") as file:  # A mapping keeps a descriptor of its own.
                    if fcntl.fcntl(file, _GET_SEALS) & _SEAL_SHRINK:
                        memory = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)
                        return np.frombuffer(memory, np.uint8)
    return None


def _create(name: str, size: int, fill: Callable[[Array], None]) -> Array:
    """It takes memory only as it is filled. Its seal tells others that it is complete."""
    import fcntl

    assert _LIBC is not None
    descriptor = _LIBC.memfd_create(name.encode(), _CLOSE_ON_EXEC | _ALLOW_SEALING)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), "preload=True")
    try:
        os.ftruncate(descriptor, size)
        block = np.frombuffer(mmap.mmap(descriptor, size), np.uint8)
        fill(block)
        fcntl.fcntl(descriptor, _ADD_SEALS, _SEAL_SHRINK)
        return block
    finally:
        os.close(descriptor)
