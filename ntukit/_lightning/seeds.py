"""The seed of a DataModule that was given none."""

from __future__ import annotations

import os

from ntukit._core.random import make_keys


def _global_seed() -> int | None:
    """`seed_everything` leaves it here, for the ranks that a Trainer starts."""
    text = os.environ.get("PL_GLOBAL_SEED")
    return int(text) if text else None


class FollowedSeed:
    """Follows `seed_everything`, whether that is called before the DataModule is made or after."""

    def __init__(self) -> None:
        self._last_seen = _global_seed()
        self._is_taken = False

    def take_new(self) -> int | None:
        """The seed to use from now on, or None if the one that was taken last still holds."""
        before, now = self._last_seen, _global_seed()
        is_first = not self._is_taken
        self._last_seen, self._is_taken = now, True
        if not is_first:
            return None if now == before else now
        if before is None or now is None or now == before:
            return now or before or 0
        # Either call may be the one that differs between runs, so both count.
        return int(make_keys(before, now)) % 2**32
