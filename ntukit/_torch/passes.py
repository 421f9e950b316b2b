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
from ntukit._loading.epochs import check_class_numbers, check_state, identity_of
from ntukit._loading.loader import run_pass, split_into_batches
from ntukit._loading.window import DEFAULT_WINDOW, most_open
from ntukit._torch import draws
from ntukit._torch.clips import DatasetClips
from ntukit._torch.orders import WindowedBatches, is_sequential
from ntukit._torch.pace import Paced
from ntukit._torch.ranks import group_ranks

_BETWEEN_PASSES = {
    "seed": None,
    "opened": None,
    "start": None,
    "done": 0,
    "checksum": 0,
    "ended": False,
}
_KEYS = {*_BETWEEN_PASSES, "now", "kept_seed", "epochs", "rank", "identity", "pacing"}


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
        "kept_seed": loader._iterator,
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
        check_class_numbers(
            state.get("identity", {}).get("classes", []), fit["identity"]["classes"]
        )
        return
    check_state(state, _KEYS, **fit)
    of_sampler, of_dataset = state["epochs"]
    if of_sampler is not None:
        draws.sampler_of(loader).set_epoch(of_sampler)
    if of_dataset is not None and hasattr(clips.base, "_epoch"):
        clips.base._epoch.fill_(of_dataset)
    kept_seed = state["kept_seed"] if loader.persistent_workers else None
    vars(loader).update(_to_resume=dict(state), _iterator=kept_seed)


def _warning_of_draws(requests: Generator[Any]) -> Generator[Any]:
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
    """One pass, as the loader's `Order`. It draws what torch's own loader draws, and when."""

    def __init__(self, loader: Any, clips: DatasetClips) -> None:
        self._loader, self._clips, self._epoch = loader, clips, _epochs(loader, clips)[0]
        self._progress: dict[str, Any] = dict(_BETWEEN_PASSES)
        self._checksums: deque[int] = deque()  # of the batches under way
        self._batches: Iterator[Any] | None = None
        self._drawn: list[int] | Paced | None = None
        workers = loader.num_workers and loader.num_workers + loader._workers_left_out
        self._lead = workers * (loader.prefetch_factor or 2)  # what torch takes at `iter()`
        vars(loader)["_progress"] = self._progress
        if not loader._to_resume:
            self._open(draws.states_of(loader))
            if self._lead:
                self._draw(draws.states_of(loader))

    def _open(self, states: list[str]) -> None:
        """Persistent workers draw one seed for all passes. It lies where Lightning resets them."""
        loader = self._loader
        with draws.drawing(loader, states):
            if isinstance(loader._iterator, int):
                seed = int(make_keys(loader._iterator, np.array([-1]))[0] >> np.uint64(1))
            else:
                self._batches = iter(loader.batch_sampler)
                empty = torch.empty((), dtype=torch.int64, device="cpu")
                seed = int(empty.random_(generator=loader.generator))
        vars(loader)["_iterator"] = seed if loader.persistent_workers else None
        self._progress.update(seed=seed, opened=None if self._lead else states)

    def _draw(self, states: list[str]) -> None:
        loader, batches = self._loader, self._loader.batch_sampler
        self._progress.update(start=states, epochs=_epochs(loader, self._clips))
        with draws.drawing(loader, states):
            if isinstance(batches, WindowedBatches):
                self._drawn = batches.order().tolist()
            elif is_sequential(batches):
                self._drawn = [item for batch in batches for item in batch]
            else:
                is_anew = self._lead or self._batches is None  # With workers, torch begins twice.
                self._drawn = Paced(loader, iter(batches) if is_anew else self._batches)  # type: ignore[arg-type]
                self._drawn.take_until(self._progress["done"] + max(self._lead, 1))

    def begin_pass(self) -> tuple[Generator[Request], None]:
        loader, progress, epochs = self._loader, self._progress, _epochs(self._loader, self._clips)
        saved, states = vars(loader).pop("_to_resume", None), None
        if saved and saved["start"] and saved["epochs"] != epochs:
            saved = None  # The user has moved on to another epoch.
        if saved or epochs[0] != self._epoch:  # Lightning does both after `iter()`.
            self._batches = self._drawn = None
        if saved:
            states = saved["start"] or saved["now"]
            progress.update({key: saved[key] for key in ("seed", "opened", "done")})
            if saved["opened"]:
                with draws.drawing(loader, saved["opened"]):
                    self._batches = iter(loader.batch_sampler)
        if progress["seed"] is None:
            self._open(states or draws.states_of(loader))
            states = None
        if self._drawn is None:
            self._draw(states or draws.states_of(loader))
        progress["epochs"], requests = epochs, self._requests()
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
        request: Request = self._clips.base._request(items, lambda _: make_keys(seed, places))
        return request if isinstance(request.epoch, int) else request._replace(draw=seed)

    def _requests(self) -> Generator[Any]:
        """Those that are left. The ones that are done go into the checksum."""
        items, progress, loader = self._drawn, self._progress, self._loader
        if isinstance(items, Paced):
            requests = self._one_by_one(items)
            for request in itertools.islice(requests, progress["done"]):
                progress["checksum"] = _checksum(request.indices, progress["checksum"])
            return requests
        windowed, size = True, loader.batch_sampler.batch_size
        if not isinstance(loader.batch_sampler, WindowedBatches):
            needed = most_open(self._clips.videos(items))
            windowed = needed <= (loader.window_videos or DEFAULT_WINDOW)
        whole, first = self._request(items, 0), progress["done"] * size
        progress["checksum"], rest = _checksum(whole.indices[:first]), slice(first, None)
        return split_into_batches(self._clips.base._maker, whole.rows(rest), size, windowed)

    def _one_by_one(self, paced: Paced) -> Generator[Any]:
        first = 0
        for items in paced.batches(lambda: self._progress["done"] + self._lead + 1):
            yield None if items is None else self._request(items, first)
            first += len(items or ())

    def _checked(self, requests: Generator[Any]) -> Generator[Request]:
        checksum = self._progress["checksum"]
        with contextlib.closing(requests):
            for request in requests:
                if request is not None:
                    self._checksums.append(checksum := _checksum(request.indices, checksum))
                yield request

    def count_batch(self) -> None:
        self._progress.update(done=self._progress["done"] + 1, checksum=self._checksums.popleft())

    def run(self, feed: Any) -> Generator[Any]:
        yield from run_pass(self, feed)
        self._progress["ended"] = True
