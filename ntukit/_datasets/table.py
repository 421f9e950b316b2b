"""The video table: what is known of each video apart from its frames."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np

from ntukit._core.arrays import Array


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
