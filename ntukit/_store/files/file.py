"""An open file, and those that this process keeps open, within one bound for all its stores."""

from __future__ import annotations

import abc
import contextlib
import io
import os
import threading
import time
import weakref
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.windows import open_to_read

NO_FILE = -1  # In place of a descriptor
_MOST_KEPT = 512
_LOOK_EVERY_S = 30
_SEEK_LOCK = threading.Lock()

# No lock guards this, since a fork or a finaliser could meet it held. Each step on it is atomic.
KEPT: OrderedDict[tuple[str, object], Any] = OrderedDict()


class Keepable:
    """A file, or the connections to a server."""

    open_files = 0  # how many it holds open at most


class File(Keepable, abc.ABC):
    """Gives bytes to any thread. It closes when its last user lets go of it."""

    size: int
    descriptor = NO_FILE  # With one, a kernel reads the file itself.
    start = 0  # Its first byte's offset for that descriptor.

    @abc.abstractmethod
    def read_into(self, offset: int, out: Array) -> int:
        """Fill `out`. The count returned is short only at the file's end."""

    @abc.abstractmethod
    def may_have_changed(self) -> bool: ...


class LocalFile(File):
    open_files = 1

    def __init__(self, path: Path | int) -> None:
        self.descriptor = path if isinstance(path, int) else open_to_read(path)
        weakref.finalize(self, os.close, self.descriptor).atexit = False
        self._version, self._looked_at = self._look(), time.monotonic()
        self.size = self._version[0]

    def read_into(self, offset: int, out: Array) -> int:
        return read_at(self.descriptor, offset, out)

    def _look(self) -> tuple[int, int]:
        status = os.fstat(self.descriptor)
        return status.st_size, status.st_ctime_ns

    def may_have_changed(self) -> bool:
        """`fstat` gives up the GIL, which is slow to get back. So other threads check seldom."""
        now, is_main = time.monotonic(), threading.current_thread() is threading.main_thread()
        if not is_main and now - self._looked_at < _LOOK_EVERY_S:
            return False
        with contextlib.suppress(OSError):
            if self._look() == self._version:
                self._looked_at = now
                return False
        return True


class Piece(File):
    """A stretch of another file."""

    def __init__(self, whole: File, offset: int, size: int) -> None:
        self._whole, self._offset, self.size = whole, offset, size
        self.descriptor, self.start = whole.descriptor, whole.start + offset
        self.open_files = whole.open_files

    def read_into(self, offset: int, out: Array) -> int:
        return self._whole.read_into(self._offset + offset, out[: max(self.size - offset, 0)])

    def may_have_changed(self) -> bool:
        return self._whole.may_have_changed()


class InMemory(File):
    def __init__(self, data: bytes) -> None:
        self._data, self.size = np.frombuffer(data, np.uint8), len(data)

    def read_into(self, offset: int, out: Array) -> int:
        found = self._data[offset : offset + len(out)]
        out[: len(found)] = found
        return len(found)

    def may_have_changed(self) -> bool:
        return False


class Stream(io.RawIOBase):
    """A `File` as libraries want one."""

    def __init__(self, file: File) -> None:
        self._file, self._size, self._at = file, file.size, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = max((0, self._at, self._size)[whence] + offset, 0)
        return self._at

    def read(self, size: int = -1) -> bytes:
        left = max(self._size - self._at, 0)
        out = np.empty(left if size < 0 else min(size, left), np.uint8)
        count = self._file.read_into(self._at, out)
        self._at += count
        return out[:count].tobytes()


def read_at(descriptor: int, offset: int, out: Array) -> int:
    view, done = memoryview(out), 0  # type: ignore[arg-type]
    while done < len(view):
        if hasattr(os, "preadv"):
            count = os.preadv(descriptor, [view[done:]], offset + done)
        else:  # Windows
            with _SEEK_LOCK, io.FileIO(descriptor, closefd=False) as file:
                file.seek(offset + done)
                count = file.readinto(view[done:]) or 0
        if count == 0:
            break
        done += count
    return done


def most_kept() -> int:
    """A quarter of the process's limit. A thread that reads may hold a quarter of that besides."""
    limit = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else 512
    return max(8, min(limit // 4, _MOST_KEPT)) if limit > 0 else _MOST_KEPT


def keep(key: tuple[str, object], thing: Keepable) -> None:
    """Let go of the oldest that are kept, if this needs their room."""
    KEPT[key] = thing
    excess = sum(each.open_files for each in list(KEPT.values())) - most_kept()
    with contextlib.suppress(KeyError):
        while excess > 0:
            excess -= KEPT.popitem(last=False)[1].open_files


def let_go_below(folder: object) -> None:
    """Of all readers in this process. Windows renames no folder that has an open file."""
    for key in list(KEPT):
        if key[0].startswith(str(folder)):
            KEPT.pop(key, None)
