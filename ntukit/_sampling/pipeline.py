"""A config as the arguments of the kernel in `stages.py`, and the named arrays that it fills."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ntukit._core.arrays import Array
from ntukit._sampling.config import ClipConfig
from ntukit._sampling.decode import Depth, make_cache
from ntukit._sampling.finish import finish_of, jitter_of
from ntukit._sampling.pick import make_scratch
from ntukit._sampling.stages import Rows, sample_clips
from ntukit._store.catalog import Sizes, Tables
from ntukit._store.fetch import make_fetcher
from ntukit._store.native import Decompressor


class Output(NamedTuple):
    """One of the named arrays that the stages fill. Its first axis is the view."""

    shape: tuple[int, ...]
    dtype: str


def by_view(outputs: Mapping[str, Any]) -> dict[str, Any]:
    """One entry for each view of each output. A second view's keys end in 2."""
    return {
        key + ("2" if view else ""): values[view]
        for key, values in outputs.items()
        for view in range(len(values))
    }


class Workspace:
    """One thread's buffers."""

    def __init__(self, sizes: Sizes, config: ClipConfig, xyz: bool, cache_bytes: int) -> None:
        self.sizes, self._decompressor = sizes, Decompressor()
        self.fetcher = make_fetcher(sizes, self._decompressor)
        self.cache = make_cache(cache_bytes, sizes.video_frames, sizes.frame_points, xyz)
        self.scratch = make_scratch(config.num_points, sizes.frame_points)


class Pipeline:
    """The stages of one config, for depth or, where that is None, for clouds times `xyz_scale`."""

    def __init__(
        self, config: ClipConfig, train: bool, depth: Depth | None, xyz_scale: float = 1.0
    ) -> None:
        self._config, self._depth = config, depth
        self._xyz_scale = None if depth else xyz_scale
        self._farthest = config.point_sampling == "farthest" or None
        self._finish, self._jitter = finish_of(config, train), jitter_of(config, train)

    def workspace(self, sizes: Sizes, cache_bytes: int) -> Workspace:
        return Workspace(sizes, self._config, self._depth is None, cache_bytes)

    def outputs(self, rows: Rows) -> dict[str, Output]:
        clips, views = rows.keys.shape
        points = views, clips, self._config.frames_per_clip, self._config.num_points
        return {"points": Output((*points, 3), "float32")}

    def allocate(self, rows: Rows) -> dict[str, Array]:
        return {key: np.empty(*output) for key, output in self.outputs(rows).items()}

    def run(self, rows: Rows, tables: Tables, work: Workspace, out: Mapping[str, Array]) -> int:
        """Fill the outputs without the GIL. Return the first damaged clip, or NOTHING."""
        points = out["points"]
        return sample_clips(
            rows,
            tables,
            self._depth,
            self._xyz_scale,
            self._farthest,
            self._finish,
            self._jitter,
            work.fetcher,
            work.cache,
            work.scratch,
            points.reshape(*points.shape[:3], 3, self._config.num_points),
        )
