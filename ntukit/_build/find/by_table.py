"""Finding the videos that a table names, below folders and in zips."""

from __future__ import annotations

import itertools
import os
import posixpath
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from ntukit._build.copies import ONE_FILE, SERIES, Copy, Failure, blaming, display
from ntukit._build.find.advice import how_to_unpack
from ntukit._build.find.found import Found, existing
from ntukit._build.find.recorded import how_to_get_frames
from ntukit._build.find.table import TableRow, span_of
from ntukit._build.litter import is_litter
from ntukit._build.readers.video import READERS
from ntukit._build.series import FRAME_ENDINGS, find_series
from ntukit._build.zips import list_zip
from ntukit._core.errors import SourceError
from ntukit._core.text import first_few, some_lines
from ntukit._datasets.own import OWN

# What a zip's names may be in, if it does not say: Info-ZIP's, and Explorer's in some countries.
_ZIP_ENCODINGS = ("utf-8", "gb18030", "cp949", "cp932", "cp950", "cp866", "cp850", "cp852", "cp857")


class _Source:
    """A folder or a zip. Paths below it have forward slashes."""

    def __init__(self, path: str) -> None:
        self.path, self.archive = path, None if os.path.isdir(path) else path
        if self.archive and not path.lower().endswith(".zip"):
            cause = how_to_unpack(path) or how_to_get_frames(path)
            raise SourceError(f"{path}: {cause or 'with --table, a source is a folder or a zip.'}")
        folders = list_zip(path) if self.archive else {}
        self._sizes = {file.path: file.size for files in folders.values() for file in files}
        self._names = {k: [posixpath.basename(f.path) for f in v] for k, v in folders.items()}

    def full(self, below: str) -> str:
        """The path as a Copy has it."""
        below = "" if below == "." else below
        if not self.archive:
            return os.path.normpath(os.path.join(self.path, below))
        return next((x for x in _spellings(below) if x in self._sizes or x in self._names), below)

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


def _spellings(path: str) -> Iterator[str]:
    """As `zipfile` may read it. That takes unmarked names for cp437, and macOS splits accents."""
    forms = path, unicodedata.normalize("NFD", path)
    yield from forms
    for encoding, form in itertools.product(_ZIP_ENCODINGS, forms):
        if (data := form.encode(encoding, "replace")).count(b"?") == form.count("?"):
            yield data.decode("cp437").replace("\\", "/")


def _leads_out(path: str, sources: Sequence[_Source]) -> bool:
    if path.split("/")[0] == ".." or (PureWindowsPath(path).drive and os.name != "nt"):
        return True
    folders = [source for source in sources if not source.archive]
    roots = {Path(source.path).resolve() for source in folders}
    targets = [Path(source.full(path)).resolve() for source in folders]
    return any(roots.isdisjoint((target, *target.parents)) for target in targets)


def _copy_in(
    source: _Source, blank: Copy, used: set[str], remarks: dict[str, list[str]]
) -> Copy | None:
    """`blank` completed from what lies at its path, or None if nothing does."""
    copy = blank._replace(archive=source.archive, path=source.full(blank.path))
    with blaming(copy):
        if (size := source.size(copy.path)) is not None:
            if os.path.splitext(copy.path)[1].lower() not in READERS:
                kinds = "a video is a folder of frames, or a .npy, .npz, .h5, .mat or .tif."
                raise SourceError(how_to_get_frames(copy.path) or kinds)
            used.add(display(source.archive, copy.path))
            return copy._replace(weight=size)
        if (names := source.names(copy.path)) is None:
            return None
        if not any(name.lower().endswith(FRAME_ENDINGS) for name in names):
            for name in filter(how_to_get_frames, sorted(names)):
                raise SourceError(f"{name}: {how_to_get_frames(name)}")
        series = find_series(frozenset(names), copy.key)
        frames = [series.names[t] for t in copy.frames_among(len(series.names))]
    folder = f"{copy.path}/".lstrip("/") if source.archive else os.path.join(copy.path, "")
    used.update(display(source.archive, folder + name) for name in frames)
    if series.pause_after:
        heading = "frames come at uneven times, and are stored as if they came at even ones"
        remarks.setdefault(heading, []).append(f"{copy} after {series.pause_after}")
    return copy._replace(kind=SERIES, weight=len(frames))


def _locate(blanks: Sequence[Copy], paths: Iterable[str | os.PathLike[str]]) -> Found:
    sources, found = [_Source(path) for path in dict.fromkeys(existing(paths))], Found()
    found.datasets[OWN.key] = None
    if outside := [f"{b.row}: {b.path}" for b in blanks if _leads_out(b.path, sources)]:
        raise SourceError(
            "These paths lead out of the source. Give a source that holds them, and paths below it."
            + some_lines(outside)
        )
    used: set[str] = set()
    remarks: dict[str, list[str]] = {}
    for blank in sorted(blanks):
        try:
            copies = [copy for each in sources if (copy := _copy_in(each, blank, used, remarks))]
        except SourceError as error:
            found.failures.append(Failure(blank.name, str(error)))
            continue
        if copies:
            found.videos[blank.name] = copies
        else:
            below = first_few([source.path for source in sources])
            found.absent[blank.name] = f"{blank.row}: there is no {blank.path} in {below}."
    found.notes = [f"Note: {heading}: {first_few(where)}." for heading, where in remarks.items()]
    files = (display(source.archive, path) for source in sources for path in source.all_files())
    found.other_files = [file for file in files if file not in used]
    return found


def _blank(name: str, row: Mapping[str, Any], key: str | None, where: str) -> Copy:
    return Copy(name, ONE_FILE, None, row["path"], 0, key, where, span=span_of(row))


def find_listed(
    table: Path, rows: list[TableRow], sources: Iterable[str | os.PathLike[str]], key: str | None
) -> Found:
    """The videos of a user's table."""
    blanks = [_blank(row.name, row.values, key, f"{table}, row {row.number}") for row in rows]
    found = _locate(blanks, sources)
    found.rows = {row.name: row.values for row in rows}
    return found


def find_stored(
    rows: Mapping[str, Any], keys: Mapping[str, str], sources: Iterable[str | os.PathLike[str]]
) -> Found:
    """The videos that earlier tables named. They may come from other sources than these."""
    blanks = [_blank(name, row, keys.get(name), f"the video {name}") for name, row in rows.items()]
    roots = [_Source(path) for path in existing(sources) if os.path.isdir(path)]
    return _locate([blank for blank in blanks if not _leads_out(blank.path, roots)], sources)
