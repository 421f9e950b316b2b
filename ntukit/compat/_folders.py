"""Under `ntukit run`, a store is a folder of legacy files. Every other path is as it was.

A few cheap tests come first, so a script that touches no store imports nothing more of ntukit.
"""

from __future__ import annotations

import contextlib
import functools
import os
import pathlib
import sys
from collections.abc import Callable, Iterator
from os.path import exists, isfile  # as they are before the patch
from typing import Any

from ntukit._core.errors import MissingVideoFileError, NoStoreError
from ntukit._core.urls import is_url

# The first caller outside these modules decides what a store looks like.
_MIDDLEMEN = {"os", "posixpath", "ntpath", "genericpath", "pathlib", "glob"}
# These see its true files, so a script can still open, copy or delete a store.
_INSIDERS = {"ntukit", "zarr", "fsspec", "shutil", "tarfile", "zipfile", "tempfile"}


def _is_called_by_insider() -> bool:
    frame: Any = sys._getframe(1)
    while frame:
        name = str(frame.f_globals.get("__name__"))
        if name != __name__ and name.partition(".")[0] not in _MIDDLEMEN:
            return name.partition(".")[0] in _INSIDERS
        frame = frame.f_back
    return False


def _text_of(path: Any) -> str:
    """Empty if it cannot be of a store. A server is asked only for a URL with ".zarr" in it."""
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    return text if isinstance(text, str) and (not is_url(text) or ".zarr" in text) else ""


def _is_store(path: Any) -> bool:
    text = _text_of(path)
    bare = text.rstrip(os.sep)  # The glob of pathlib adds one.
    is_zip = bare.endswith(".zip") and isfile(bare)
    if not (text and (is_url(text) or is_zip or exists(os.path.join(text, "parts", "zarr.json")))):
        return False
    if _is_called_by_insider():
        return False
    from ntukit._store.as_files import store_at
    from ntukit._store.files.roots import is_store

    if not is_url(text):  # A store that does not open says why once it is read.
        return is_store(text)
    with contextlib.suppress(NoStoreError):
        return store_at(text) is not None
    return False


def _may_be_video(path: Any) -> bool:
    text = _text_of(path)
    return text.endswith((".npz", ".npy")) and not exists(text) and not _is_called_by_insider()


def _kind_of(path: Any) -> str | None:
    if not _may_be_video(path):
        return "folder" if _is_store(path) else None
    from ntukit._store.as_files import video_at

    with contextlib.suppress(MissingVideoFileError, NoStoreError):
        return "file" if video_at(path) else None
    return None


def _patch_test(holder: Any, name: str, *kinds: str) -> None:
    plain = getattr(holder, name)

    @functools.wraps(plain)
    def test(*arguments: Any, **keywords: Any) -> Any:
        kind = _kind_of(next(iter((*arguments, *keywords.values())), None))
        return kind in kinds if kind else plain(*arguments, **keywords)

    test.__module__ = getattr(holder, "__module__", holder.__name__)  # So that pickle finds it.
    setattr(holder, name, test)


class _Entry(os.PathLike):  # type: ignore[type-arg]
    """Acts as the `os.DirEntry` of a video."""

    def __init__(self, folder: Any, name: str) -> None:
        self.name, self.path = name, os.path.join(folder, name)

    def __fspath__(self) -> str:
        return str(self.path)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return True

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return False

    is_symlink = is_junction = is_dir


class _Entries(contextlib.AbstractContextManager):  # type: ignore[type-arg]
    """Acts as what `os.scandir` gives."""

    def __init__(self, folder: Any, names: list[str]) -> None:
        self._entries = (_Entry(folder, name) for name in names)

    def __iter__(self) -> Iterator[_Entry]:
        return self

    def __next__(self) -> _Entry:
        return next(self._entries)

    def close(self, *_: object) -> None:
        self._entries.close()

    __exit__ = close


class _Lister:
    """Like the built-in function that it replaces, it does not become a method in a class."""

    def __init__(self, name: str, form: Callable[[Any, list[str]], Any]) -> None:
        self._name, self._form, self._plain = name, form, getattr(os, name)
        functools.update_wrapper(self, self._plain).__module__ = "os"
        setattr(os, name, self)
        if self._plain in os.supports_fd:
            os.supports_fd.add(self)
        if accessor := getattr(pathlib, "_NormalAccessor", None):  # Up to Python 3.10
            setattr(accessor, name, self)

    def __call__(self, path: Any = None) -> Any:
        folder = "." if path is None else path
        if not _is_store(folder):
            return self._plain(path)
        from ntukit.compat._files import listdir

        return self._form(folder, listdir(folder))

    def __reduce__(self) -> str:
        return self._name


def patch_os() -> None:
    _Lister("listdir", lambda _, names: names)
    _Lister("scandir", _Entries)
    for holder, file, folder in ((os.path, "isfile", "isdir"), (pathlib.Path, "is_file", "is_dir")):
        _patch_test(holder, "exists", "file", "folder")
        _patch_test(holder, file, "file")
        _patch_test(holder, folder, "folder")
    _patch_test(os.path, "lexists", "file", "folder")


def patch_numpy(numpy: Any) -> None:
    plain = numpy.load

    @functools.wraps(plain)
    def load(file: Any, *arguments: Any, **options: Any) -> Any:
        if not _may_be_video(file):
            return plain(file, *arguments, **options)
        from ntukit.compat import _files

        return _files.load(file, *arguments, **options)

    numpy.load = load
