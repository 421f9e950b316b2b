"""The legacy `index_map`: a (video index, start) pair for each clip."""

from __future__ import annotations

from typing import Any, Sequence, Tuple

import numpy as np

from ntukit._core import options
from ntukit._core.arrays import Array
from ntukit._core.errors import OptionError
from ntukit._sampling.plan import StorePlan
from ntukit._sampling.sampler import check_indices


class IndexMap(Sequence[Tuple[int, int]]):
    """The pairs of all a plan's clips, worked out on demand."""

    def __init__(self, plan: StorePlan) -> None:
        self._plan = plan

    def __len__(self) -> int:
        return len(self._plan)

    def __getitem__(self, index: Any) -> Any:
        many = isinstance(index, slice)
        indices = check_indices(range(len(self))[index] if many else [index], len(self))
        clips = self._plan.clips_at(indices, 0)
        pairs = list(zip(clips.positions.tolist(), clips.frames[:, 0].tolist()))
        return pairs if many else pairs[0]

    def __iter__(self) -> Any:
        return (pair for at in range(0, len(self), 4096) for pair in self[at : at + 4096])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)


def clip_numbers(plan: StorePlan, pairs: Sequence[tuple[int, int]]) -> Array:
    """The plan's numbers for some pairs."""
    if plan.config.clips_per_video or plan.config.frame_sampling != "step":
        raise OptionError("index_map cannot be assigned with clips_per_video or with segments.")
    table, counts = np.asarray(pairs).reshape(-1, 2), plan.counts
    if table.size and table.dtype.kind not in "iu":
        options.refuse("index_map[0]", pairs[0], "a pair of integers")
    videos, starts = table.astype(np.int64).T
    places, between = np.divmod(starts, plan.config.clip_stride)
    known = (videos >= 0) & (videos < len(counts))
    known[known] = places[known] < counts[videos[known]]
    for row in np.flatnonzero(~known | (places < 0) | (between > 0))[:1]:
        options.refuse(f"index_map[{row}]", pairs[row], "the video index and the start of a clip")
    return np.asarray((counts.cumsum() - counts)[videos] + places)
