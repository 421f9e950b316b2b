"""From what a user calls a store to its root: a folder or a zip, here or on a server."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from ntukit._core.errors import StoreError
from ntukit._core.urls import is_url
from ntukit._store.files.credentials import check_url
from ntukit._store.files.damage import exists
from ntukit._store.files.paths import StorePath, VolumePath
from ntukit._store.files.remote import Remote
from ntukit._store.files.zipped import STORE_MARK, Zip, holds_a_store

_MANIFEST = "zarr.json"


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
    """A URL comes without its secrets, and its server is asked what it leads to."""
    if (local := local_path(path)) is not None:
        return VolumePath(Zip(local)) if os.path.isfile(local) else local
    remote = Remote(str(path), access)
    root = VolumePath(remote)
    return VolumePath(Zip(root)) if _leads_to_a_zip(remote) else root


def _leads_to_a_zip(remote: Remote) -> bool:
    """A folder is tried first, since servers give all kinds of answers for a folder itself."""
    try:
        # A link may give its zip for any path below it.
        return remote.read(_MANIFEST, 0, 2) == b"PK" and remote.is_file()
    except FileNotFoundError:
        return remote.is_file()
    except StoreError:  # A signed link to a zip refuses any other path.
        with contextlib.suppress(StoreError):
            if remote.is_file():
                return True
        raise


def _folder_or_zip(root: StorePath) -> StorePath:
    if isinstance(root, VolumePath) and isinstance(root.volume, Zip):
        return root.volume.path
    return root


def _server_of(root: StorePath) -> Remote | None:
    volume = getattr(_folder_or_zip(root), "volume", None)
    return volume if isinstance(volume, Remote) else None


def is_remote(root: StorePath) -> bool:
    return _server_of(root) is not None


def readers_for(root: StorePath) -> int:
    """How many reads should be under way at once. A hard disk is slower under several."""
    server = _server_of(root)
    return server.readers if server else 1


def is_gone(root: StorePath) -> bool:
    """Whether a store that was opened has been moved, deleted or unmounted."""
    if (archive := _folder_or_zip(root)) is not root:
        return not exists(archive)
    return not (exists(root / _MANIFEST) or exists(root / STORE_MARK))


def is_store(source: str | os.PathLike[str]) -> bool:
    """As opposed to a source of another kind. A URL can be nothing else."""
    if (path := local_path(source)) is None:
        return True
    return holds_a_store(path) if os.path.isfile(path) else os.path.exists(path / STORE_MARK)
