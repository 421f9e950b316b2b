"""What some sources hold."""

from __future__ import annotations

import dataclasses
import glob
import os
from collections.abc import Iterable, Mapping
from typing import Any

from ntukit._build.copies import Copy, Failure
from ntukit._core import options
from ntukit._core.errors import SourceError


@dataclasses.dataclass
class Found:
    """It keeps a few words per video, and nothing per frame."""

    videos: dict[str, list[Copy]] = dataclasses.field(default_factory=dict)
    skeletons: dict[str, list[Copy]] = dataclasses.field(default_factory=dict)  # likewise
    datasets: dict[str, Copy | None] = dataclasses.field(default_factory=dict)  # with a first video
    failures: list[Failure] = dataclasses.field(default_factory=list)
    opened: set[str] = dataclasses.field(default_factory=set)  # zips and folders that were read
    other_files: list[str] = dataclasses.field(default_factory=list)  # all that are in no video
    unread: list[str] = dataclasses.field(default_factory=list)  # those that may hold depth
    notes: list[str] = dataclasses.field(default_factory=list)
    rows: dict[str, dict[str, Any]] | None = None  # of a table
    absent: dict[str, str] = dataclasses.field(default_factory=dict)  # its videos with no file
    # Of the sources that are stores: their places, their classes in order, and what they lack.
    stores: list[str] = dataclasses.field(default_factory=list)
    classes: list[str] = dataclasses.field(default_factory=list)
    missing: dict[str, str] = dataclasses.field(default_factory=dict)

    def set_invalid(self, values: Mapping[str, float]) -> None:
        """Give these videos their `--invalid`."""
        for name, copies in self.videos.items():
            copies[:] = [copy._replace(invalid=values.get(name, copy.invalid)) for copy in copies]


def expand_patterns(sources: Iterable[Any]) -> list[Any]:
    """Windows' shells leave `*.zip` as it is. A path that exists is no pattern."""
    expanded = []
    for source in sources:
        path = os.path.expanduser(source) if isinstance(source, (str, os.PathLike)) else ""
        is_pattern = ("*" in path or "?" in path) and not os.path.lexists(path)
        pattern = path.replace("[", "[[]")  # Brackets are common in folders' names.
        expanded += (sorted(glob.glob(pattern)) if is_pattern else []) or [source]
    return expanded


def existing(sources: Iterable[str | os.PathLike[str]]) -> list[str]:
    paths = [os.path.abspath(options.local_path("source", source)) for source in sources]
    for path in paths:
        if not os.path.exists(path):
            raise SourceError(f"{path}: no such file or folder. Check the path.")
    return paths
