"""Finding the videos of NTU and MSR-Action3D by name, at any depth of folders and zips."""

from __future__ import annotations

import itertools
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import PurePath

from ntukit._build.copies import ONE_FILE, Copy, Failure
from ntukit._build.files import blaming, display, ending_of, is_system_file, list_zip, ntu_frame
from ntukit._build.find.advice import how_to_unpack, what_to_give_for
from ntukit._build.find.found import Found, existing
from ntukit._build.readers.msr_bin import NOT_DAILY_ACTIVITY
from ntukit._core.errors import SourceError
from ntukit._core.text import first_few, some_lines
from ntukit._datasets.known import DATASETS, dataset_named
from ntukit._datasets.msr import MSR
from ntukit._datasets.ntu import NTU, OFFICIAL_ARCHIVE

_MAYBE_DEPTH = re.compile(
    r"(depth.*\.png|\.(npz|npy|zip|tar|tgz|7z|rar|h5|hdf5|mat|ply)(\.\w+)*|\.(part|crdownload))$",
    re.IGNORECASE,
)
_NO_DEPTH = re.compile(r"skeleton|_(rgb|ir)\.(avi|mp4)$", re.IGNORECASE)
_SKELETON = ".skeleton"
_GIVE_DEPTH = (
    "Give NTU's masked depth (nturgbd_depth_masked_s001.zip and so on), folders of its "
    "MDepth-*.png files, legacy .npz files, or the files of MSR-Action3D. Other recordings need "
    "--table."
)
_GIVE_SKELETONS = (
    "Give NTU's own skeletons (nturgbd_skeletons_s001_to_s017.zip), or the .skeleton files in it. "
    "Converted ones, such as .npy or .pkl files, lack the joints' pixels."
)


def _official_setup(path: str) -> str | None:
    """The name of one of NTU's zips, which holds however it is moved or packed."""
    match = OFFICIAL_ARCHIVE.fullmatch(PurePath(path).name.partition(".")[0])
    return match.group().lower() if match else None


def _find_name(text: str) -> str | None:
    return next(filter(None, (each.find_name(text) for each in DATASETS.values())), None)


def _nearest_name(path: str) -> str | None:
    return next(filter(None, map(_find_name, reversed(PurePath(path).parts))), None)


def _may_hold_depth(path: str, has_name: bool) -> bool:
    file = os.path.basename(path)
    if how_to_unpack(path):
        return True
    return not _NO_DEPTH.search(file) if has_name else bool(_MAYBE_DEPTH.search(file))


class _Search:
    def __init__(self, key: str | None, depth: bool, skeletons: bool) -> None:
        self.found, self._key, self._depth, self._skeletons = Found(), key, depth, skeletons
        self._hits = 0  # of what is wanted, and of failures; repeats count too
        self._seen: set[tuple[object, ...]] = set()
        self._absences: dict[str, str] = {}  # videos and setups whose place is empty: the cause

    def visit(self, path: str, parents: tuple[str, ...] = ()) -> None:
        """Take in a file or a folder. Without `parents` it is a source, and may not be empty."""
        hits, others, name = self._hits, len(self.found.other_files), os.path.basename(path)
        is_folder, is_zip = os.path.isdir(path), ending_of(path) == ".zip"
        setup = _official_setup(path)
        if setup and parents and not self._depth:
            return  # Listing it would take seconds.
        try:
            with blaming(path):
                if is_folder:
                    self._folder(path, parents)
                elif is_zip:
                    self._zip(path)
                else:
                    self._file(None, path, os.path.getsize(path))
        except SourceError as error:
            if name != "lost+found":  # Every Linux disk has one, for root alone.
                was_data = is_folder or "." not in name or bool(_MAYBE_DEPTH.search(name))
                video = None if is_zip else _find_name(name)
                self._fail(video or setup or path, str(error), was_data)
            return
        if self._hits > hits:
            self.found.opened.add(setup or path)
        elif setup and self._depth and (is_folder or is_zip or how_to_unpack(path)):
            self._absences[setup] = self._why_empty(path, self.found.other_files[others:])
        elif not parents:
            self._fail(path, self._why_empty(path, self.found.other_files[others:]), lost=False)
        else:
            self.found.opened.add(path)

    def finish(self) -> Found:
        """A video or a setup that is absent from one place may have been found in another."""
        found = self.found
        setups = {f"nturgbd_depth_masked_{name[:4].lower()}" for name in found.videos}
        for what, cause in self._absences.items():
            if what not in found.videos and what not in setups:
                self._fail(what, cause)
        found.videos = dict(sorted(found.videos.items()))
        return found

    def _fail(self, what: str, message: str, lost: bool = True) -> None:
        self._hits += 1
        if (failure := Failure(what, message, lost)) not in self._seen:
            self._seen.add(failure)
            self.found.failures.append(failure)

    def _add(self, copy: Copy, copies: dict[str, list[Copy]]) -> None:
        place = os.path.realpath(copy.archive or copy.path), copy.path if copy.archive else ""
        if (identity := (copy.name, copy.kind, *place)) not in self._seen:
            self._seen.add(identity)
            copies.setdefault(copy.name, []).append(copy)

    def _add_video(self, copy: Copy) -> None:
        self._hits += 1
        self._add(copy, self.found.videos)
        if dataset := dataset_named(copy.name):
            self.found.datasets.setdefault(dataset.key, copy)

    def _why_empty(self, path: str, files: Sequence[str]) -> str:
        """What a place holds in place of what is wanted, and what to give."""
        if unpacking := next(filter(None, map(how_to_unpack, files)), None):
            return unpacking
        saw = first_few([os.path.basename(each) for each in files]) or "no file"
        if not self._depth:
            return f"{path}: it holds no .skeleton file of NTU. It has {saw}. {_GIVE_SKELETONS}"
        advice = list(itertools.islice(filter(None, map(what_to_give_for, files)), 1))
        return (
            f"{path}: it holds no NTU video, and none of MSR-Action3D. It has {saw}. {_GIVE_DEPTH}"
            + some_lines(advice)
        )

    def _folder(self, path: str, parents: tuple[str, ...]) -> None:
        if (real := os.path.realpath(path)) not in parents:  # A link may lead back up.
            names = sorted(name for name in os.listdir(path) if not is_system_file(name))
            for name in self._take_frames(None, path, names):
                self.visit(os.path.join(path, name), (*parents, real))

    def _zip(self, path: str) -> None:
        for folder, files in list_zip(path).items():
            for name in self._take_frames(path, folder, files):
                self._file(path, files[name].path, files[name].size)

    def _take_frames(self, archive: str | None, folder: str, names: Iterable[str]) -> list[str]:
        """Take in the frames among a folder's files, and return the other names."""
        where, others = display(archive, folder), []
        kinds: Counter[str] = Counter()
        for name in names:
            if frame := ntu_frame(name):
                kinds[frame[0]] += 1
            else:
                others.append(name)
        if not self._depth:
            return others
        if not kinds:
            if video := _find_name(os.path.basename(folder)):
                cause = f", and files such as {others[0]} are not read" if others else ""
                self._absences[video] = (
                    f"{where}: it holds no MDepth-*.png or Depth-*.png{cause}. Extract it again."
                )
        elif video := _nearest_name(where) or _nearest_name(os.path.realpath(where)):
            for kind, count in sorted(kinds.items()):
                self._add_video(Copy(video, kind, archive, folder, count))
        else:
            cause = f"it holds depth frames, but no video's name. Call it like {NTU.example}."
            self._fail(where, f"{where}: {cause}", lost=False)
        return others

    def _is_video(self, name: str | None, stem: str, ending: str) -> bool:
        dataset = dataset_named(name) if self._depth else None
        return bool(name and dataset and dataset.is_video_file(name, stem, ending, bool(self._key)))

    def _file(self, archive: str | None, path: str, size: int) -> None:
        """Take in a file that is no frame."""
        file, where = os.path.basename(path), display(archive, path)
        name, (stem, ending) = _find_name(file), os.path.splitext(file.lower())
        if name and self._is_video(name, stem, ending):
            self._add_video(Copy(name, ONE_FILE, archive, path, size, self._key))
            return
        self.found.other_files.append(where)
        if name and ending == _SKELETON:
            self._hits += self._skeletons
            self._add(Copy(name, ONE_FILE, archive, path, size), self.found.skeletons)
        elif ending == _SKELETON and not self._depth:
            self._fail(where, f"{where}: it has no video's name, such as {NTU.example}.")
        elif self._is_video(name, stem.replace("_depth", MSR.file_suffix), ending):
            self._fail(where, f"{where}: {NOT_DAILY_ACTIVITY}", lost=False)
        elif ending == ".zip":
            cause = "a zip inside a zip cannot be read in place. Unpack the outer one."
            self._fail(_official_setup(where) or where, f"{where}: {cause}")
        elif _may_hold_depth(where, has_name=bool(name)):
            self.found.unread.append(where)


def find_by_name(
    sources: Iterable[str | os.PathLike[str]],
    key: str | None = None,
    *,
    depth: bool = True,
    skeletons: bool = False,
) -> Found:
    """Every copy in these zips, folders and files. Each must hold some of what is wanted."""
    search = _Search(key, depth, skeletons)
    for path in existing(sources):
        search.visit(path)
    return search.finish()
