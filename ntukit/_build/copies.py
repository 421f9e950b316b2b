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
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

import deflate

from ntukit._build import limits
from ntukit._build.litter import is_litter
from ntukit._build.series import by_number, check_gaps, find_series
from ntukit._core.errors import SourceError
from ntukit._store.codec.records import Record
from ntukit._store.files.damage import DamageError
from ntukit._store.files.paths import StorePath
from ntukit._store.manifest import PartEntry
from ntukit._store.part import Part
from ntukit._store.spec import Spec

_FRAME_FILE = re.compile(r"(m?depth)[-_ ]?(\d+)\.png", re.IGNORECASE | re.ASCII)
_MAX_OPEN_ZIPS = 3  # The directory of an official zip takes over 100 MB.
_BROKEN_ZIP = zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError, OverflowError
ONE_FILE, STORED, SERIES = "file", "stored", "series"
UNMASKED = "depth"
_VANISHED = "it vanished while the command ran. Run it again."


class Slot(NamedTuple):
    """Where a video lies in a store."""

    folder: StorePath
    entry: PartEntry
    spec: Spec
    number: int


class Copy(NamedTuple):
    name: str
    kind: str  # ONE_FILE, STORED, a user's SERIES of frames, or NTU's: see `frame_file`
    archive: str | None
    path: str  # of its file or its folder; inside the archive, if there is one
    weight: int  # the bytes of its file, or the count of its frames
    key: str | None = None  # of the array to read
    row: str = ""  # where a table names it
    slot: Slot | None = None
    invalid: float | None = None  # the value that stands for no point
    span: tuple[int, int | None] | None = None  # its first and its last frame

    def __str__(self) -> str:
        return self.place(self.path)

    def place(self, path: str) -> str:
        """One of its files, for a message."""
        return display(self.archive, path) + (f" ({self.row})" if self.row else "")

    def frames_among(self, total: int) -> range:
        """Those of its span, in a recording of so many."""
        first, last = self.span or (0, None)
        if max(first, last or 0) >= total:
            raise SourceError(
                f"it has frames 0 to {total - 1}, and its span has frame {max(first, last or 0)}. "
                "first_frame and last_frame count from 0, and both are included."
            )
        frames = range(first, total if last is None else last + 1)
        limits.VIDEO_FRAMES.check(len(frames))
        return frames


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


def _only(files: list[File]) -> File:
    if not files:
        raise SourceError(_VANISHED)
    if len({(file.size, file.version) for file in files}) > 1:
        name = files[0].path.rpartition("/")[2]
        raise SourceError(f"the zip has two different files of this name: {name}. Remove one.")
    return files[0]


def _frames_among(copy: Copy, names: Iterable[str]) -> list[str]:
    if copy.kind == SERIES:
        ordered = find_series(frozenset(itertools.filterfalse(is_litter, names)), copy.key).names
    else:
        frames = {n: found[1] for n in names if (found := frame_file(n)) and found[0] == copy.kind}
        if not frames:
            raise SourceError(_VANISHED)
        numbered = by_number(list(frames), list(frames.values()))
        check_gaps(numbered, min(*numbered, 1), 1, "Extract or download the video again")
        ordered = list(numbered.values())
    return [ordered[t] for t in copy.frames_among(len(ordered))]


def stamp(copy: Copy, files: list[File]) -> str:
    """A mark that is the same only if the files have not changed, found without reading them."""
    # Two recordings of a table may have files of one name, size and time, in different folders.
    place = os.path.normpath if copy.row else os.path.basename
    facts = sorted((place(file.path), file.size, file.version) for file in files)
    options = (copy.key or "") + "".join(
        repr(x) for x in (copy.invalid, copy.span) if x is not None
    )
    return hashlib.blake2b((ascii(facts) + options).encode(), digest_size=8).hexdigest()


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
        """A copy's one file, or its frames' files in their order."""
        if copy.slot:  # It stands for the files that it was made from.
            entry, at = copy.slot.entry, copy.slot.number
            return [File(copy.name, entry.source_bytes[at], (entry.checksums[at],))]
        with blaming(copy):
            if not copy.archive:
                names = [] if copy.kind == ONE_FILE else _frames_among(copy, os.listdir(copy.path))
                paths = [os.path.join(copy.path, name) for name in names]
                return list(map(_on_disk, paths or [copy.path]))
            if copy.kind == ONE_FILE:
                return [_only(self._zip(copy.archive).by_path.get(copy.path, []))]
            by_name = defaultdict(list)
            for file in self._zip(copy.archive).folders.get(copy.path, []):
                by_name[file.path.rpartition("/")[2]].append(file)
            return [_only(by_name[name]) for name in _frames_among(copy, by_name)]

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
