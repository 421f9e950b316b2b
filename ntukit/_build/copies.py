"""A copy: one video as it lies in one source, with what the options say of how to read it."""

from __future__ import annotations

import hashlib
import os
import posixpath
from typing import Any, NamedTuple

from ntukit._build import limits
from ntukit._build.files import File, blaming, display, is_system_file, ntu_frame, open_zip
from ntukit._build.series import by_number, check_gaps, find_series
from ntukit._core.errors import SourceError
from ntukit._core.no_point import NoPoint
from ntukit._store.files.paths import StorePath
from ntukit._store.manifest import PARTS, Manifest
from ntukit._store.spec import Spec

ONE_FILE, STORED, SERIES = "file", "stored", "series"


class Slot(NamedTuple):
    """Where a video or a skeleton lies in a store, and how the store's build read it."""

    folder: StorePath
    entry: Any  # a PartEntry or a SkeletonEntry
    number: int
    spec: Spec
    no_point: NoPoint

    @property
    def checksum(self) -> int:
        return int(self.entry.checksums[self.number])


class Copy(NamedTuple):
    name: str
    kind: str  # ONE_FILE, STORED, a user's SERIES of frames, or NTU's MASKED or UNMASKED frames
    archive: str | None
    path: str  # of its file or its folder; inside the archive, if there is one
    weight: int  # the bytes of its file, or the count of its frames
    key: str | None = None  # of the array or the series to read
    row: str = ""  # where a table names it
    slot: Slot | None = None
    no_point: NoPoint = NoPoint()
    span: tuple[int, int | None] | None = None  # the places of its first and its last frame

    def __str__(self) -> str:
        return self.describe(self.path)

    def describe(self, path: str) -> str:
        """One of its files, for a message."""
        return display(self.archive, path) + (f" ({self.row})" if self.row else "")

    def frames_among(self, total: int) -> slice:
        """Those of its span, in a recording of so many."""
        first, last = self.span or (0, None)
        if not total:
            raise SourceError("it has no frames.")
        if max(first, last or 0) >= total:
            raise SourceError(
                f"it has frames 0 to {total - 1}, and its span has frame {max(first, last or 0)}. "
                "first_frame and last_frame count from 0, and both are included."
            )
        stop = total if last is None else last + 1
        limits.VIDEO_FRAMES.check(stop - first)
        return slice(first, stop)


class Failure(NamedTuple):
    """Input that could not be used."""

    what: str  # a video's name, or the name of a file whose videos are unknown
    message: str
    lost: bool = True  # The store lacks something because of it.


def stored_copies(root: StorePath, manifest: Manifest, group: str = PARTS) -> dict[str, Copy]:
    """A store's videos or skeletons by name. One that is in several parts is read from the last."""
    copies = {}
    for entry in getattr(manifest, group):
        folder = root / group / entry.name
        for number, name in enumerate(entry.videos):
            markers = group == PARTS and entry.drops_markers[number]
            no_point = NoPoint(manifest.invalid.get(name), markers)
            slot = Slot(folder, entry, number, manifest.spec, no_point)
            where, frames, key = f"{name} of {root}", entry.frames[number], manifest.keys.get(name)
            copies[name] = Copy(name, STORED, None, where, frames, key, "", slot, no_point)
    return copies


class FileLister:
    """Gives the files of copies. Many copies in a row may be spans of one folder."""

    def __init__(self) -> None:
        self._folder: tuple[object, ...] = ()
        self._frames: list[str] = []

    def files(self, copy: Copy) -> list[File]:
        """A copy's one file, or its frames' files in their order."""
        if copy.slot:
            return [File(copy.name, 0, (copy.slot.checksum,))]
        with blaming(copy):
            file_at = open_zip(copy.archive).file if copy.archive else File.on_disk
            if copy.kind == ONE_FILE:
                return [file_at(copy.path)]
            if (folder := (copy.archive, copy.path, copy.kind, copy.key)) != self._folder:
                self._frames, self._folder = _frames_in_folder(copy), folder
            join = posixpath.join if copy.archive else os.path.join
            names = self._frames[copy.frames_among(len(self._frames))]
            return [file_at(join(copy.path, name)) for name in names]


def _frames_in_folder(copy: Copy) -> list[str]:
    if copy.archive:
        names = list(open_zip(copy.archive).folders.get(copy.path, ()))
    else:
        names = [name for name in os.listdir(copy.path) if not is_system_file(name)]
    if copy.kind == SERIES:
        return find_series(names, copy.key).names
    frames = {name: at[1] for name in names if (at := ntu_frame(name)) and at[0] == copy.kind}
    numbered = by_number(list(frames), list(frames.values()))
    check_gaps(numbered, 0 if 0 in numbered else 1, 1, "Extract or download the video again")
    return list(numbered.values())


def stamp(copy: Copy, files: list[File]) -> str:
    """A mark that is the same only if the files and the options are, found without reading."""
    # Two recordings of a table may have files of one name, size and time, in different folders.
    place = os.path.normpath if copy.row else os.path.basename
    facts = sorted((place(file.path), file.size, file.version) for file in files)
    options = copy.no_point.value, copy.span, copy.no_point.markers or None
    text = ascii(facts) + (copy.key or "") + "".join(repr(x) for x in options if x is not None)
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()
