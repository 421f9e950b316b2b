"""Finding the videos of NTU and MSR-Action3D by name, at any depth of folders and zips."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import PurePath

from ntukit._build.copies import ONE_FILE, Copy, Failure, blaming, display, frame_file
from ntukit._build.find.advice import how_to_unpack
from ntukit._build.find.found import Found, existing
from ntukit._build.find.recorded import how_to_get_frames
from ntukit._build.litter import is_litter
from ntukit._build.readers.msr_bin import NOT_DAILY_ACTIVITY
from ntukit._build.zips import list_zip
from ntukit._core.errors import SourceError
from ntukit._datasets.dataset import Dataset
from ntukit._datasets.known import DATASETS, dataset_named
from ntukit._datasets.msr import MSR
from ntukit._datasets.ntu import NTU, OFFICIAL_ARCHIVE

_MAYBE_DEPTH = re.compile(
    r"(depth.*\.png|\.(npz|npy|zip|tar|tgz|7z|rar|h5|hdf5|mat|ply)(\.\w+)*|\.(part|crdownload))$",
    re.IGNORECASE,
)
_RGB, _SKELETON = (".avi", ".mp4"), ".skeleton"
_NO_DEPTH = re.compile(r"skeleton|_(rgb|ir)\.(avi|mp4)$", re.IGNORECASE)
_WHAT_TO_GIVE = (
    "Give NTU's masked depth (nturgbd_depth_masked_s001.zip and so on), folders of its "
    "MDepth-*.png files, legacy .npz files, or the files of MSR-Action3D. Other recordings need "
    "--table."
)


def _recorded_as(path: str) -> str:
    """What a store calls an unreadable zip or folder. An official name holds wherever it moves."""
    official = OFFICIAL_ARCHIVE.fullmatch(PurePath(path).name.partition(".")[0])
    return official.group().lower() if official else path


def _find_name(text: str) -> str | None:
    return next(filter(None, (each.find_name(text) for each in DATASETS.values())), None)


def _nearest_name(path: str) -> str | None:
    return next(filter(None, map(_find_name, reversed(PurePath(path).parts))), None)


class _Search:
    def __init__(self, key: str | None, skeletons_count: bool) -> None:
        self.found, self._key, self._skeletons_count = Found(), key, skeletons_count
        self.hits = 0  # videos and failures, duplicates included
        self.rgb_videos = 0
        self.frameless: dict[str, str] = {}  # folders with a video's name and no frames
        self.unread_setups: dict[str, str] = {}  # by official name, with the cause
        self._seen: set[tuple[object, ...]] = set()

    def fail(self, what: str, message: object, lost: bool = True) -> None:
        self.hits += 1
        failure = Failure(what, str(message), lost)
        if failure not in self._seen:
            self._seen.add(failure)
            self.found.failures.append(failure)

    def _is_new(self, copy: Copy) -> bool:
        place = os.path.realpath(copy.archive or copy.path), copy.path if copy.archive else ""
        identity = (copy.name, copy.kind, *place)
        is_new = identity not in self._seen
        self._seen.add(identity)
        return is_new

    def _add(self, copy: Copy) -> None:
        self.hits += 1
        if self._is_new(copy):
            self.found.videos.setdefault(copy.name, []).append(copy)
            if dataset := dataset_named(copy.name):
                self.found.datasets.setdefault(dataset.key, copy)

    def _add_skeleton(self, copy: Copy) -> None:
        self.hits += self._skeletons_count
        self.found.other_files.append(str(copy))
        if self._is_new(copy):
            self.found.skeletons.setdefault(copy.name, []).append(copy)

    def _is_video(self, name: str, stem: str, ending: str) -> bool:
        dataset = dataset_named(name)
        return dataset is not None and dataset.is_video_file(name, stem, ending, bool(self._key))

    def file(self, archive: str | None, path: str, size: int) -> None:
        """Take in a file that is no frame."""
        file, where = os.path.basename(path), display(archive, path)
        name, (stem, ending) = _find_name(file), os.path.splitext(file.lower())
        if name and self._is_video(name, stem, ending):
            self._add(Copy(name, ONE_FILE, archive, path, size, self._key))
        elif name and ending == _SKELETON:
            self._add_skeleton(Copy(name, ONE_FILE, archive, path, size))
        elif name and self._is_video(name, stem.replace("_depth", MSR.file_suffix), ending):
            self.fail(where, f"{where}: {NOT_DAILY_ACTIVITY}", lost=False)
        elif ending == ".zip" and archive:
            cause = "a zip inside a zip cannot be read in place. Unpack the outer one."
            self.fail(_recorded_as(where), f"{where}: {cause}")
        elif ending == ".zip":
            self.zip(path)
        else:
            self._other_file(where, name)

    def _other_file(self, where: str, name: str | None) -> None:
        file, advice = os.path.basename(where), unpacking_advice(where)
        self.found.other_files.append(where)
        self.rgb_videos += bool(name and file.lower().endswith(_RGB))
        if advice or (not _NO_DEPTH.search(file) if name else _MAYBE_DEPTH.search(file)):
            self.found.unread.append(where)
        if advice and _recorded_as(where) != where:
            self.unread_setups[_recorded_as(where)] = advice

    def frames(self, archive: str | None, folder: str, kinds: Counter[str]) -> None:
        """Take in a folder, given how many frames of each kind it holds."""
        where = display(archive, folder)
        if not kinds:
            if name := _find_name(os.path.basename(folder)):
                self.frameless[name] = where
        elif name := _nearest_name(where) or _nearest_name(os.path.realpath(where)):
            for kind, count in sorted(kinds.items()):
                self._add(Copy(name, kind, archive, folder, count))
        else:
            cause = "it holds depth frames, but no video's name. Call it like S001C001P001R001A001."
            self.fail(where, f"{where}: {cause}", lost=False)

    def zip(self, path: str) -> None:
        try:
            folders = list_zip(path)
        except SourceError as error:
            self.fail(_recorded_as(path), error)
            return
        hits, rgb_videos = self.hits, self.rgb_videos
        for folder, files in folders.items():
            kinds: Counter[str] = Counter()
            for file in files:
                if frame := frame_file(file.path.rpartition("/")[2]):
                    kinds[frame[0]] += 1
                else:
                    self.file(path, file.path, file.size)
            self.frames(path, folder, kinds)
        is_setup = _recorded_as(path) != path  # The store lacks that setup, if this holds no depth.
        if self.hits == hits and (is_setup or self.rgb_videos > rgb_videos):
            self.fail(_recorded_as(path), self.why_empty(path, rgb_videos), lost=is_setup)
        else:
            self.found.opened.add(_recorded_as(path))

    def why_empty(self, path: str, rgb_videos_before: int) -> str:
        for where in self.found.unread:
            if (where + os.sep).startswith(path + os.sep) and (advice := unpacking_advice(where)):
                return advice
        if self.rgb_videos > rgb_videos_before:
            return f"{path}: it holds RGB videos, not depth. {_WHAT_TO_GIVE}"
        for where in self.found.other_files:
            if (where + os.sep).startswith(path + os.sep) and (advice := how_to_get_frames(where)):
                return f"{where}: {advice}"
        copies = (copy for each in self.found.skeletons.values() for copy in each)
        if any(f"{copy.archive or copy.path}{os.sep}".startswith(path + os.sep) for copy in copies):
            return f"{path}: it holds skeletons, not depth. Give it after --skeletons."
        return f"{path}: it holds no NTU video, and none of MSR-Action3D. {_WHAT_TO_GIVE}"

    def folder(self, path: str, parents: tuple[str, ...] = ()) -> None:
        real = os.path.realpath(path)
        if real in parents:  # A link that leads back up.
            return
        try:
            with blaming(path), os.scandir(path) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except SourceError as error:
            if os.path.basename(path) != "lost+found":  # Every Linux disk has one, for root alone.
                self.fail(_find_name(os.path.basename(path)) or _recorded_as(path), error)
            return
        hits, rgb_videos = self.hits, self.rgb_videos
        kinds: Counter[str] = Counter()
        for entry in entries:
            if frame := frame_file(entry.name):
                kinds[frame[0]] += 1
            elif not is_litter(entry.name):
                self.path(entry.path, (*parents, real))
        self.frames(None, path, kinds)
        if self.hits == hits and _recorded_as(path) != path:
            self.unread_setups[_recorded_as(path)] = self.why_empty(path, rgb_videos)
        else:
            self.found.opened.add(_recorded_as(path))

    def report_what_is_nowhere(self) -> None:
        """A video or a setup that could not be read in one place may have been found in another."""
        videos, others = self.found.videos, {os.path.dirname(f): f for f in self.found.other_files}
        for name, where in self.frameless.items():
            if name not in videos:
                cause = ". Extract the video again."
                if where in others:
                    cause = f", and files such as {os.path.basename(others[where])} are not read."
                self.fail(name, f"{where}: it holds no MDepth-*.png or Depth-*.png{cause}")
        setups, failed = {name[:4] for name in videos}, {f.what for f in self.found.failures}
        for what, cause in self.unread_setups.items():
            if what[-4:].upper() not in setups and what not in failed:
                self.fail(what, cause)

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
            self.fail(_find_name(name) or _recorded_as(path), error, was_data)
        else:
            self.file(None, path, size)


class _SkeletonSearch(_Search):
    """It passes over all depth."""

    def file(self, archive: str | None, path: str, size: int) -> None:
        where, ending = display(archive, path), os.path.splitext(path.lower())[1]
        if ending == _SKELETON and not _find_name(os.path.basename(path)):
            self.fail(where, f"{where}: it has no video's name, such as {NTU.example}.")
        elif ending in (_SKELETON, ".zip") and _recorded_as(path) == path:
            super().file(archive, path, size)
        elif unpacking_advice(where):
            self.found.unread.append(where)

    def frames(self, archive: str | None, folder: str, kinds: Counter[str]) -> None:
        pass

    def why_empty(self, path: str, rgb_videos_before: int) -> str:
        advice = next(filter(None, map(unpacking_advice, self.found.unread)), None)
        return advice or f"{path}: it holds no .skeleton file of NTU."


def unpacking_advice(where: str) -> str | None:
    advice = how_to_unpack(os.path.basename(where))
    in_zip = "" if os.path.exists(where) else "unzip the zip around it first; "
    return advice and f"{where}: {in_zip}{advice}"


def set_aside_other_datasets(found: Found, dataset: Dataset) -> None:
    """For a store that exists: beside its own dataset's videos, others are just other files."""
    if dataset.key not in found.datasets:
        return
    for name in [name for name in found.videos if dataset_named(name) is not dataset]:
        places = list(map(str, found.videos.pop(name)))
        found.other_files += places
        found.unread += places
    found.datasets = {dataset.key: found.datasets[dataset.key]}


def discover(
    sources: Iterable[str | os.PathLike[str]], key: str | None = None, skeletons_count: bool = False
) -> Found:
    """Every copy of every video in these zips, folders and files.

    A source that has only skeletons is a failure, unless `skeletons_count`.
    """
    search = _Search(key, skeletons_count)
    _search_all(search, sources)
    search.report_what_is_nowhere()
    search.found.videos = dict(sorted(search.found.videos.items()))
    return search.found


def discover_skeletons(sources: Iterable[str | os.PathLike[str]]) -> Found:
    _search_all(search := _SkeletonSearch(None, skeletons_count=True), sources)
    return search.found


def _search_all(search: _Search, sources: Iterable[str | os.PathLike[str]]) -> None:
    for path in existing(sources):
        hits, rgb_videos = search.hits, search.rgb_videos
        search.path(path)
        if search.hits == hits:
            what = _recorded_as(path)
            search.fail(what, search.why_empty(path, rgb_videos), lost=what != path)
            search.found.opened.discard(what)
