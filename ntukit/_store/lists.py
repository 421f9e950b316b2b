"""`.list` files: one `name frames` line per video."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Iterable
from pathlib import Path

from ntukit._core import options
from ntukit._core.errors import OptionError
from ntukit._core.text import count_text
from ntukit._datasets.ntu import NTU
from ntukit._store.catalog import Catalog

_LINES_SHOWN = 10
_LINE = re.compile(r"(?P<file>\S+?)(?:[\s,;]+(?P<frames>\d+)(?:\.0*)?)?[\s,;]*", re.ASCII)


def select_videos(
    videos: Iterable[str] | str | os.PathLike[str] | None, catalog: Catalog
) -> list[str]:
    """The names that a `videos` option stands for, all of them in the store."""
    if videos is None:
        return list(catalog.names)
    if isinstance(videos, (str, os.PathLike)):
        return _read_list(Path(videos).expanduser(), catalog)
    if not isinstance(videos, Iterable):
        options.refuse("videos", videos, "a list of names or the path of a .list file")
    return [catalog.names[catalog.number(name)] for name in videos]


def _read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        hint = " To select one video, put its name in a list." if NTU.find_name(path.name) else ""
        raise OptionError(f"Cannot read the list {path}: {error.strerror}.{hint}") from error
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if utf16 else "utf-8", "replace")


def _read_list(path: Path, catalog: Catalog) -> list[str]:
    names, faults = [], []
    for number, line in enumerate(_read_text(path).splitlines(), 1):
        # Lists joined by `cat` have a byte-order mark on inner lines too.
        line = " ".join(line.replace("\ufeff", "").replace('"', "").partition("#")[0].split())
        if not line.strip(",; "):
            continue
        match = _LINE.fullmatch(line)
        file = re.split(r"[/\\]", match["file"].rstrip("/\\"))[-1] if match else ""
        name = NTU.find_name(file)
        if not match or not name or not re.fullmatch(r"(\.\w+)?", file[len(name) :]):
            faults.append(f"line {number}: {line[:60]!r} is not `name` or `name frames`")
        elif name not in catalog:
            faults.append(f"line {number}: the store has no video {name}")
        elif match["frames"] and int(match["frames"]) != catalog.frames[catalog.number(name)]:
            faults.append(
                f"line {number}: {name} has {match['frames']} frames here "
                f"and {catalog.frames[catalog.number(name)]} in the store"
            )
        else:
            names.append(name)
    if faults:
        rest = len(faults) - _LINES_SHOWN
        shown = faults[:_LINES_SHOWN] + ([f"and {rest:,} more"] if rest > 0 else [])
        raise OptionError(
            f"{path} has {count_text(len(faults), 'bad line')} for the store {catalog.path}. "
            "Correct the list, or add the videos with `ntukit preprocess`.\n  " + "\n  ".join(shown)
        )
    if not names:
        raise OptionError(f"{path} lists no video")
    return names
