"""The lock that keeps two builds from one store, also where the file system has no `flock`."""

from __future__ import annotations

import contextlib
import json
import os
import socket
from collections.abc import Iterator
from pathlib import Path

import filelock
import psutil

from ntukit._core.errors import StoreError


def holding(folder: Path) -> contextlib.AbstractContextManager[None]:
    """Lock a store's build folder, or say who has it."""
    return _by_system(folder / "lock") if _has_flock(folder) else _by_owner(folder / "owner")


def _has_flock(folder: Path) -> bool:
    if os.name != "posix":
        return True  # Windows has locks of its own.
    import fcntl

    with (folder / "probe").open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
    return True


@contextlib.contextmanager
def _by_system(path: Path) -> Iterator[None]:
    """The system frees this lock however the process ends."""
    lock = filelock.FileLock(path, timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise StoreError(
            f"Another build is running on {path.parents[1]}. Wait for it to end, or give another "
            "--out."
        ) from None
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def _by_owner(path: Path) -> Iterator[None]:
    """A file that names its process. It outlives a kill, so one of this machine's is taken over."""
    host, owner = socket.gethostname(), "an unknown process"
    with contextlib.suppress(OSError, ValueError, TypeError):
        their_host, pid = json.loads(path.read_text())
        owner = f"process {pid} on {their_host}"
        if their_host == host and not psutil.pid_exists(pid):
            path.unlink()
    try:
        with path.open("x") as file:
            json.dump([host, os.getpid()], file)
    except FileExistsError:
        raise StoreError(
            f"{path.parents[1]} is locked by {owner}, and this file system cannot tell whether it "
            f"still runs. If it does, wait for it. If not, delete {path} and run this again."
        ) from None
    try:
        yield
    finally:
        path.unlink(missing_ok=True)
