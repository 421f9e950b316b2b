"""The two calls that Windows needs, and that Python does not offer. Elsewhere they are plain."""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
from collections.abc import Iterator
from pathlib import Path

_READ, _SHARE_ALL, _EXISTING, _NEW_GROUP = 0x80000000, 7, 3, 0x200


def open_to_read(path: Path) -> int:
    """A descriptor that does not keep anyone from deleting the file."""
    if sys.platform == "win32":
        import msvcrt

        create = ctypes.WinDLL("kernel32", use_last_error=True).CreateFileW
        create.restype = ctypes.c_ssize_t
        handle = create(str(path), ctypes.c_uint32(_READ), _SHARE_ALL, None, _EXISTING, 0, None)
        if handle == -1:
            raise ctypes.WinError(ctypes.get_last_error())
        return msvcrt.open_osfhandle(handle, os.O_RDONLY | os.O_NOINHERIT)
    return os.open(path, os.O_RDONLY)


@contextlib.contextmanager
def children_ignoring_ctrl_c() -> Iterator[None]:
    """In place of a signal mask. multiprocessing has no way to ask for a new process group."""
    with contextlib.ExitStack() as stack:
        if sys.platform == "win32":
            import _winapi

            create = _winapi.CreateProcess
            stack.callback(setattr, _winapi, "CreateProcess", create)
            _winapi.CreateProcess = lambda *a: create(*a[:5], a[5] | _NEW_GROUP, *a[6:])
        yield
