"""Making a batch of tensors from clip indices."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Callable, Dict

import numpy as np
import torch

from ntukit._core import options
from ntukit._core.arrays import Array
from ntukit._core.random import make_keys, text_key
from ntukit._sampling.engine import Engine, PlannedBatch
from ntukit._store.held import HeldVideo

Batch = Dict[str, torch.Tensor]
Transform = Callable[[Array, np.random.Generator], Any]

_VIEW_KEYS = ("points", "points2")
_TRANSFORM = text_key("transform")


def check_transform(transform: Transform | None) -> Transform | None:
    if transform is not None and not callable(transform):
        options.refuse("transform", transform, "None or a function of (clip, rng)")
    return transform


@dataclasses.dataclass
class BatchMaker:
    engine: Engine
    transform: Transform | None = None

    def __post_init__(self) -> None:
        self.labels = self.engine.catalog.table["label"][self.engine.videos]

    def task(
        self,
        indices: Array,
        epoch: int | Array,
        valid: Array | None = None,
        held: Mapping[int, HeldVideo] | None = None,
        pin: bool = False,
    ) -> Callable[[], Batch]:
        """Do a batch's Python work now, and return the rest for any thread to run."""
        job = self.engine.prepare(indices, epoch, held=held)
        positions = job.positions
        columns = {
            "label": self.labels[positions],
            "video": positions,
            "start": job.rows.frames[:, 0].copy(),
            "valid": np.ones(len(indices), bool) if valid is None else valid.copy(),
        }
        rest = {key: torch.from_numpy(column) for key, column in columns.items()}
        if pin:
            rest = {key: tensor.pin_memory() for key, tensor in rest.items()}
        if self.transform is not None:
            return functools.partial(self._run_transformed, job, rest, self.transform, pin)
        out = _empty(self.engine.outputs(job)["points"].shape, pin)
        batch = {**dict(zip(_VIEW_KEYS, out)), **rest}
        return functools.partial(self._run, job, out.numpy(), batch)

    def _run(self, job: PlannedBatch, out: Array, batch: Batch) -> Batch:
        self.engine.run(job, {"points": out})
        return batch

    def _run_transformed(
        self, job: PlannedBatch, rest: Batch, transform: Transform, pin: bool
    ) -> Batch:
        views = {}
        all_keys = make_keys(_TRANSFORM, job.rows.keys).T.tolist()
        for name, clips, keys in zip(_VIEW_KEYS, self.engine.run(job)["points"], all_keys):
            results = list(map(transform, clips, map(np.random.default_rng, keys)))
            if any(result is None for result in results):
                options.refuse("transform", transform, "a function that returns the clip")
            points = torch.from_numpy(np.stack(results).astype(np.float32, copy=False))
            views[name] = points.pin_memory() if pin else points
        return {**views, **rest}


def _empty(shape: tuple[int, ...], pin: bool) -> torch.Tensor:
    if pin:
        return torch.empty(shape, dtype=torch.float32, device="cpu", pin_memory=True)
    return torch.from_numpy(np.empty(shape, np.float32))  # NumPy asks for huge pages; torch not.
