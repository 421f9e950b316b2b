"""Times in files' names."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

_DATE, _MINUTES = r"20\d\d[-_.]?\d\d[-_.]?\d\d[-_T ]", r"[0-5]\d"
CLOCK = (
    rf"(?:{_DATE}\d\d[-_.:]\d\d[-_.:]\d\d(?:[-_.,]\d+)?|{_DATE}\d{{6}}[-_.,]\d+"
    rf"|\d\d[-.:]\d\d[-.:]\d\d[-_.,]\d+|[0-2]\d_?{_MINUTES}_?{_MINUTES}_\d{{3,9}})(?!\d)"
)
SECONDS = r"\d+\.\d+|(?:1\d{9}[-_]\d{1,9}|\d+_\d{9})(?!\d)"


def steps_of(numbers: Sequence[int]) -> list[int]:
    ordered = sorted(numbers)
    return [later - earlier for earlier, later in zip(ordered, ordered[1:])]


def _seconds_and_rest(field: str, is_clock: bool) -> tuple[int, str]:
    if not is_clock:
        whole, rest, *_ = [*re.split(r"\D", field), ""]
        return int(whole), rest
    digits, count = re.sub(r"\D", "", field), 14 if re.match(_DATE, field) else 6
    hours, minutes, seconds = (int(digits[count - at :][:2]) for at in (6, 4, 2))
    days = int(digits[: count - 6] or 0)
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds, digits[count:]


def _unevenness(ticks: Sequence[int]) -> float:
    steps = steps_of(ticks)
    return max(steps) / min(steps) if min(steps) else math.inf


def as_ticks(fields: Sequence[str]) -> tuple[list[int], int]:
    """Two or more times as whole numbers, and how many of those make a second.

    Programs often write milliseconds or nanoseconds without their leading zeros, so "1.40" may be
    before "1.106". The reading wins that gives more even steps.
    """
    is_clock = all(re.fullmatch(CLOCK, field) for field in fields)
    times = [_seconds_and_rest(field, is_clock) for field in fields]
    width = max(len(rest) for _, rest in times)
    readings = [([int(f"{whole}{rest.ljust(width, '0')}") for whole, rest in times], 10**width)]
    if not any(re.match(r"0\d", rest) for _, rest in times):
        for unit in (10**digits for digits in (3, 6, 9) if digits >= width):
            readings.append(([whole * unit + int(rest or 0) for whole, rest in times], unit))
    return min(readings, key=lambda reading: _unevenness(reading[0]))
