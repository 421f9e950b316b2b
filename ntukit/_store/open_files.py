"""The descriptors that this process keeps open, within one bound for all its stores."""

from __future__ import annotations

import contextlib
import os
import weakref
from collections import OrderedDict
from pathlib import Path

_MOST_KEPT = 512

# No lock guards this, since a fork or a finaliser could meet it held. Each step on it is atomic.
_KEPT: OrderedDict[object, OpenFile] = OrderedDict()


class OpenFile:
    """A read-only descriptor that closes when its last user lets go of it."""

    def __init__(self, path: Path) -> None:
        self.descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        weakref.finalize(self, os.close, self.descriptor).atexit = False


def most_kept() -> int:
    """A quarter of the process's limit. A thread that reads may hold a quarter of that besides."""
    limit = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else 512
    return max(8, min(limit // 4, _MOST_KEPT)) if limit > 0 else _MOST_KEPT


def kept(key: object) -> OpenFile | None:
    return _KEPT.get(key)


def keep(key: object, file: OpenFile) -> None:
    _KEPT[key], most = file, most_kept()
    with contextlib.suppress(KeyError):
        while len(_KEPT) > most:
            _KEPT.popitem(last=False)


def forget(key: object) -> None:
    _KEPT.pop(key, None)
