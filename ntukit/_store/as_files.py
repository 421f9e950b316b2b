"""A store as the folder of legacy files that it stands for: which video a path means."""

from __future__ import annotations

import functools
import os
from typing import Any
from urllib.parse import unquote

from ntukit._core.errors import MissingVideoFileError, NoStoreError, StoreError
from ntukit._core.urls import is_spoilt_url, is_url, shown
from ntukit._store.catalog import Catalog
from ntukit._store.files.roots import is_store
from ntukit._store.layout import METADATA
from ntukit._store.store import open_catalog

_ON_SERVERS: dict[str, Catalog] = {}


@functools.lru_cache(maxsize=16)
def _opened(root: str, _version: object) -> Catalog | None:
    return open_catalog(root) if is_store(root) else None


def store_at(path: Any) -> Catalog | None:
    """Each process opens a store once, and again if a build has changed it."""
    if not isinstance(path, (str, os.PathLike)):
        return None
    if is_url(path) or is_spoilt_url(path):
        url = str(path).rstrip("/")
        if url not in _ON_SERVERS and (catalog := _opened(url, None)):
            _ON_SERVERS[url] = catalog
        return _ON_SERVERS.get(url)
    root = os.path.abspath(os.path.expanduser(path))
    try:
        status = os.stat(os.path.join(root, METADATA) if os.path.isdir(root) else root)
    except OSError:
        return None
    return _opened(root, (status.st_mtime_ns, status.st_size, status.st_ino))


def _store_above(path: str) -> tuple[Catalog, str] | None:
    """With the rest of the path. A user's own names may have slashes, so any folder may be it."""
    root, name = os.path.split(path)
    cuts = [(root, name)]
    while (parent := os.path.split(root))[1] and is_url(parent[0]) == is_url(path):
        root, name = parent[0], f"{parent[1]}/{name}"
        cuts.append((root, name))
    refusals = []
    for root, name in [cut for cut in cuts if cut[0] in _ON_SERVERS] or cuts:
        try:
            if catalog := store_at(root):
                return catalog, name
        except StoreError as error:
            if not is_url(root):
                raise
            refusals.append(error)  # A server may refuse to say what it lacks.
    if refusals:
        raise min(refusals, key=lambda error: isinstance(error, NoStoreError))
    return None


def video_at(path: Any) -> tuple[Catalog, int] | None:
    """None for a path that is in no store, or that is a real file."""
    if not isinstance(path, (str, os.PathLike)) or os.path.exists(path):
        return None
    if (found := _store_above(os.fsdecode(path))) is None:
        return None
    catalog, name = found
    (stem, ending), suffix = os.path.splitext(name), catalog.dataset.file_suffix
    bare = stem[: -len(suffix)] if suffix and stem.endswith(suffix) else stem
    for each in (bare, unquote(bare)) if ending in (".npz", ".npy") else ():
        if each in catalog:
            return catalog, catalog.number(each)
    cause = catalog.manifest.missing.get(bare)
    way_out = ". Add it to the store, or take it out of your script's list."
    raise MissingVideoFileError(
        f"{shown(path)}: {catalog.path} has no video {bare!r} as a .npz or .npy file"
        + (f"; it was left out of the build: {cause}" if cause else way_out)
    )
