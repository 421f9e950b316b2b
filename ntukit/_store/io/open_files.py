"""The descriptors that this process keeps open, within one bound for all its stores."""

from __future__ import annotations

import contextlib
import os
import threading
import time
import weakref
from collections import OrderedDict
from pathlib import Path

_MOST_KEPT = 512
_LOOK_EVERY_S = 30

# No lock guards this, since a fork or a finaliser could meet it held. Each step on it is atomic.
_KEPT: OrderedDict[object, OpenFile] = OrderedDict()


class OpenFile:
    """A read-only descriptor that closes when its last user lets go of it."""

    def __init__(self, path: Path) -> None:
        self.descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        weakref.finalize(self, os.close, self.descriptor).atexit = False
        self._version, self._looked_at = self._look(), time.monotonic()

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


def most_kept() -> int:
    """A quarter of the process's limit. A thread that reads may hold a quarter of that besides."""
    limit = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else 512
    return max(8, min(limit // 4, _MOST_KEPT)) if limit > 0 else _MOST_KEPT


def kept(key: object) -> OpenFile | None:
    """None if the file must be opened, and so checked, again."""
    if (file := _KEPT.get(key)) is not None and file.may_have_changed():
        forget(key)
        return None
    return file


def keep(key: object, file: OpenFile) -> None:
    _KEPT[key], most = file, most_kept()
    with contextlib.suppress(KeyError):
        while len(_KEPT) > most:
            _KEPT.popitem(last=False)


def forget(key: object) -> None:
    _KEPT.pop(key, None)
