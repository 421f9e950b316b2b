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
from ntukit._core.no_point import KEEP_ALL, NoPoint
from ntukit._datasets.dataset import Dataset
from ntukit._datasets.known import dataset_named
from ntukit._datasets.own import OWN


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
    rows: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)  # of a table
    absent: dict[str, str] = dataclasses.field(default_factory=dict)  # its videos with no file
    # Of the sources that are stores: their places, their classes in order, and what they lack.
    stores: list[str] = dataclasses.field(default_factory=list)
    classes: list[str] = dataclasses.field(default_factory=list)
    missing: dict[str, str] = dataclasses.field(default_factory=dict)
    missing_rows: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)

    def keep_only(self, dataset: Dataset) -> None:
        """For a store that exists: beside its own dataset's videos, others are just other files."""
        if dataset.key not in self.datasets:
            return
        for name in [name for name in self.videos if dataset_named(name) is not dataset]:
            places = list(map(str, self.videos.pop(name)))
            self.other_files += places
            self.unread += places
        self.datasets = {dataset.key: self.datasets[dataset.key]}

    def set_no_points(self, stored: Mapping[str, Copy], invalid: float | str | None) -> None:
        """Unless `--invalid` says otherwise, a stored video is read as its first build read it."""
        for_new = NoPoint(markers=OWN.key in self.datasets)
        for name, copies in self.videos.items():
            for i, copy in enumerate(copies):
                usual = stored[name].no_point if name in stored else None
                usual = usual or (copy.no_point if copy.slot else for_new)
                is_too_late = copy.slot and invalid == KEEP_ALL  # A store cannot bring them back.
                copies[i] = copy._replace(
                    no_point=usual if is_too_late else usual.with_option(invalid)
                )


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
