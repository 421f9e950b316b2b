"""Making a batch of named arrays from clip indices."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any, Callable, Dict, NamedTuple

import numpy as np

from ntukit._core import options
from ntukit._core.arrays import Array, as_array
from ntukit._core.pickled import Unnamed
from ntukit._core.random import make_keys, text_key
from ntukit._loading.preload import Preloaded
from ntukit._sampling.engine import Engine
from ntukit._sampling.pipeline import Output, by_view
from ntukit._sampling.plan import PlannedBatch
from ntukit._store.held import HeldVideo
from ntukit._store.origins import Origins

Batch = Dict[str, Any]
Transform = Callable[[Array, np.random.Generator], Any]

_TRANSFORM = text_key("transform")


class Request(NamedTuple):
    """The clips of one batch, or of a whole pass."""

    indices: Array
    epoch: int | Array  # one for all, or one for each
    valid: Array | None = None  # false for padding; None if there is none
    draw: int | None = None  # the epoch of shared points, if `epoch` has only stand-ins
    held: Mapping[int, HeldVideo] | None = None  # their videos, for another process
    origins: Origins | None = None  # where a window holds them
    planned: PlannedBatch | None = None

    def rows(self, rows: slice) -> Request:
        epoch = self.epoch if isinstance(self.epoch, int) else self.epoch[rows]
        valid = None if self.valid is None else self.valid[rows]
        return Request(self.indices[rows], epoch, valid, self.draw)


class Memory:
    """What a batch's entries are made of: NumPy arrays, unless a subclass says otherwise."""

    def empty(self, output: Output) -> tuple[Any, Array]:
        """A new entry, and the array through which a kernel fills it."""
        array = np.empty(*output)
        return self.adopt(array), array

    def adopt(self, array: Array) -> Any:
        """An entry with this content. Any thread may call this."""
        return array


def check_transform(transform: Transform | None) -> Transform | None:
    if transform is not None and not callable(transform):
        options.refuse("transform", transform, "None or a function of (clip, rng)")
    return transform


class BatchMaker(Unnamed):
    """An engine, with a user's transform and with the videos that are preloaded for it."""

    def __init__(
        self, engine: Engine, transform: Transform | None = None, preloaded: Sequence[Any] = ()
    ) -> None:
        self.engine, self.plan, self.transform = engine, engine.plan, transform
        self.preloaded: list[Preloaded] = list(preloaded)

    def block_with(self, videos: Array) -> Preloaded | None:
        blocks = (block for block in self.preloaded if block.covers(self.plan.needs(videos)))
        return next(blocks, None)

    def planned(self, request: Request) -> PlannedBatch:
        planned = self.plan.batch(request.indices, request.epoch, draw=request.draw)
        if request.valid is not None:
            planned.columns["valid"][:] = request.valid
        return planned

    def task(self, request: Request, memory: Memory) -> Callable[[], Batch]:
        """Do a batch's Python work now, and return the rest for any thread to run."""
        pipeline, origins = self.engine.pipeline, request.origins
        pipeline.check_size(len(request.indices))
        planned = request.planned or self.planned(request)
        rows, readers = planned.rows, 1
        if origins is None:
            block = None if request.held else self.block_with(rows.video)
            readers = 1 if block else self.plan.catalog.readers
            origins = Origins(rows.video, block.held(rows.video) if block else request.held)
        self.plan.load(
            rows.video, readers
        )  # Another thread would wait for the GIL after each read.
        rest = {key: memory.adopt(column) for key, column in planned.columns.items()}

        def run_transformed(transform: Transform) -> Batch:
            outputs = self.engine.run(planned, pipeline.allocate(rows, tubes=False), origins)
            keys = make_keys(_TRANSFORM, rows.keys).T
            outputs["points"] = _apply(transform, outputs["points"], keys)
            outputs.update(pipeline.tubes_of(outputs["points"]))
            return {**{key: memory.adopt(array) for key, array in by_view(outputs).items()}, **rest}

        if self.transform is not None:
            return functools.partial(run_transformed, self.transform)
        entries, arrays = {}, {}
        for key, output in pipeline.outputs(rows).items():
            entries[key], arrays[key] = memory.empty(output)
        batch = {**by_view(entries), **rest}
        return lambda: self.engine.run(planned, arrays, origins) and batch


def _apply(transform: Transform, clips: Array, keys: Array) -> Array:
    """A transform's results for (views, clips) clips, as one array."""
    results = []
    for at in np.ndindex(*keys.shape):
        try:
            result = transform(clips[at], np.random.default_rng(int(keys[at])))
        except StopIteration as error:  # Any loop above would take it for the end of the data.
            raise RuntimeError(f"The transform {transform!r} raised StopIteration.") from error
        results.append(_as_clip(result, transform))
    if len(shapes := {result.shape for result in results}) > 1:
        rule = f"a function that gives all clips one shape, and it gave {sorted(shapes)}"
        options.refuse("transform", transform, rule)
    return np.stack(results).reshape(*keys.shape, *results[0].shape) if results else clips


def _as_clip(result: Any, transform: Transform) -> Array:
    if result is not None and not isinstance(result, Mapping):
        # A tuple of clips would pass for one clip with another axis.
        is_several = isinstance(result, tuple) and any(np.ndim(item) > 2 for item in result)
        with contextlib.suppress(ValueError, TypeError):
            if not is_several and (clip := as_array(result)).dtype.kind in "buif":
                return clip.astype(np.float32, order="C", copy=False)
    rule = f"a function that returns the clip as one array, and it gave a {type(result).__name__}"
    options.refuse("transform", transform, rule)
