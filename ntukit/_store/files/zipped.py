"""A store inside a zip. A member that is not compressed is read in place."""

from __future__ import annotations

import contextlib
import errno
import lzma
import os
import shutil
import struct
import tempfile
import threading
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from ntukit._core.errors import StoreError, warn
from ntukit._core.text import first_few, size_text
from ntukit._store.files.damage import damaged, retrying
from ntukit._store.files.file import File, LocalFile, Piece, Stream
from ntukit._store.files.paths import StorePath, Volume, VolumePath, open_file

_HEADER = struct.Struct("<4s22xHH")  # the signature, and the lengths of the name and the extras
_BROKEN = zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, struct.error
_UNLISTABLE = (*_BROKEN, UnicodeDecodeError, NotImplementedError)
STORE_MARK = "parts/zarr.json"  # Every store has this file, even while its build runs.
_WORTH_A_WARNING = 10**8  # bytes


def _members_of(file: File) -> dict[str, zipfile.ZipInfo]:
    """By their paths, which begin with a slash. Some programs on Windows write backslashes."""
    members = zipfile.ZipFile(Stream(file)).infolist()
    return {"/" + member.filename.replace("\\", "/"): member for member in members}


def _store_folders(paths: Iterable[str]) -> list[str]:
    return sorted(path[: -len(STORE_MARK)] for path in paths if path.endswith(f"/{STORE_MARK}"))


def holds_a_store(path: Path) -> bool:
    """False also for a file that is no zip, or that cannot be read."""
    with contextlib.suppress(OSError, *_UNLISTABLE):
        return bool(_store_folders(_members_of(LocalFile(path))))
    return False


class _Unpacked:
    """One process's temporary file, with the compressed members that it has needed so far."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pieces: dict[str, File] = {}
        with tempfile.TemporaryFile(prefix="ntukit-") as file:
            self._file = LocalFile(os.dup(file.fileno()))

    def piece(self, key: str, source: Callable[[], IO[bytes]]) -> File:
        with self._lock:
            if key not in self._pieces:
                with open(self._file.descriptor, "ab", closefd=False) as target:
                    start = target.tell()
                    shutil.copyfileobj(source(), target, 2**20)
                    self._pieces[key] = Piece(self._file, start, target.tell() - start)
            return self._pieces[key]


class Zip(Volume):
    def __init__(self, path: StorePath | str) -> None:
        self.path = Path(path) if isinstance(path, str) else path
        self._listed: dict[str, zipfile.ZipInfo] | None = None
        self._starts: dict[str, int] = {}
        self._unpacked: dict[int, _Unpacked] = {}  # by process

    def __reduce__(self) -> tuple[Any, ...]:
        is_local = isinstance(self.path, Path)  # A pickled `PosixPath` does not load on Windows.
        return Zip, (str(self.path) if is_local else self.path,)

    def __str__(self) -> str:
        return str(self.path)

    def close(self) -> None:
        self._unpacked.clear()
        if isinstance(self.path, VolumePath):
            self.path.volume.close()

    @property
    def _members(self) -> dict[str, zipfile.ZipInfo]:
        if self._listed is None:
            self._listed = retrying(self.path, self._list)
        return self._listed

    def _list(self) -> dict[str, zipfile.ZipInfo]:
        """The members below the store's folder, which may lie at any depth."""
        try:
            paths = _members_of(open_file(self.path))
        except FileNotFoundError as error:
            raise StoreError(f"{self} is no ntukit store: {error.strerror}.") from None
        except _UNLISTABLE:
            cause = "it is neither a folder nor a whole zip"
            raise StoreError(f"{self} is no ntukit store: {cause}.") from None
        roots = _store_folders(paths)
        if len(roots) > 1:
            raise StoreError(f"{self} holds several stores: {first_few(roots)}. Zip each alone.")
        if not roots:
            raise StoreError(f"{self} is no ntukit store. `ntukit preprocess` builds one.")
        found = {k[len(roots[0]) :]: v for k, v in paths.items() if k.startswith(roots[0])}
        packed = sum(each.file_size for each in found.values() if each.compress_type)
        if packed > _WORTH_A_WARNING:
            warn(
                f"{self} is compressed, so each process unpacks up to {size_text(packed)} of it "
                f"into {tempfile.gettempdir()}. A zip made with `zip -0 -r` is read in place."
            )
        return found

    def exists(self, key: str) -> bool:
        return key in self._members

    @contextlib.contextmanager
    def _reading(self, key: str) -> Iterator[zipfile.ZipInfo]:
        if key not in self._members:
            raise FileNotFoundError(errno.ENOENT, "the zip has no such file")
        try:
            if self._members[key].flag_bits & 1:
                raise NotImplementedError("It has a password")
            yield self._members[key]
        except _BROKEN as error:
            raise damaged(f"{self}/{key}", error, "Copy or zip the store again.") from None
        except NotImplementedError as error:
            raise StoreError(f"{self} cannot be read in place. {error}. Unpack it.") from None

    def _as_it_lies(self, key: str, member: zipfile.ZipInfo) -> File:
        file = open_file(self.path)
        if key not in self._starts:
            header = Stream(Piece(file, member.header_offset, _HEADER.size)).read()
            signature, *lengths = _HEADER.unpack(header)
            if signature != b"PK\3\4":
                raise zipfile.BadZipFile("the zip has no member where it lists this one")
            self._starts[key] = member.header_offset + _HEADER.size + sum(lengths)
        return Piece(file, self._starts[key], member.compress_size)

    def _inflating(self, key: str, member: zipfile.ZipInfo) -> Any:
        """A shared ZipFile has a lock, which a fork could meet held."""
        return zipfile.ZipExtFile(Stream(self._as_it_lies(key, member)), "r", member)  # type: ignore[call-overload]

    def read_bytes(self, key: str) -> bytes:
        with self._reading(key) as member:
            return bytes(self._inflating(key, member).read())

    def open(self, key: str) -> File:
        with self._reading(key) as member:
            if member.compress_type == zipfile.ZIP_STORED:
                return self._as_it_lies(key, member)
            process = os.getpid()
            mine = self._unpacked.get(process) or self._unpacked.setdefault(process, _Unpacked())
            try:
                return mine.piece(key, lambda: self._inflating(key, member))
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
                cause = f"{tempfile.gettempdir()} is full. Set TMPDIR, or unpack the zip"
                raise StoreError(f"{self} cannot be unpacked: {cause}.") from None
