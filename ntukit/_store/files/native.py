"""C entry points for reading a file and for zstd, so that a kernel can call them without the GIL.

Windows has no `pread`, and zstandard can be built without its C binding. So each has a stand-in
with the same C signature that goes through Python. A stand-in gives the same bytes, but takes
the GIL for each call.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import weakref
from typing import Any

import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.ctrl_c import ctrl_c_held
from ntukit._store.codec import zstd
from ntukit._store.files.file import read_at

_WORD = ctypes.c_ssize_t


def _memory(address: int, size: int) -> Array:
    return np.asarray((ctypes.c_uint8 * size).from_address(address))


@ctypes.CFUNCTYPE(_WORD, *[_WORD] * 4)
def _python_pread(descriptor: int, target: int, size: int, offset: int) -> int:
    try:
        return read_at(descriptor, offset, _memory(target, size))
    except BaseException:  # ctypes would swallow it and return an arbitrary count.
        return -1


@ctypes.CFUNCTYPE(_WORD, *[_WORD] * 5)
def _python_decompress(_context: int, target: int, capacity: int, source: int, size: int) -> int:
    try:
        sound = zstd.inflate(ctypes.string_at(source, size), _memory(target, capacity))
    except BaseException:
        return -1
    return capacity if sound else -1


@functools.lru_cache(maxsize=None)
def _c_pread() -> Any:
    return getattr(ctypes.CDLL(None), "pread", None) if os.name == "posix" else None


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def pread_address() -> int:
    return _address(_c_pread() or _python_pread)


def is_native() -> bool:
    return _c_pread() is not None and zstd.c_api() is not None


def safe_from_ctrl_c() -> contextlib.AbstractContextManager[None]:
    """Goes around a kernel that may call a stand-in, where ctypes would swallow Ctrl-C."""
    return contextlib.nullcontext() if is_native() else ctrl_c_held()


class Decompressor:
    """The address of `ZSTD_decompressDCtx`, and a context for one thread to call it with."""

    def __init__(self) -> None:
        self.address, self.context = _address(_python_decompress), 0
        api = zstd.c_api()
        if api is not None and (context := api.lib.ZSTD_createDCtx()):
            weakref.finalize(self, api.lib.ZSTD_freeDCtx, context).atexit = False
            function = api.ffi.addressof(api.lib, "ZSTD_decompressDCtx")
            self.address = int(api.ffi.cast("size_t", function))
            self.context = int(api.ffi.cast("size_t", context))
