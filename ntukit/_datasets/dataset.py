"""What ntukit needs to know of a dataset, and of each of its videos apart from the frames."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.camera import Camera
from ntukit._core.errors import OptionError


@dataclasses.dataclass(frozen=True)
class VideoTable:
    """One row per video. A dataset fills the columns, and nothing else takes a name apart.

    Every table has `label` and `subject`. The other columns are for its dataset's protocols.
    """

    names: list[str]
    columns: dict[str, Array]

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, column: str) -> Array:
        return self.columns[column]

    def take(self, rows: Sequence[int] | Array) -> VideoTable:
        """These rows, in this order. They may repeat."""
        chosen = np.asarray(rows, np.int64)
        names = [self.names[row] for row in chosen.tolist()]
        return VideoTable(names, {key: values[chosen] for key, values in self.columns.items()})

    def only(self, names: Iterable[str]) -> VideoTable:
        """The rows that have one of these names."""
        wanted = set(names)
        return self.take([row for row, name in enumerate(self.names) if name in wanted])


class Protocol(NamedTuple):
    """A rule that puts each video on a side."""

    sides: Callable[[VideoTable], Array]  # each row's side, or "" for none
    num_classes: int | None  # None: those of the store
    published: dict[str, int]  # videos on each side of the whole dataset


@dataclasses.dataclass(frozen=True)
class Dataset:
    key: str  # as a manifest calls it
    title: str
    pattern: re.Pattern[str]  # of a name, with a named group of digits for each column
    spell: Callable[[str], str]  # gives a name its usual letter case
    example: str
    class_names: list[str]
    protocols: dict[str, Protocol]
    preset: str  # the config that suits it
    units: dict[str, float]  # of z in its legacy files, per step of depth; depth maps get the first
    cameras: dict[str, Camera]  # those found in such files; likewise
    sensor: Camera | None = None  # gives true metres; None if its depth has no known unit
    frame_shape: tuple[int, int] = (0, 0)
    loader_scale: float = 1.0  # Its legacy loader multiplies whatever is in a file by this.
    array_keys: tuple[str, ...] = ()  # of the video in such a file
    file_suffix: str = ""  # between the name and the ending of such a file
    # Whether a file holds a video, given the video's name, the file's stem and ending in lower
    # case, and whether there is a --key.
    is_video_file: Callable[[str, str, str, bool], bool] = lambda *_: False

    @property
    def camera_names(self) -> list[str]:
        """As a manifest calls them. "own" is the user's."""
        return list(self.cameras) or ["own"]

    @property
    def array_key(self) -> str:
        return next(iter(self.array_keys), "data")

    def has_camera(self, shape: tuple[int, ...]) -> bool:
        """Whether depth maps of this size get its camera. A user's own always do."""
        return not self.cameras or shape == self.frame_shape

    def find_name(self, text: str) -> str | None:
        """The video name inside a file or folder name."""
        match = self.pattern.search(text)
        return self.spell(match.group()) if match else None

    def tabulate(self, names: Iterable[str]) -> VideoTable:
        """The table that these names spell out. A label is the action's number less one."""
        names, keys = list(names), list(self.pattern.groupindex)
        numbers = np.empty((len(names), len(keys)), np.int64)
        for row, name in enumerate(names):
            match = self.pattern.fullmatch(name) if isinstance(name, str) else None
            if match is None:
                raise OptionError(
                    f"{name!r} is not an {self.title} video name, such as {self.example}"
                )
            numbers[row] = tuple(map(int, match.groups()))
        columns = dict(zip(keys, numbers.T))
        return VideoTable(names, {**columns, "label": columns["action"] - 1})
