"""Finding the videos that a table names, below folders and in zips."""

from __future__ import annotations

import bisect
import functools
import itertools
import os
import posixpath
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from ntukit._build.copies import ONE_FILE, SERIES, Copy, Failure
from ntukit._build.files import blaming, display, ending_of, is_system_file, list_zip
from ntukit._build.find.advice import what_to_give_for
from ntukit._build.find.found import Found, existing
from ntukit._build.find.table import TableRow
from ntukit._build.readers.video import VIDEO_READERS
from ntukit._build.series import FRAME_ENDINGS, Series, find_series
from ntukit._core.errors import OptionError, SourceError
from ntukit._core.text import first_few, some_lines
from ntukit._datasets.own import OWN, span_of

# What a zip's names may be in, if it does not say: Info-ZIP's, and Explorer's in some countries.
_ZIP_ENCODINGS = ("utf-8", "gb18030", "cp949", "cp932", "cp950", "cp866", "cp850", "cp852", "cp857")
_WHAT_IS_READ = "a video is a folder of frames, or a .npy, .npz, .h5, .mat or .tif file"


class _Source:
    """A folder or a zip. Paths below it have forward slashes."""

    def __init__(self, path: str) -> None:
        self.path, self.archive = path, None if os.path.isdir(path) else path
        if self.archive and ending_of(path) != ".zip":
            rule = f"{path}: with --table, a source is the folder or the zip that holds the videos."
            raise SourceError(what_to_give_for(path) or rule)
        with blaming(path):
            self._folders = list_zip(path) if self.archive else {}
        self.series = functools.lru_cache(maxsize=1)(self._series)  # Rows may be spans of one.

    def full(self, below: str) -> str:
        """The path as a Copy has it."""
        below = "" if below == "." else below
        if not self.archive:
            return os.path.normpath(os.path.join(self.path, below))
        held = (x for x in _spellings(below) if x in self._folders or self.size(x) is not None)
        return next(held, below)

    def size(self, path: str) -> int | None:
        """None if no file lies there."""
        if not self.archive:
            return os.path.getsize(path) if os.path.isfile(path) else None
        folder, name = posixpath.split(path)
        file = self._folders.get(folder, {}).get(name)
        return file.size if file else None

    def has_folder(self, path: str) -> bool:
        return path in self._folders if self.archive else os.path.isdir(path)

    def _series(self, path: str, key: str | None) -> Series:
        listed = self._folders[path] if self.archive else os.listdir(path)
        names = sorted(name for name in listed if not is_system_file(name))
        if not any(name.lower().endswith(FRAME_ENDINGS) for name in names):
            files = (display(self.archive, posixpath.join(path, name)) for name in names)
            advice = next(filter(None, map(what_to_give_for, files)), "")
            raise SourceError(
                f"it has {first_few(names) or 'no file'}, and frames are numbered files that end "
                f"in {', '.join(FRAME_ENDINGS)}. {advice}".rstrip()
            )
        return find_series(names, key)


def _spellings(path: str) -> Iterator[str]:
    """As `zipfile` may read it. That takes unmarked names for cp437, and macOS splits accents."""
    forms = path, unicodedata.normalize("NFD", path)
    yield from forms
    for encoding, form in itertools.product(_ZIP_ENCODINGS, forms):
        if (data := form.encode(encoding, "replace")).count(b"?") == form.count("?"):
            yield data.decode("cp437").replace("\\", "/")


def _plain_path(path: str, roots: Sequence[Path]) -> str | None:
    """The path below a source, without links, so that a recording has one. None if it leads out."""
    if path.split("/")[0] == ".." or (PureWindowsPath(path).drive and os.name != "nt"):
        return None
    plain = None
    for target in ((root / path).resolve() for root in roots):
        holder = next((root for root in roots if root in (target, *target.parents)), None)
        if holder is None:
            return None
        if plain is None or target.exists():
            plain = target.relative_to(holder).as_posix()
    return plain or path


def _places(series: Series, row: Mapping[str, Any]) -> tuple[int, int]:
    """Of the files whose numbers lie in a row's span."""
    if (numbers := series.numbers) is None:
        raise SourceError("its files' names hold no whole numbers. Give --spans-in places.")
    first, last = row.get("first_frame", numbers[0]), row.get("last_frame", numbers[-1])
    start, stop = bisect.bisect_left(numbers, first), bisect.bisect_right(numbers, last)
    if first < numbers[0] or last > numbers[-1] or start >= stop:
        raise SourceError(
            f"its files have numbers from {numbers[0]} to {numbers[-1]}, and its span from {first} "
            f"to {last} reaches past them or has none of them."
        )
    return start, stop - 1


def _copy_in(source: _Source, row: TableRow, spans_in: str | None, pauses: set[str]) -> Copy | None:
    """None if nothing lies at the row's path."""
    path, span = source.full(row.values["path"]), span_of(row.values)
    copy = Copy(row.name, ONE_FILE, source.archive, path, 0, row.key, row.where, span=span)
    with blaming(copy):
        if (size := source.size(path)) is not None:
            if ending_of(path) not in VIDEO_READERS:
                advice = what_to_give_for(display(source.archive, path)) or ""
                raise SourceError(f"such a file is not read: {_WHAT_IS_READ}. {advice}".rstrip())
            return copy._replace(weight=size)
        if not source.has_folder(path):
            return None
        series = source.series(path, row.key)
        if span and spans_in == "numbers":
            copy = copy._replace(span=_places(series, row.values))
    counts_from_0 = series.numbers and series.numbers[-1] == len(series.numbers) - 1
    if span and spans_in is None and not counts_from_0:
        raise OptionError(
            f"{copy}: its frames go from {series.names[0]} to {series.names[-1]}, so the span may "
            "mean the frames' places, counted from 0, or the numbers in their names. Give "
            "`--spans-in places` or `--spans-in numbers`."
        )
    if series.pause_after:
        pauses.add(f"{display(source.archive, path)} after {series.pause_after}")
    with blaming(copy):
        frames = copy.frames_among(len(series.names))
    return copy._replace(kind=SERIES, weight=frames.stop - frames.start)


def find_by_table(
    rows: Sequence[TableRow],
    paths: Iterable[str | os.PathLike[str]],
    spans_in: str | None,
    *,
    skip_outside: bool = False,
) -> Found:
    """The rows' videos. The rows come back with plain paths, and with spans in places."""
    sources = [_Source(path) for path in dict.fromkeys(existing(paths))]
    roots = [Path(source.path).resolve() for source in sources if not source.archive]
    plain = {path: _plain_path(path, roots) for path in {row.values["path"] for row in rows}}
    outside = [f"{r.where}: {r.values['path']}" for r in rows if not plain[r.values["path"]]]
    if outside and not skip_outside:
        raise SourceError(
            "These paths lead out of the source. Give a source that holds them, and paths below it."
            + some_lines(outside)
        )
    found = Found(datasets={OWN.key: None})
    pauses: set[str] = set()
    for row in sorted(rows, key=lambda row: row.values["path"]):
        if (path := plain[row.values["path"]]) is None:
            continue
        values = found.rows[row.name] = {**row.values, "path": path}
        try:
            copies = [copy for each in sources if (copy := _copy_in(each, row, spans_in, pauses))]
        except SourceError as error:
            found.failures.append(Failure(row.name, str(error)))
            continue
        if not copies:
            below = first_few([source.path for source in sources])
            found.absent[row.name] = f"{row.where}: there is no {row.values['path']} in {below}."
            continue
        found.videos[row.name] = copies
        if (span := copies[0].span) and span != span_of(values):
            values["first_frame"], values["last_frame"] = span
    if pauses:
        found.notes.append(
            "Note: frames come at uneven times, and are stored as if they came at even ones: "
            f"{first_few(sorted(pauses))}."
        )
    found.videos = dict(sorted(found.videos.items()))
    return found
