"""The passes of `ntukit.DataLoader` in its samplers' order, and the state that resumes one.

A state holds no order. It holds what the order was drawn from, and a checksum of the batches so
far. Checkpoints hold its keys, so they never change.
"""

from __future__ import annotations

import contextlib
import itertools
import traceback
import zlib
from collections import deque
from collections.abc import Generator, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from ntukit._core.errors import warn
from ntukit._core.random import make_keys
from ntukit._loading.batches import Request
from ntukit._loading.epochs import check_state, identity_of
from ntukit._loading.loader import run_pass, split_into_batches
from ntukit._loading.window import DEFAULT_WINDOW, most_open
from ntukit._torch import draws
from ntukit._torch.clips import DatasetClips
from ntukit._torch.orders import WindowedBatches, is_sequential
from ntukit._torch.ranks import group_ranks

_BETWEEN_PASSES = {"seed": None, "start": None, "done": 0, "checksum": 0, "ended": False}
_KEYS = {*_BETWEEN_PASSES, "now", "epochs", "rank", "identity", "pacing"}


def _epochs(loader: Any, clips: DatasetClips) -> list[int | None]:
    """What `set_epoch` has told the sampler and the dataset."""
    sampler, of_dataset = draws.sampler_of(loader), getattr(clips.base, "_epoch", None)
    of_sampler = getattr(sampler, "epoch", None) if hasattr(sampler, "set_epoch") else None
    return [None if each is None else int(each) for each in (of_sampler, of_dataset)]


def _rank(loader: Any) -> int:
    return int(getattr(draws.sampler_of(loader), "rank", group_ranks().rank))


def _checksum(indices: Any, before: int = 0) -> int:
    return zlib.crc32(np.asarray(indices, "<i8").tobytes(), before)


def _fit(loader: Any, clips: DatasetClips) -> dict[str, Any]:
    plan, sampler, batches = clips.base._maker.plan, draws.sampler_of(loader), loader.batch_sampler
    items = clips.base._clips(clips.in_base(np.arange(len(loader.dataset))))
    described = f"{len(items)}, checksum {_checksum(items):08x}"
    pacing = {
        "sampler": type(sampler).__name__,
        "batch_size": getattr(batches, "batch_size", None),
        "drop_last": getattr(batches, "drop_last", None),
        "window_videos": loader.window_videos,
        "ranks": getattr(sampler, "num_replicas", None),
        "the sampler's shuffle": getattr(sampler, "shuffle", None),
        "the sampler's seed": getattr(sampler, "seed", None),
        "generators": len(draws.generators_of(loader)) - 1,
    }
    return {
        "identity": {**identity_of(plan), "train": plan.train, "items": described},
        "pacing": {key: value if value is None else str(value) for key, value in pacing.items()},
    }


def saving_trainer() -> Any:
    """The Lightning Trainer that is writing a checkpoint now. It tells a loader nothing."""
    callers = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(None))
    return next((each for each in callers if "fit_loop" in getattr(each, "__dict__", ())), None)


def has_ended_epoch(trainer: Any, loader: Any) -> bool:
    """It never asks past the last batch, and `limit_train_batches` stops it sooner."""
    combined = getattr(trainer and trainer.fit_loop, "_combined_loader", None)
    if not any(each is loader for each in getattr(combined, "flattened", ())):
        return False
    trained = trainer.fit_loop.epoch_loop.batch_progress.current.processed
    return bool(trained >= trainer.num_training_batches)


def save(loader: Any, clips: DatasetClips) -> dict[str, Any]:
    if loader._to_resume:
        return dict(loader._to_resume)
    progress = loader._progress or _BETWEEN_PASSES
    if progress["ended"] or has_ended_epoch(saving_trainer(), loader):
        progress = {**_BETWEEN_PASSES, "ended": True}
    here: Any = {
        "now": draws.states_of(loader),
        "epochs": _epochs(loader, clips),
        "rank": _rank(loader),
    }
    with contextlib.suppress(TypeError):  # A sampler need not have a length.
        here["is_last"] = progress["done"] == len(loader)
    return {**here, **progress, **_fit(loader, clips)}


def restore(loader: Any, clips: DatasetClips, state: Mapping[str, Any]) -> None:
    """After a whole pass, nothing depends on the data, and a run may go on with other settings."""
    fit = _fit(loader, clips)
    is_whole = state.get("ended") or state.get("is_last")
    if is_whole and fit != {key: state.get(key) for key in fit}:
        return
    check_state(state, _KEYS, **fit)
    of_sampler, of_dataset = state["epochs"]
    if of_sampler is not None:
        draws.sampler_of(loader).set_epoch(of_sampler)
    if of_dataset is not None and hasattr(clips.base, "_epoch"):
        clips.base._epoch.fill_(of_dataset)
    vars(loader)["_to_resume"] = dict(state)


def _warning_of_draws(requests: Generator[Request]) -> Generator[Request]:
    """A sampler that draws for each batch takes turns with the model, which no state can repeat."""
    with contextlib.closing(requests):
        before = torch.get_rng_state()
        for request in requests:
            if not torch.equal(before, torch.get_rng_state()):
                warn(
                    "The loader cannot resume exactly: its sampler draws from torch's generator "
                    "for each batch, so the rest of this pass has other clips. Let it draw the "
                    "whole order at once, or give it a `generator` attribute of its own."
                )
                yield request
                yield from requests
                return
            yield request
            before = torch.get_rng_state()


class SamplerPass:
    """One pass, as the loader's `Order`."""

    def __init__(self, loader: Any, clips: DatasetClips) -> None:
        self._loader, self._clips = loader, clips
        self._progress: dict[str, Any] = dict(_BETWEEN_PASSES)
        self._checksums: deque[int] = deque()  # of the batches under way
        vars(loader)["_progress"] = self._progress
        if not loader._to_resume:
            # torch draws this too, at this point, so a seed gives the order that it gives there.
            self._progress["seed"] = draws.draw_seed(loader, draws.states_of(loader))

    def begin_pass(self) -> tuple[Generator[Request], None]:
        loader, progress, epochs = self._loader, self._progress, _epochs(self._loader, self._clips)
        saved, states = vars(loader).pop("_to_resume", None), draws.states_of(loader)
        if saved and saved["start"] and saved["epochs"] != epochs:
            saved = None  # The user has moved on to another epoch.
        if saved:
            states = saved["start"] or saved["now"]
            progress.update(seed=saved["seed"], done=saved["done"])
        if progress["seed"] is None:
            progress["seed"], states = draws.draw_seed(loader, states), draws.states_of(loader)
        progress.update(start=states, epochs=epochs)
        with draws.drawing(loader, states):
            requests = self._order()
        if saved and saved["start"]:
            draws.carry_on_from(loader, saved["now"][0])
            if saved["rank"] == _rank(loader) and saved["checksum"] != progress["checksum"]:
                warn(
                    "The loader cannot resume exactly: its sampler now gives another order. It "
                    f"goes on from batch {saved['done']:,} of that order, so some clips come twice "
                    "in this pass, and some never. Let the sampler draw from torch's generator."
                )
            requests = _warning_of_draws(requests)
        return self._checked(requests), None

    def _request(self, items: Any, first: int) -> Request:
        """Its stand-ins for the epoch follow a clip's place in its pass, whatever threads do."""
        seed, places = self._progress["seed"], np.arange(first, first + len(items))
        items = self._clips.in_base(items)
        return self._clips.base._request(items, lambda _: make_keys(seed, places))

    def _order(self) -> Generator[Request]:
        """Draw the order now, and pass over the batches that are done."""
        batches, progress = self._loader.batch_sampler, self._progress
        if isinstance(batches, WindowedBatches):
            items, windowed = batches.order().tolist(), True
        elif is_sequential(batches):
            items = [item for batch in batches for item in batch]
            window = self._loader.window_videos or DEFAULT_WINDOW
            windowed = most_open(self._clips.videos(items)) <= window
        else:
            requests = self._one_by_one(batches)
            for request in itertools.islice(requests, progress["done"]):
                progress["checksum"] = _checksum(request.indices, progress["checksum"])
            return (each for each in itertools.chain(list(itertools.islice(requests, 1)), requests))
        whole, first = self._request(items, 0), progress["done"] * batches.batch_size
        progress["checksum"], rest = (
            _checksum(whole.indices[:first]),
            whole.rows(slice(first, None)),
        )
        return split_into_batches(self._clips.base._maker, rest, batches.batch_size, windowed)

    def _one_by_one(self, batches: Any) -> Iterator[Request]:
        first = 0
        for items in map(list, batches):
            yield self._request(items, first)
            first += len(items)

    def _checked(self, requests: Generator[Request]) -> Generator[Request]:
        checksum = self._progress["checksum"]
        with contextlib.closing(requests):
            for request in requests:
                self._checksums.append(checksum := _checksum(request.indices, checksum))
                yield request

    def count_batch(self) -> None:
        self._progress.update(done=self._progress["done"] + 1, checksum=self._checksums.popleft())

    def run(self, feed: Any) -> Generator[Any]:
        yield from run_pass(self, feed)
        self._progress["ended"] = True
