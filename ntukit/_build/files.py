"""A source's files, on a disk or in a zip."""

from __future__ import annotations

import contextlib
import lzma
import os
import re
import struct
import threading
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from typing import IO, NamedTuple

import deflate

from ntukit._core.errors import SourceError
from ntukit._store.manifest import MASKED, UNMASKED

_NTU_FRAME = re.compile(r"(m?)depth[-_ ]?(\d+)\.png", re.IGNORECASE | re.ASCII)
_SYSTEM_FILE = re.compile(
    r"__macosx|\.ds_store|thumbs\.db|desktop\.ini|\.spotlight-v100|\.trashes|\$recycle\.bin"
    r"|system volume information|\._.*|\.trash-.*",
    re.IGNORECASE,
)
_BROKEN_ZIP = zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError, OverflowError
_ENTRY_BYTES = 46  # of a zip's directory entry, before its name, its extra field and its comment
_MAX_OPEN_ZIPS = 3  # The directory of an official zip takes over 100 MB.
_OPEN_ZIPS = threading.local()


def is_system_file(name: str) -> bool:
    """Whether a system, and not a person, left a file or a folder of this name."""
    return bool(_SYSTEM_FILE.fullmatch(name))


def ntu_frame(name: str) -> tuple[str, int] | None:
    """The kind and the number of one of NTU's PNGs, such as (MASKED, 1)."""
    match = _NTU_FRAME.fullmatch(name)
    return (MASKED if match[1] else UNMASKED, int(match[2])) if match else None


def ending_of(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def display(archive: str | None, path: str) -> str:
    return f"{archive}/{path}".rstrip("/") if archive else path


@contextlib.contextmanager
def blaming(path: object) -> Iterator[None]:
    """Turn whatever goes wrong with a source file into an error that names it."""
    try:
        yield
    except SourceError as error:
        raise SourceError(f"{path}: {error}") from error
    except _BROKEN_ZIP as error:
        raise SourceError(
            f"{path}: the zip data is truncated or damaged ({error}). Download or copy it again. "
            "If it is a piece of a split zip, or another kind of archive, unpack it."
        ) from error
    except RuntimeError as error:  # zipfile's word for passwords and unknown methods
        raise SourceError(f"{path}: {error}. Unpack the zip, and give the folder.") from error
    except OSError as error:
        cause = error.strerror or error
        raise SourceError(
            f"{path}: cannot be read ({cause}). Check the disk, links and permissions."
        ) from error


class File(NamedTuple):
    path: str
    size: int
    version: tuple[int, ...]  # changes when the content does
    in_zip: tuple[zipfile.ZipFile, zipfile.ZipInfo] | None = None

    @classmethod
    def on_disk(cls, path: str) -> File:
        status = os.stat(path)
        return cls(path, status.st_size, (status.st_mtime_ns, status.st_ctime_ns))

    def open(self) -> IO[bytes]:
        if self.in_zip is None:
            return open(self.path, "rb")
        archive, member = self.in_zip
        return archive.open(member)

    def read(self) -> bytes:
        """A small file, whole. libdeflate is three times as fast as the zlib in `zipfile`."""
        if self.in_zip and self.in_zip[1].compress_type == zipfile.ZIP_DEFLATED:
            archive, member = self.in_zip
            raw = zipfile.ZipInfo(member.orig_filename)  # It has no CRC to check.
            raw.header_offset, raw.flag_bits = member.header_offset, member.flag_bits
            raw.file_size = raw.compress_size = min(member.compress_size, 2 * self.size + 64)
            with contextlib.suppress(deflate.DeflateError, ValueError):  # zipfile names the cause.
                data = deflate.deflate_decompress(archive.read(raw), self.size)
                if (len(data), deflate.crc32(data)) == (self.size, member.CRC):
                    return bytes(data)
        with self.open() as stream:
            return stream.read(self.size)


class Zip:
    """A zip's files by folder and by name, without those of a system."""

    def __init__(self, path: str) -> None:
        self.archive = zipfile.ZipFile(path)
        self._ambiguous: set[str] = set()
        folders: defaultdict[str, dict[str, File]] = defaultdict(dict)
        for member in self.archive.infolist():
            inner = member.filename.replace("\\", "/")  # Some Windows tools write backslashes.
            folder, _, name = inner.rpartition("/")
            if name and not is_system_file(name):
                file = File(inner, member.file_size, (member.CRC,), (self.archive, member))
                if folders[folder].setdefault(name, file).version != file.version:
                    self._ambiguous.add(inner)
        self.folders = {
            folder: files
            for folder, files in folders.items()
            if not any(map(is_system_file, folder.split("/")))
        }

    def file(self, path: str) -> File:
        folder, _, name = path.rpartition("/")
        if path in self._ambiguous:
            raise SourceError(f"the zip has two different files of this name: {name}. Remove one.")
        if name not in self.folders.get(folder, ()):
            raise SourceError("it vanished while the command ran. Run it again.")
        return self.folders[folder][name]


def open_zip(path: str) -> Zip:
    """Each thread keeps its last few zips open.

    Or else a build from one zip would read its directory again for each part.
    """
    zips, key = vars(_OPEN_ZIPS), repr(File.on_disk(path))
    if key not in zips:
        if len(zips) == _MAX_OPEN_ZIPS:
            del zips[next(iter(zips))]
        zips[key] = Zip(path)
    found: Zip = zips[key]
    return found


def close_zips() -> None:
    """Those of this thread."""
    vars(_OPEN_ZIPS).clear()


def list_zip(path: str) -> dict[str, dict[str, File]]:
    """A zip's directory has no checksum, and damage to it could hide a video's last frame."""
    listed = open_zip(path)
    for member in listed.archive.infolist():
        if _holds_an_entry(member.extra + member.comment):
            raise zipfile.BadZipFile("entries of its directory run into each other")
        name = member.filename.replace("\\", "/").rpartition("/")[2]
        is_usual = ntu_frame(name) or is_system_file(name) or name.endswith((".npz", ".avi"))
        if member.file_size and not is_usual:
            with contextlib.suppress(RuntimeError):  # A stray file may have a password.
                listed.archive.open(member).close()  # Compares the name with its own header's.
    return listed.folders


def _holds_an_entry(data: bytes) -> bool:
    """An extra field is arbitrary, and may hold a signature. An entry also has a sane name."""
    at = data.find(b"PK\x01\x02")
    while 0 <= at <= len(data) - _ENTRY_BYTES:
        (length,) = struct.unpack_from("<H", data, at + 28)
        name = data[at + _ENTRY_BYTES :][:length]
        if name and min(name) >= 0x20:
            return True
        at = data.find(b"PK\x01\x02", at + 1)
    return False
