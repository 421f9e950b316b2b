"""A user's own recordings, whose labels, subjects and sides come from a table."""

from __future__ import annotations

import dataclasses
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ntukit._datasets.dataset import Dataset, Protocol
from ntukit._datasets.table import VideoTable

OWN = Dataset(
    key="table",
    title="a table's recordings",
    pattern=re.compile("(?!)"),  # Their names are free, and say nothing.
    spell=str,
    example="",
    class_names=[],
    protocols={"table": Protocol(lambda table: table["split"], None, {})},
    preset="default",
    units={"m": 0.001},
    cameras={},
)


@dataclasses.dataclass
class TableRows:
    """What tables have said of each video: its `path`, its `label` and any optional columns.

    Labels are all whole numbers, or all class names. A name's number is its place in `classes`.
    """

    videos: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    classes: list[str] = dataclasses.field(default_factory=list)

    def updated(self, new: Mapping[str, Mapping[str, Any]]) -> TableRows:
        """With a table's rows added or corrected. A class keeps its number, also when renamed."""
        videos = {**self.videos}
        for name, row in new.items():
            videos[name] = {**videos.get(name, {}), **row}
        labels = {row["label"] for row in videos.values()}
        if len({type(label) for label in labels}) > 1:
            raise ValueError("the store would have both whole numbers and class names as labels")
        if not any(isinstance(label, str) for label in labels):
            return TableRows(videos, [])
        became = defaultdict(set)
        for name, row in self.videos.items():
            became[row["label"]].add(videos[name]["label"])
        classes = list(self.classes)
        for number, old in enumerate(self.classes):
            if old not in labels and len(became[old]) == 1 and became[old].isdisjoint(classes):
                (classes[number],) = became[old]
        return TableRows(videos, classes + sorted(labels - set(classes)))

    def only(self, names: Iterable[str]) -> TableRows:
        return TableRows({name: self.videos[name] for name in names}, self.classes)

    def class_names(self) -> list[str]:
        if self.classes:
            return list(self.classes)
        return [str(n) for n in range(max(row["label"] for row in self.videos.values()) + 1)]

    def classes_spelt_alike(self) -> list[str]:
        """Groups of classes in use that differ only in letter case, width or punctuation."""
        groups, used = defaultdict(list), {row["label"] for row in self.videos.values()}
        for name in filter(used.__contains__, self.classes):
            letters = re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())
            groups[letters].append(name)
        return [" and ".join(map(repr, names)) for names in groups.values() if len(names) > 1]

    def tabulate(self, names: list[str]) -> VideoTable:
        rows, numbers = [self.videos[name] for name in names], _places(self.classes)
        columns = {
            "label": np.array([numbers.get(row["label"], row["label"]) for row in rows], np.int64),
            "subject": np.array([row.get("subject", "") for row in rows], object),
            "split": np.array([row.get("split", "") for row in rows], object),
        }
        return VideoTable(names, columns)


def _places(items: list[str]) -> dict[str, int]:
    return {item: place for place, item in enumerate(items)}


class LabelledNames(list):  # type: ignore[type-arg]
    """Names that bring their labels to `VideoAccuracy`. They are pickled as a plain list."""

    def __init__(self, table: VideoTable) -> None:
        super().__init__(table.names)
        self.labels = dict(zip(table.names, table["label"].tolist()))

    def _holding(self, names: list[str]) -> LabelledNames:
        other = LabelledNames.__new__(LabelledNames)
        other[:], other.labels = names, self.labels
        return other

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return self._holding(found) if isinstance(index, slice) else found

    def copy(self, _memo: object = None) -> LabelledNames:
        return self._holding(self)

    __copy__ = __deepcopy__ = copy

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)
