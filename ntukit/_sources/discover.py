"""Finding videos by name, at any depth of folders and zips."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
import zipfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path, PurePath

from ntukit._core.errors import SourceError
from ntukit._datasets.ntu import NTU
from ntukit._sources.copies import CLOUDS, Copy, Failure, blaming, display, frame_file, zip_folders

_LITTER = {"__macosx", ".ds_store", "thumbs.db", "desktop.ini"}
_SYSTEM_FOLDERS = {
    "lost+found",
    "$recycle.bin",
    "system volume information",
    ".spotlight-v100",
    ".trashes",
}
_OFFICIAL = re.compile(r"nturgbd_depth_masked_s\d{3}", re.IGNORECASE)
_MAYBE_DEPTH = re.compile(
    r"(depth.*\.png|\.(npz|npy|zip|tar|tgz|7z|rar)(\.\w+)*|\.(part|crdownload))$", re.IGNORECASE
)
_WHAT_TO_GIVE = (
    "Give the masked depth (nturgbd_depth_masked_s001.zip and so on), folders of its "
    "MDepth-*.png files, or legacy .npz files."
)


@dataclasses.dataclass
class Found:
    """What some sources hold. It keeps a few words per video and nothing per frame."""

    videos: dict[str, list[Copy]] = dataclasses.field(default_factory=dict)
    failures: list[Failure] = dataclasses.field(default_factory=list)
    opened: set[str] = dataclasses.field(default_factory=set)  # zips and folders, by _subject
    other_files: int = 0
    unread: list[str] = dataclasses.field(default_factory=list)  # those that may hold depth


def _is_litter(name: str) -> bool:
    lower = name.lower()
    return lower in _LITTER or lower in _SYSTEM_FOLDERS or lower.startswith(("._", ".trash-"))


def _subject(path: str) -> str:
    """What a store calls an unreadable zip or folder. An official name holds wherever it moves."""
    official = _OFFICIAL.fullmatch(PurePath(path).stem)
    return official.group().lower() if official else path


def _nearest_name(path: str) -> str | None:
    return next(filter(None, map(NTU.find_name, reversed(PurePath(path).parts))), None)


def _check_directory(archive: zipfile.ZipFile) -> None:
    """A zip's directory has no checksum, and damage to it could hide a video's last frame."""
    for member in archive.infolist():
        if b"PK\x01\x02" in member.extra + member.comment:
            raise zipfile.BadZipFile("entries of its directory run into each other")
        parts = member.filename.replace("\\", "/").split("/")
        is_stray = not frame_file(parts[-1]) and not any(map(_is_litter, parts))
        if is_stray and member.file_size and not parts[-1].endswith((".npz", ".avi")):
            with contextlib.suppress(RuntimeError):  # A stray file may have a password.
                archive.open(member).close()  # Compares the name with the file's own header.


class _Search:
    def __init__(self) -> None:
        self.found = Found()
        self.hits = 0  # videos and failures, duplicates included
        self.rgb_videos = 0
        self.frameless: dict[str, str] = {}  # folders with a video's name and no frames
        self._seen: set[tuple[object, ...]] = set()

    def fail(self, subject: str, message: object, lost: bool = True) -> None:
        self.hits += 1
        failure = Failure(subject, str(message), lost)
        if failure not in self._seen:
            self._seen.add(failure)
            self.found.failures.append(failure)

    def _add(self, copy: Copy) -> None:
        self.hits += 1
        place = os.path.realpath(copy.archive or copy.path), copy.path if copy.archive else ""
        identity = (copy.name, copy.kind, *place)
        if identity not in self._seen:
            self._seen.add(identity)
            self.found.videos.setdefault(copy.name, []).append(copy)

    def file(self, archive: str | None, path: str, size: int) -> None:
        """Take in a file that is no frame."""
        name, suffix = NTU.find_name(os.path.basename(path)), os.path.splitext(path)[1].lower()
        skeleton = "skeleton" in os.path.basename(path).lower()
        if name and suffix in (".npz", ".npy") and not skeleton:
            self._add(Copy(name, CLOUDS, archive, path, size))
        elif suffix == ".zip" and archive:
            cause = "a zip inside a zip cannot be read in place. Unpack the outer one."
            self.fail(_subject(display(archive, path)), f"{display(archive, path)}: {cause}")
        elif suffix == ".zip":
            self.zip(path)
        else:
            self.found.other_files += 1
            if _MAYBE_DEPTH.search(os.path.basename(path)) and not skeleton:
                self.found.unread.append(display(archive, path))
            self.rgb_videos += bool(name and suffix in (".avi", ".mp4"))

    def frames(self, archive: str | None, folder: str, kinds: Counter[str]) -> None:
        """Take in a folder, given how many frames of each kind it holds."""
        where = display(archive, folder)
        if not kinds:
            if name := NTU.find_name(os.path.basename(folder)):
                self.frameless[name] = where
        elif name := _nearest_name(where) or _nearest_name(os.path.realpath(where)):
            for kind, count in sorted(kinds.items()):
                self._add(Copy(name, kind, archive, folder, count))
        else:
            cause = "it holds depth frames, but no video's name. Call it like S001C001P001R001A001."
            self.fail(where, f"{where}: {cause}", lost=False)

    def zip(self, path: str) -> None:
        try:
            with blaming(path), zipfile.ZipFile(path) as archive:
                _check_directory(archive)
                folders = zip_folders(archive)
        except SourceError as error:
            self.fail(_subject(path), error)
            return
        self.found.opened.add(_subject(path))
        hits, rgb_videos = self.hits, self.rgb_videos
        for folder, files in folders.items():
            if any(map(_is_litter, folder.split("/"))):
                continue
            kinds: Counter[str] = Counter()
            for file in files:
                name = file.path.rpartition("/")[2]
                if frame := frame_file(name):
                    kinds[frame[0]] += 1
                elif not _is_litter(name):
                    self.file(path, file.path, file.size)
            self.frames(path, folder, kinds)
        if self.hits == hits and self.rgb_videos > rgb_videos:
            self.fail(path, f"{path}: it holds RGB videos, not depth. {_WHAT_TO_GIVE}", lost=False)

    def folder(self, path: str, parents: tuple[str, ...] = ()) -> None:
        real = os.path.realpath(path)
        if real in parents:  # A link that leads back up.
            return
        try:
            with blaming(path), os.scandir(path) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except SourceError as error:
            self.fail(NTU.find_name(os.path.basename(path)) or _subject(path), error)
            return
        self.found.opened.add(_subject(path))
        kinds: Counter[str] = Counter()
        for entry in entries:
            if frame := frame_file(entry.name):
                kinds[frame[0]] += 1
            elif not _is_litter(entry.name):
                self.path(entry.path, (*parents, real))
        self.frames(None, path, kinds)

    def path(self, path: str, parents: tuple[str, ...] = ()) -> None:
        if os.path.isdir(path):
            self.folder(path, parents)
            return
        try:
            with blaming(path):
                size = os.path.getsize(path)
        except SourceError as error:  # A broken link. Its name tells whether it was data.
            name = os.path.basename(path)
            was_data = "." not in name or bool(_MAYBE_DEPTH.search(name))
            self.fail(NTU.find_name(name) or _subject(path), error, was_data)
        else:
            self.file(None, path, size)


def discover(sources: Iterable[str | os.PathLike[str]]) -> Found:
    """Every copy of every video in these zips, folders and legacy files."""
    paths = [os.path.abspath(Path(source).expanduser()) for source in sources]
    for path in paths:
        if not os.path.exists(path):
            raise SourceError(f"{path}: no such file or folder. Check the path.")
    search = _Search()
    for path in paths:
        hits, rgb_videos = search.hits, search.rgb_videos
        search.path(path)
        if search.hits == hits:
            held = "RGB videos, not depth" if search.rgb_videos > rgb_videos else "no NTU video"
            search.fail(path, f"{path}: it holds {held}. {_WHAT_TO_GIVE}", lost=False)
    for name, where in search.frameless.items():
        if name not in search.found.videos:
            cause = "it holds no MDepth-*.png or Depth-*.png. Extract the video again."
            search.fail(name, f"{where}: {cause}")
    search.found.videos = dict(sorted(search.found.videos.items()))
    return search.found
