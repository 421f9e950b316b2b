"""The engine joins a batch's three steps: plan its clips, fetch their bytes, and make them."""

from __future__ import annotations

from typing import Any

import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.pickled import Unnamed
from ntukit._jit.jit import as_c_function
from ntukit._sampling.config import ClipConfig
from ntukit._sampling.kernels.stages import ALL_FILTERED, DAMAGED
from ntukit._sampling.pipeline import Pipeline, VideoForm, depth_form
from ntukit._sampling.plan import PlannedBatch, StorePlan
from ntukit._store.catalog import Catalog
from ntukit._store.codec.inflate import inflate_plain
from ntukit._store.files.native import safe_from_ctrl_c
from ntukit._store.held import Downloads, Wholes
from ntukit._store.origins import Origins
from ntukit._store.video import camera_for

DEFAULT_CACHE_MB = 64


def _form_of(catalog: Catalog, config: ClipConfig) -> VideoForm:
    spec, camera = catalog.spec, camera_for(catalog, config.camera)
    if camera is None:
        return VideoForm(len(catalog.names), None, spec.dataset.loader_scale)
    step_mm, videos = spec.settings.depth_step_mm, len(catalog.names)
    return depth_form(videos, camera, spec.grid.shape, spec.unit_mm, step_mm, spec.dataset)


class Engine(Unnamed):
    """The sampler without its argument checks, for the package's own loaders."""

    def __init__(self, plan: StorePlan, cache_mb: int = DEFAULT_CACHE_MB) -> None:
        self.plan, self.cache_mb, form = plan, cache_mb, _form_of(plan.catalog, plan.config)
        self.pipeline = Pipeline(plan.config, plan.train, form, cache_mb)
        self._downloads = Downloads(plan.catalog, plan.needs)
        self._wholes = Wholes(plan.catalog)

    def __setstate__(self, old: dict[str, Any]) -> None:
        plan = StorePlan(*(old[key] for key in ("catalog", "config", "names", "train", "seed")))
        Engine.__init__(self, plan, old["_cache_bytes"] // 10**6)

    def prepare(self, indices: Array, epoch: int | Array, view: int | None = None) -> PlannedBatch:
        self.pipeline.check_size(len(indices))
        return self.plan.batch(indices, epoch, view)

    def run(
        self, batch: PlannedBatch, out: Any = None, origins: Origins | None = None
    ) -> dict[str, Array]:
        """Fill the pipeline's outputs, or new arrays for them. Any thread may call this."""
        catalog, rows, first = self.plan.catalog, batch.rows, 0
        out, origins = out or self.pipeline.allocate(rows), origins or Origins(rows.video)
        skeletons = self.plan.load(rows.video)
        while True:
            some = origins.open(catalog, first, self._downloads, self._wholes)
            with safe_from_ctrl_c():
                found = origins.table, some, catalog.tables, catalog.largest
                status, row = self.pipeline.run(rows, *found, out, skeletons)
            if status == ALL_FILTERED:
                raise self.pipeline.all_filtered(catalog.names[rows.video[row]])
            if status == DAMAGED:
                first = row
                if not origins.widen(row, self._wholes):
                    origins.explain(catalog, row)
            elif (first := some.stop) == len(rows.video):
                return dict(out)

    def compile(self) -> None:
        """Compile the kernels now, so that processes forked later need not each do it."""
        self.run(self.prepare(np.empty(0, np.int64), 0))
        as_c_function(inflate_plain)
