"""Lists of videos: a name on each line, maybe with its frame count and its label."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from ntukit._core import options
from ntukit._core.errors import OptionError
from ntukit._core.text import count_text, decode_text, some_lines
from ntukit._store.catalog import Catalog
from ntukit._store.lists.lines import NUMBER_AT_END, Line, read_lines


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
    return decode_text(data, errors="replace")  # A spoilt name is reported as not in the store.


def _wrong_numbers(lines: list[Line], catalog: Catalog) -> dict[int, str]:
    """The lines that disagree with the store. A column has the same meaning in all lines."""
    videos = [catalog.number(str(line.name)) for line in lines]
    frames, labels = catalog.frames[videos], catalog.table["label"][videos]
    found, layouts = np.array([line.values for line in lines]), []
    if found.shape[1] == 1:
        layouts.append([frames])
    for label in (labels, labels + 1):
        if found.shape[1] == 2:
            layouts += [[frames, label], [label, frames]]
        elif not any(map(NUMBER_AT_END.search, catalog.names)):  # Or it may be a mistyped name.
            layouts.append([label])
    columns = min(layouts, key=lambda layout: (np.transpose(layout) != found).sum())
    faults = {}
    for row, column in np.argwhere(np.transpose(columns) != found):
        line, right = lines[row], columns[column]
        said = ("{} frames" if right is frames else "the label {}").format(found[row, column])
        faults[line.number] = f"{line.name} has {said} here and {right[row]} in the store"
    return faults


def _read_list(path: Path, catalog: Catalog) -> list[str]:
    lines, faults = [], {}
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
            faults.update(_wrong_numbers(alike, catalog))
    if faults:
        raise OptionError(
            f"{path} has {count_text(len(faults), 'bad line')} for the store {catalog.path}. "
            "Correct the list, or add the videos with `ntukit preprocess`."
            + some_lines([f"line {number}: {faults[number]}" for number in sorted(faults)])
        )
    if not lines:
        raise OptionError(f"{path} lists no video")
    return [str(line.name) for line in lines]
