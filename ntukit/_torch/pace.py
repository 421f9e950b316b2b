"""Taking batches from a sampler at the moments at which torch's own loader would."""

from __future__ import annotations

import contextlib
import random
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from torch.utils.data import RandomSampler, SubsetRandomSampler, WeightedRandomSampler
from torch.utils.data.distributed import DistributedSampler

from ntukit._core.errors import warn
from ntukit._torch import draws
from ntukit._torch.orders import is_plain

_OF_TORCH = RandomSampler, SubsetRandomSampler, WeightedRandomSampler, DistributedSampler
_QUIET_BATCHES, _QUIET_ITEMS = 2, 64
_TOO_EARLY = (
    "The sampler drew random numbers in the middle of a pass, and a few batches sooner than under "
    "torch's loader. If the model draws too, the order now differs from torch's. To keep it the "
    "same, let the sampler draw its whole order at once, or from a generator of its own."
)


def _draws_in_turns(sampler: Any) -> bool:
    is_one_shuffle = not sampler.replacement and len(sampler) <= len(sampler.data_source)
    return sampler.generator is not None and not is_one_shuffle


class Paced:
    """A sampler that draws as it goes takes turns with the model, so its moments decide its order.

    Threads need batches sooner. They get them from a sampler that is known or seen not to draw.
    The last is never early, since torch's samplers draw once more when they end.
    """

    def __init__(self, loader: Any, batches: Iterator[Any]) -> None:
        self._loader, self._batches, self._waiting = loader, batches, deque()  # type: ignore[var-annotated]
        self._taken, self._last, self._has_ended = 0, float("inf"), False
        self._quiet_batches = self._quiet_items = 0
        sampler = loader.batch_sampler.sampler if is_plain(loader.batch_sampler) else None
        self._is_known = type(sampler) in _OF_TORCH
        self._draws = type(sampler) is RandomSampler and _draws_in_turns(sampler)
        with contextlib.suppress(TypeError):  # A sampler need not have a length.
            self._last = len(loader.batch_sampler) - 1

    def _states(self) -> Any:
        _, keys, place, *_ = np.random.get_state()
        return draws.states_of(self._loader), keys[0], place, random.getstate()  # type: ignore[index]

    @property
    def _is_quiet(self) -> bool:
        is_seen = self._quiet_batches >= _QUIET_BATCHES and self._quiet_items >= _QUIET_ITEMS
        return (self._is_known or is_seen) and not self._draws

    def take_until(self, count: int, is_early: bool = False) -> None:
        while self._taken < count and not self._has_ended:
            is_watched = self._taken and not (self._draws or self._is_known)
            before = self._states() if is_watched else None
            if (batch := next(self._batches, None)) is None:
                self._has_ended = True
                return
            self._waiting.append(items := list(batch))
            self._taken += 1
            if is_watched:
                self._quiet_batches += 1
                self._quiet_items += len(items)
                self._draws = before != self._states()
                if self._draws and is_early:
                    warn(_TOO_EARLY)

    def batches(self, due: Callable[[], int]) -> Iterator[list[Any] | None]:
        """None while the next must wait. `due()` is how many torch would have taken by now."""
        while True:
            self.take_until(due())
            if not self._waiting and self._is_quiet and self._taken < self._last:
                self.take_until(self._taken + 1, is_early=True)
            if self._has_ended and not self._waiting:
                return
            yield self._waiting.popleft() if self._waiting else None
