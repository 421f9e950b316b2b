"""How much of a store is floor."""

from __future__ import annotations

from typing import Any

import numpy as np

from ntukit._core.camera import points_of
from ntukit._core.errors import OptionError
from ntukit._core.text import progress_bar
from ntukit._sampling.batches import BatchMaker
from ntukit._sampling.config import ClipConfig
from ntukit._sampling.kernels.filter import frames_to_fit
from ntukit._sampling.kernels.floor import FLOOR_TOP_M
from ntukit._sampling.plan import Request, StorePlan
from ntukit._store.catalog import Catalog

_MOST_VIDEOS = 1000


def estimate_floors(catalog: Catalog) -> dict[str, Any]:
    """From a few frames each, of all videos or of a random thousand."""
    if catalog.spec.xyz:
        raise OptionError(f"--floor needs depth, and {catalog.path} is an xyz store.")
    videos = np.random.default_rng(0).permutation(np.flatnonzero(catalog.points))[:_MOST_VIDEOS]
    names = [catalog.names[video] for video in np.sort(videos)]
    config = ClipConfig(frames_per_clip=1, num_points=1, frame_sampling="segments", level=True)
    maker = BatchMaker(StorePlan(catalog, config, names, train=False, seed=0))
    rule: Any = maker.pipeline.filter
    on_floor, total, without = 0, 0, []
    with progress_bar("finding floors", len(names)) as bar:
        for clip, video in enumerate(maker.plan.videos.tolist()):
            maker.points(Request(np.array([clip]), 0), view=0)  # Fits its floor.
            floor, (part, slot) = rule.floors[video], catalog.locate(video)
            for t in frames_to_fit(part.frame_table(slot)[:, 0]):
                heights = points_of(part.frame(slot, t), rule.metric) @ floor[:3] + floor[3]  # type: ignore[arg-type]
                on_floor, total = on_floor + (heights <= FLOOR_TOP_M).sum(), total + len(heights)
            if not floor[:3].any():
                without.append(catalog.names[video])
            bar.update()
    return {"videos": len(names), "share": float(on_floor / max(total, 1)), "none_found": without}
