"""Lists of videos: a name on each line, maybe with its frame count and its label."""

from __future__ import annotations

import collections
import itertools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from ntukit._core import options
from ntukit._core.errors import OptionError, warn
from ntukit._core.text import count_text, decode_text, some_lines
from ntukit._store.catalog import Catalog
from ntukit._store.lists.lines import Line, read_lines


def plain_videos(option: str, videos: str | Path | Sequence[str] | None) -> str | list[str] | None:
    if videos is None:
        return None
    if isinstance(videos, (str, os.PathLike)):
        options.local_path(option, videos)
        return os.fspath(videos)
    if not isinstance(videos, Iterable):
        options.refuse(option, videos, "a list of names or the path of a .list file")
    return [str(name) for name in videos]


def select_videos(
    videos: Iterable[str] | str | os.PathLike[str] | None, catalog: Catalog
) -> list[str]:
    """The names that a `videos` option stands for, all of them in the store."""
    if videos is None:
        return list(catalog.names)
    if isinstance(videos, (str, os.PathLike)):
        return _read_list(options.local_path("videos", videos), catalog)
    if not isinstance(videos, Iterable):
        options.refuse("videos", videos, "a list of names or the path of a .list file")
    return [catalog.names[catalog.number(name)] for name in videos]


def typed_videos(items: Iterable[str | os.PathLike[str]], catalog: Catalog) -> list[str]:
    """The videos of `--videos`, which takes names and list files."""
    names = []
    for item in map(str, items):
        is_list = item not in catalog and (os.path.isfile(item) or "." in item)
        names += select_videos(item if is_list else [catalog.find_name(item)], catalog)
    return names


def read_text(path: Path, catalog: Catalog) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        is_name = str(path) in catalog or catalog.dataset.find_name(path.name)
        hint = " To select one video, put its name in a list." if is_name else ""
        raise OptionError(f"Cannot read the list {path}: {error.strerror}.{hint}") from error
    return decode_text(data, "replace")[0]  # A spoilt name is reported as not in the store.


def _check_columns(lines: list[Line], catalog: Catalog) -> tuple[tuple[str, ...], dict[int, str]]:
    """What the columns of numbers are, judged by all lines, and the lines that disagree."""
    readings = []
    for kinds in itertools.permutations(("frames", "label"), len(lines[0].values)):
        wrong = [_check_column(lines, *column, catalog) for column in enumerate(kinds)]
        readings.append((sum(map(len, wrong)), kinds, dict(collections.ChainMap(*wrong))))
    return min(readings, key=lambda reading: reading[0])[1:]


def _check_column(lines: list[Line], column: int, kind: str, catalog: Catalog) -> dict[int, str]:
    videos = [catalog.number(str(line.name)) for line in lines]
    labels = catalog.table["label"][videos]
    readings = [catalog.frames[videos]] if kind == "frames" else [labels, labels + 1]
    found = [line.values[column] for line in lines]
    expected = max(readings, key=lambda reading: (reading == found).sum())
    said = "{} frames" if kind == "frames" else "the label {}"
    return {
        line.number: f"{line.name} has {said.format(value)} here and {right} in the store"
        for line, value, right in zip(lines, found, expected.tolist())
        if value != right
    }


def _read_list(path: Path, catalog: Catalog) -> list[str]:
    lines, faults, labels_alone = [], {}, False
    for line in read_lines(read_text(path, catalog), catalog):
        number, text, name, _, rival = line
        if name is None:
            faults[number] = f"{text[:60]!r} is not `name`, `name frames` or `name frames label`"
        elif name not in catalog:
            hint = "" if name.isascii() else ". If that is garbled, save the list as UTF-8"
            faults[number] = f"the store has no video {name}{hint}"
        elif rival:
            faults[number] = f'it may mean "{name}" or "{rival}". Put the name in double quotes.'
        else:
            lines.append(line)
    for width in (1, 2):
        if alike := [line for line in lines if len(line.values) == width]:
            kinds, wrong = _check_columns(alike, catalog)
            faults.update(wrong)
            labels_alone |= kinds == ("label",)
    if faults:
        raise OptionError(
            f"{path} has {count_text(len(faults), 'bad line')} for the store {catalog.path}. "
            "Correct the list, or add the videos with `ntukit preprocess`."
            + some_lines([f"line {number}: {faults[number]}" for number in sorted(faults)])
        )
    if not lines:
        raise OptionError(f"{path} lists no video")
    if labels_alone:
        warn(f"{path}: its numbers are the videos' labels, so it cannot check their frame counts.")
    return [str(line.name) for line in lines]
