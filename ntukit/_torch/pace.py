"""Taking batches from a sampler at the moments at which torch's own loader would."""

from __future__ import annotations

import contextlib
import random
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ntukit._torch import draws

_QUIET_BATCHES, _QUIET_ITEMS = 2, 64  # torch's sampler with replacement draws 32 at a time.


class Paced:
    """A sampler that draws as it goes takes turns with the model, so its moments decide its order.

    Threads need batches sooner. They get them once the sampler has given some without drawing.
    The last is never early, since torch's samplers draw once more when they end.
    """

    def __init__(self, loader: Any, batches: Iterator[Any]) -> None:
        self._loader, self._batches, self._waiting = loader, batches, deque()  # type: ignore[var-annotated]
        self._taken, self._last, self._has_ended = 0, float("inf"), False
        self._quiet: list[int] | None = []  # The sizes of batches for which nothing was drawn.
        with contextlib.suppress(TypeError):  # A sampler need not have a length.
            self._last = len(loader.batch_sampler) - 1

    def _states(self) -> Any:
        _, keys, place, *_ = np.random.get_state()
        return draws.states_of(self._loader), keys[0], place, random.getstate()  # type: ignore[index]

    @property
    def _is_quiet(self) -> bool:
        sizes = self._quiet or []
        return len(sizes) >= _QUIET_BATCHES and sum(sizes) >= _QUIET_ITEMS

    def take_until(self, count: int) -> None:
        while self._taken < count and not self._has_ended:
            watched = self._taken and self._quiet is not None and not self._is_quiet
            before = self._states() if watched else None
            if (batch := next(self._batches, None)) is None:
                self._has_ended = True
                return
            self._waiting.append(items := list(batch))
            self._taken += 1
            if watched and self._quiet is not None:
                self._quiet = [*self._quiet, len(items)] if before == self._states() else None

    def batches(self, due: Callable[[], int]) -> Iterator[list[Any] | None]:
        """None while the next must wait. `due()` is how many torch would have taken by now."""
        while True:
            self.take_until(due())
            if not self._waiting and self._is_quiet and self._taken < self._last:
                self.take_until(self._taken + 1)
            if self._has_ended and not self._waiting:
                return
            yield self._waiting.popleft() if self._waiting else None
