"""Finding the videos that a table names, below folders and in zips."""

from __future__ import annotations

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PureWindowsPath

from ntukit._core.errors import SourceError
from ntukit._core.text import first_few, some_lines
from ntukit._datasets.own import OWN
from ntukit._sources.archives import how_to_unpack
from ntukit._sources.copies import ONE_FILE, Copy, Failure, blaming, display, numbered_file
from ntukit._sources.found import Found, existing, is_litter
from ntukit._sources.read import READERS
from ntukit._sources.table import read_table
from ntukit._sources.zips import list_zip


class _Source:
    """A folder or a zip. Paths below it have forward slashes."""

    def __init__(self, path: str) -> None:
        self.path, self.archive = path, None if os.path.isdir(path) else path
        if self.archive and not path.lower().endswith(".zip"):
            cause = how_to_unpack(path) or "with --table, a source is a folder or a zip."
            raise SourceError(f"{path}: {cause}")
        folders = list_zip(path) if self.archive else {}
        self._sizes = {file.path: file.size for files in folders.values() for file in files}
        self._names = {k: [posixpath.basename(f.path) for f in v] for k, v in folders.items()}

    def full(self, below: str) -> str:
        """The path as a Copy has it."""
        below = "" if below == "." else below
        return below if self.archive else os.path.normpath(os.path.join(self.path, below))

    def size(self, path: str) -> int | None:
        if self.archive:
            return self._sizes.get(path)
        return os.path.getsize(path) if os.path.isfile(path) else None

    def names(self, path: str) -> list[str] | None:
        if self.archive:
            return self._names.get(path)
        if not os.path.isdir(path):
            return None
        return [name for name in os.listdir(path) if not is_litter(name)]

    def all_files(self) -> Iterator[str]:
        yield from self._sizes
        for folder, inner, names in os.walk(self.path) if not self.archive else ():
            inner[:] = [name for name in inner if not is_litter(name)]
            yield from (os.path.join(folder, name) for name in names if not is_litter(name))


def _leads_out(path: str, sources: Sequence[_Source]) -> bool:
    if path.split("/")[0] == ".." or (PureWindowsPath(path).drive and os.name != "nt"):
        return True
    folders = [source for source in sources if not source.archive]
    roots = {Path(source.path).resolve() for source in folders}
    targets = [Path(source.full(path)).resolve() for source in folders]
    return any(roots.isdisjoint((target, *target.parents)) for target in targets)


def _copy_in(source: _Source, blank: Copy, notes: list[str]) -> Copy | None:
    """`blank` completed from what lies at its path, or None if nothing does."""
    copy = blank._replace(archive=source.archive, path=source.full(blank.path))
    with blaming(copy):
        if (size := source.size(copy.path)) is not None:
            if os.path.splitext(copy.path)[1].lower() not in READERS.keys() - {".ply"}:
                raise SourceError("a video is a folder of frames, or a .npy, .npz, .h5 or .mat.")
            return copy._replace(weight=size)
        if (names := source.names(copy.path)) is None:
            return None
        series = defaultdict(list)
        for kind, number in filter(None, map(numbered_file, names)):
            series[kind].append(number)
        kinds = [kind for kind in sorted(series) if len(series) == 1 or (copy.key or "") in kind]
        if not series:
            raise SourceError("it holds no numbered .png, .npy or .ply files.")
        if len(kinds) != 1:
            raise SourceError(
                f"it holds several series of frames: {first_few(sorted(series))}. Choose one "
                "by a part of its files' names, with --key."
            )
    if (first := min(series[kinds[0]])) > 1:
        notes.append(f"{copy} at {first}")
    return copy._replace(kind=kinds[0], weight=len(series[kinds[0]]))


def _locate(blanks: Sequence[Copy], paths: Iterable[str | os.PathLike[str]]) -> Found:
    sources, found = [_Source(path) for path in dict.fromkeys(existing(paths))], Found()
    found.datasets[OWN.key] = None
    if outside := [f"{b.row}: {b.path}" for b in blanks if _leads_out(b.path, sources)]:
        raise SourceError(
            "These paths lead out of the source. Give a source that holds them, and paths below it."
            + some_lines(outside)
        )
    late_starts: list[str] = []
    for blank in sorted(blanks):
        try:
            copies = [copy for each in sources if (copy := _copy_in(each, blank, late_starts))]
        except SourceError as error:
            found.failures.append(Failure(blank.name, str(error)))
            continue
        if copies:
            found.videos[blank.name] = copies
        else:
            below = first_few([source.path for source in sources])
            found.absent[blank.name] = f"{blank.row}: there is no {blank.path} in {below}."
    if late_starts:
        found.notes.append(f"Note: frame numbers begin above 1: {first_few(late_starts)}.")
    places = defaultdict(list)
    for copy in (copy for copies in found.videos.values() for copy in copies):
        places[copy.archive, copy.path].append(copy)
    for source in sources:
        for path in source.all_files():
            near = places.get((source.archive, os.path.dirname(path)), ())
            is_frame = any(copy.frame_number(path) is not None for copy in near)
            if not is_frame and (source.archive, path) not in places:
                found.other_files.append(display(source.archive, path))
    return found


def find_listed(table: Path, sources: Iterable[str | os.PathLike[str]], key: str | None) -> Found:
    """The videos of a user's table."""
    rows = read_table(table)
    blanks = [
        Copy(row.name, ONE_FILE, None, row.values["path"], 0, key, f"{table}, row {row.number}")
        for row in rows
    ]
    found = _locate(blanks, sources)
    found.rows = {row.name: row.values for row in rows}
    return found


def find_stored(
    paths: Mapping[str, str], keys: Mapping[str, str], sources: Iterable[str | os.PathLike[str]]
) -> Found:
    """The videos that earlier tables named. They may come from other sources than these."""
    blanks = [
        Copy(name, ONE_FILE, None, path, 0, keys.get(name), f"the video {name}")
        for name, path in paths.items()
    ]
    roots = [_Source(path) for path in existing(sources) if os.path.isdir(path)]
    return _locate([blank for blank in blanks if not _leads_out(blank.path, roots)], sources)
