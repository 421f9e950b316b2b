"""From what a user calls a store to its root folder."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

from ntukit._core.urls import is_url
from ntukit._store.files.credentials import check_url
from ntukit._store.files.paths import StorePath, VolumePath
from ntukit._store.files.remote import Remote
from ntukit._store.files.zipped import Zip

_SHARD = re.compile(rb"parts[/\\]\d+[/\\](stream|frames)[/\\]c[/\\]0")


def local_path(path: str | os.PathLike[str]) -> Path | None:
    """None for a URL of anything but a local file."""
    check_url(path)
    if is_url(path):
        from fsspec.core import strip_protocol

        if not str(path).startswith(("file://", "local://")):
            return None
        path = strip_protocol(path)
    return Path(path).expanduser().absolute()


def root_of(path: str | os.PathLike[str], access: str | None = None) -> StorePath:
    """A URL comes without its secrets. Nothing is opened yet."""
    if (local := local_path(path)) is not None:
        return VolumePath(Zip(local)) if os.path.isfile(local) else local
    place = VolumePath(Remote(str(path), access))
    is_zip = str(place).lower().endswith(".zip") and not str(place).startswith("zip:")
    return VolumePath(Zip(place)) if is_zip else place


def is_store(source: str | os.PathLike[str]) -> bool:
    """As opposed to a source of another kind. A URL can be nothing else."""
    if (path := local_path(source)) is None:
        return True
    with contextlib.suppress(OSError):
        if path.is_dir():
            return (path / "parts" / "zarr.json").exists()
        with path.open("rb") as file:  # Listing an official zip would take seconds.
            file.seek(max(path.stat().st_size - 2**16, 0))
            return path.suffix.lower() == ".zip" and bool(_SHARD.search(file.read()))
    return False
