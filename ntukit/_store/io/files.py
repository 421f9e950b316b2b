"""Reading and publishing files in ways that hold on every system and across a power cut."""

from __future__ import annotations

import contextlib
import io
import os
import threading
from pathlib import Path

from ntukit._core.arrays import Array

_SEEK_LOCK = threading.Lock()


def read_at(descriptor: int, offset: int, out: Array | memoryview) -> int:
    """Fill `out` from `offset` of a file. The count returned is short only at the file's end."""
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


def sync_folder(path: Path) -> None:
    # Windows and some network file systems cannot sync a folder.
    with contextlib.suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def sync_file(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def sync_tree(root: Path) -> None:
    for folder, _, names in os.walk(root, topdown=False):
        for name in names:
            sync_file(Path(folder, name))
        sync_folder(Path(folder))


def publish_bytes(data: bytes, path: Path, scratch: Path) -> None:
    """Give `path` this content all at once or not at all, by way of the folder `scratch`."""
    draft = scratch / (path.name + ".partial")
    draft.write_bytes(data)
    sync_file(draft)
    draft.replace(path)
    sync_folder(path.parent)


def tree_size(root: Path) -> int:
    return sum(
        Path(folder, name).stat().st_size for folder, _, names in os.walk(root) for name in names
    )
