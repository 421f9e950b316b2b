"""Publishing files in ways that hold on every system and across a power cut."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path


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
