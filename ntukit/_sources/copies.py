"""One copy of a video in a source, and access to its files, in a zip or not."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import io
import itertools
import lzma
import os
import re
import threading
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from typing import IO, NamedTuple

import deflate

from ntukit._core.errors import SourceError
from ntukit._store.codec.records import Record
from ntukit._store.io.damage import DamageError
from ntukit._store.io.place import Place
from ntukit._store.manifest import PartEntry
from ntukit._store.part import Part
from ntukit._store.spec import Spec

_FRAME_FILE = re.compile(r"(m?depth)[-_ ]?(\d+)\.png", re.IGNORECASE | re.ASCII)
_MAX_OPEN_ZIPS = 3  # The directory of an official zip takes over 100 MB.
_BROKEN_ZIP = zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError, OverflowError
ONE_FILE, STORED = "file", "stored"
UNMASKED = "depth"
_NUMBERED = re.compile(r"(.*?)(\d{1,18})(\D*\.(?:png|npy|ply))", re.IGNORECASE | re.ASCII)


class Slot(NamedTuple):
    """Where a video lies in a store."""

    folder: Place
    entry: PartEntry
    spec: Spec
    number: int


class Copy(NamedTuple):
    name: str
    kind: str  # ONE_FILE, STORED, or the series of its frames: see `frame_file` and `numbered_file`
    archive: str | None
    path: str  # of its file or its folder; inside the archive, if there is one
    weight: int  # the bytes of its file, or the count of its frames
    key: str | None = None  # of the array to read
    row: str = ""  # where a table names it
    slot: Slot | None = None

    def __str__(self) -> str:
        return self.place(self.path)

    def place(self, path: str) -> str:
        """One of its files, for a message."""
        return display(self.archive, path) + (f" ({self.row})" if self.row else "")

    def frame_number(self, path: str) -> int | None:
        """None for a file that is not one of its frames."""
        series = (numbered_file if self.row else frame_file)(os.path.basename(path))
        return series[1] if series and series[0] == self.kind else None


class File(NamedTuple):
    path: str
    size: int
    version: tuple[int, ...]  # changes when the content does
    member: zipfile.ZipInfo | None = None


class Failure(NamedTuple):
    """Input that could not be used."""

    what: str  # a video's name, or the name of a file whose videos are unknown
    message: str
    lost: bool = True  # The store lacks something because of it.


def display(archive: str | None, path: str) -> str:
    return f"{archive}/{path}".rstrip("/") if archive else path


def frame_file(name: str) -> tuple[str, int] | None:
    """The kind and the number of a frame's file, such as ("mdepth", 1)."""
    match = _FRAME_FILE.fullmatch(name)
    return (match[1].lower(), int(match[2])) if match else None


def numbered_file(name: str) -> tuple[str, int] | None:
    """The same for a user's own frames, such as ("left_#.png", 1)."""
    match = _NUMBERED.fullmatch(name)
    return (f"{match[1]}#{match[3].lower()}", int(match[2])) if match else None


@contextlib.contextmanager
def blaming(path: object) -> Iterator[None]:
    """Turn whatever goes wrong with a source file into an error that names it."""
    try:
        yield
    except SourceError as error:
        raise SourceError(f"{path}: {error}") from error
    except _BROKEN_ZIP as error:
        cause = f"the zip data is truncated or damaged ({error}). Download or copy it again."
        raise SourceError(f"{path}: {cause}") from error
    except RuntimeError as error:  # zipfile's word for passwords and unknown methods
        raise SourceError(f"{path}: {error}. Unpack the zip, and give the folder.") from error
    except OSError as error:
        cause = (
            f"cannot be read ({error.strerror or error}). Check the disk, links and permissions."
        )
        raise SourceError(f"{path}: {cause}") from error


def zip_folders(archive: zipfile.ZipFile) -> dict[str, list[File]]:
    """A zip's files by folder. Some Windows tools write backslashes."""
    folders = defaultdict(list)
    for member in archive.infolist():
        path = member.filename.replace("\\", "/")
        if not path.endswith("/"):
            file = File(path, member.file_size, (member.CRC,), member)
            folders[path.rpartition("/")[0]].append(file)
    return dict(folders)


def _on_disk(path: str) -> File:
    status = os.stat(path)
    return File(path, status.st_size, (status.st_mtime_ns, status.st_ctime_ns))


def only_file(files: list[File]) -> File:
    """Of a copy that is one file."""
    if len({(file.size, file.version) for file in files}) > 1:
        raise SourceError("the zip has two different files of this name. Remove one of them.")
    return files[0]


def stamp(copy: Copy, files: list[File]) -> str:
    """A mark that is the same only if the files have not changed, found without reading them."""
    # Two recordings of a table may have files of one name, size and time, in different folders.
    place = os.path.normpath if copy.row else os.path.basename
    facts = sorted((place(file.path), file.size, file.version) for file in files)
    return hashlib.blake2b((ascii(facts) + (copy.key or "")).encode(), digest_size=8).hexdigest()


class _OpenZip:
    """Its file can be closed and opened again, without reading its directory again."""

    def __init__(self, path: str) -> None:
        self.file = io.FileIO(path)
        try:
            self.archive = zipfile.ZipFile(self.file)
        except BaseException:
            self.file.close()
            raise
        self.folders = zip_folders(self.archive)

    @functools.cached_property
    def by_path(self) -> dict[str, list[File]]:
        files = defaultdict(list)
        for file in itertools.chain(*self.folders.values()):
            files[file.path].append(file)
        return dict(files)


class SourceFiles:
    """Opens the files of copies, and keeps the last few zips open.

    A worker's thread keeps their directories from task to task. Or else a build from one zip would
    take time in the square of its videos.
    """

    _of_thread = threading.local()

    def __init__(self, in_worker: bool = True) -> None:
        self._zips: dict[object, _OpenZip] = vars(self._of_thread) if in_worker else {}  # type: ignore[assignment]
        self._versions: dict[str, object] = {}
        self._parts: dict[str, Part] = {}

    def records(self, slot: Slot) -> list[Record]:
        """Of a video in a store. Its damage is the source's, and not that of the store in hand."""
        try:
            if (key := str(slot.folder)) not in self._parts:
                self._parts[key] = Part(*slot[:3])
            return self._parts[key].records(slot.number)
        except DamageError as error:
            raise SourceError(str(error)) from None

    def _zip(self, path: str) -> _OpenZip:
        if path not in self._versions:
            self._versions[path] = _on_disk(path)
        if (key := self._versions[path]) not in self._zips:
            if len(self._zips) == _MAX_OPEN_ZIPS:
                self._zips.pop(next(iter(self._zips))).file.close()
            self._zips[key] = _OpenZip(path)
        elif (file := self._zips[key].file).closed:
            io.FileIO.__init__(file, path)
        return self._zips[key]

    def files(self, copy: Copy) -> list[File]:
        """A copy's one file, or its frames' files in no particular order."""

        def wanted(path: str) -> bool:
            return copy.frame_number(path) is not None

        if copy.slot:  # It stands for the files that it was made from.
            entry, at = copy.slot.entry, copy.slot.number
            return [File(copy.name, entry.source_bytes[at], (entry.checksums[at],))]
        with blaming(copy):
            if copy.archive and copy.kind == ONE_FILE:
                files = self._zip(copy.archive).by_path.get(copy.path, [])
            elif copy.archive:
                in_folder = self._zip(copy.archive).folders.get(copy.path, [])
                files = [file for file in in_folder if wanted(file.path)]
            elif copy.kind == ONE_FILE:
                files = [_on_disk(copy.path)]
            else:
                paths = (os.path.join(copy.path, name) for name in os.listdir(copy.path))
                files = [_on_disk(path) for path in paths if wanted(path)]
            if not files:
                raise SourceError("it vanished while the command ran. Run it again.")
        return files

    def open(self, copy: Copy, file: File) -> IO[bytes]:
        if copy.archive and file.member:
            return self._zip(copy.archive).archive.open(file.member)
        return open(file.path, "rb")

    def read(self, copy: Copy, file: File) -> bytes:
        """A small file, whole. libdeflate is three times as fast as the zlib in `zipfile`."""
        if copy.archive and file.member and file.member.compress_type == zipfile.ZIP_DEFLATED:
            raw = zipfile.ZipInfo(file.member.orig_filename)  # It has no CRC to check.
            raw.header_offset, raw.flag_bits = file.member.header_offset, file.member.flag_bits
            raw.file_size = raw.compress_size = min(file.member.compress_size, 2 * file.size + 64)
            with contextlib.suppress(deflate.DeflateError, ValueError):  # zipfile names the cause.
                data = deflate.deflate_decompress(
                    self._zip(copy.archive).archive.read(raw), file.size
                )
                if (len(data), deflate.crc32(data)) == (file.size, file.member.CRC):
                    return bytes(data)
        with self.open(copy, file) as stream:
            return stream.read(file.size)

    def close(self) -> None:
        for each in self._zips.values():
            each.file.close()
