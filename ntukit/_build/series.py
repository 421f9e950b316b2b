"""Which files of a folder are a video's frames, and their order, from their names."""

from __future__ import annotations

import os
import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ntukit._core.errors import SourceError
from ntukit._core.text import first_few

ENDINGS_WITH_KEYS = (".npz", ".mat", ".h5", ".hdf5")  # Their arrays have names.
FRAME_ENDINGS = (".png", ".pgm", ".tif", ".tiff", ".npy", ".ply", ".pcd", *ENDINGS_WITH_KEYS)

_DATE, _MINUTES = r"20\d\d[-_.]?\d\d[-_.]?\d\d[-_T ]", r"[0-5]\d"
_CLOCK = (
    rf"(?:{_DATE}\d\d[-_.:]\d\d[-_.:]\d\d(?:[-_.,]\d+)?|{_DATE}\d{{6}}[-_.,]\d+"
    rf"|\d\d[-.:]\d\d[-.:]\d\d[-_.,]\d+|[0-2]\d_?{_MINUTES}_?{_MINUTES}_\d{{3,9}})(?!\d)"
)
_SECONDS = r"\d+\.\d+|(?:1\d{9}[-_]\d{1,9}|\d+_\d{9})(?!\d)"
_FIELD = re.compile(rf"{_CLOCK}|{_SECONDS}|\d+", re.ASCII)
_NEGATIVE = re.compile(r"(?:^|[_=])-\d+(?:\.\d+)?")  # Any other hyphen may be a separator.
_LEAST_TIME = 10**9  # Seconds since 1970. No counter is as large.
_LEAST_UNEVEN_STEP = 4  # Milliseconds, unlike a counter, rise by 8 and then by 9.
_PAUSE, _BREAK = 1.75, 1000  # times the usual step


class Series(NamedTuple):
    names: list[str]  # in order
    numbers: list[int] | None  # one for each name; None if the names hold only fractional times
    pause_after: str | None = None  # the name before the longest pause, if there is one


class _Field(NamedTuple):
    """A number that changes from name to name."""

    values: list[int]
    is_time: bool
    is_whole: bool  # The values stand in the names as they are.


def find_series(files: Iterable[str], key: str | None) -> Series:
    """The one series of frames among a folder's files, or the one that `key` chooses."""
    names = [name for name in sorted(files) if name.lower().endswith(FRAME_ENDINGS)]
    by_pattern = _by_pattern(names)
    if not by_pattern:
        raise SourceError(f"it holds no numbered files that end in {', '.join(FRAME_ENDINGS)}.")
    if key is not None:
        by_pattern = _chosen_by(key, by_pattern)
    if len(by_pattern) > 1:
        raise SourceError(
            f"it holds several series of frames: {first_few(sorted(by_pattern), 8)}. Give --key "
            "with one of these, or with a part of its files' names."
        )
    ((pattern, frames),) = by_pattern.items()
    for name in sorted(set(names).difference(frames)) if key != pattern else ():
        if _letters(name) == _letters(pattern):
            raise SourceError(
                f"{name} has no number, but is named like the frame {frames[0]}. Give it its "
                f'number, or leave it out with --key "{pattern}".'
            )
    return _in_order(frames)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _by_pattern(names: Iterable[str]) -> dict[str, list[str]]:
    """Numbered files, by what is left of their names without the numbers: `left_#.png`."""
    groups = defaultdict(list)
    for name in names:
        stem, ending = os.path.splitext(name)
        if _FIELD.search(stem):
            groups[_FIELD.sub("#", stem) + ending.lower()].append(name)
    return groups


def _chosen_by(key: str, by_pattern: dict[str, list[str]]) -> dict[str, list[str]]:
    if key in by_pattern:
        return {key: by_pattern[key]}
    names = (name for each in by_pattern.values() for name in each)
    chosen = _by_pattern(name for name in names if key.lower() in name.lower())
    if not chosen:  # Then it can only name an array in each file.
        chosen = {k: v for k, v in by_pattern.items() if k.endswith(ENDINGS_WITH_KEYS)}
    if not chosen:
        raise SourceError(
            f"--key {key} matches none of its series of frames: {first_few(sorted(by_pattern), 8)}."
        )
    return chosen


def _in_order(names: Sequence[str]) -> Series:
    """Every number that changes must put the names in the same order."""
    columns = list(zip(*(_FIELD.findall(os.path.splitext(name)[0]) for name in names)))
    if len(names) == 1:
        return Series(list(names), [int(columns[-1][0])] if columns[-1][0].isdecimal() else None)
    if len({tuple(_NEGATIVE.findall(name)) for name in names}) > 1:
        raise SourceError(
            f"the numbers in names such as {names[0]} seem negative, so the frames could be in "
            "two orders. Number them from 0."
        )
    fields = [_as_field(column, names) for column in columns if len(set(column)) > 1]
    if not fields:
        raise SourceError(f"{names[0]} and {names[1]} are one frame. Remove one of them.")
    order = sorted(range(len(names)), key=lambda i: [field.values[i] for field in fields])
    for earlier, later in zip(order, order[1:]):
        for field in fields if len(fields) > 1 else ():
            step = field.values[later] - field.values[earlier]
            if step < 0 or (step == 0 and not field.is_time):
                raise SourceError(
                    f"the numbers in {names[earlier]} and {names[later]} give two orders, or are "
                    "of several series. Choose one with --key, by a part of its files' names."
                )
    finest = max(fields, key=lambda field: (not field.is_time, len(set(field.values))))
    numbered = by_number(names, finest.values)
    pause_after = _check_times(numbered) if finest.is_time else _check_counter(numbered)
    return Series(list(numbered.values()), list(numbered) if finest.is_whole else None, pause_after)


def _as_field(column: Sequence[str], names: Sequence[str]) -> _Field:
    if all(map(str.isdecimal, column)):
        values = list(map(int, column))
        return _Field(values, max(values) >= _LEAST_TIME, is_whole=True)
    is_clock = all(re.fullmatch(_CLOCK, text) for text in column)
    times = [_seconds_and_rest(text, is_clock) for text in column]
    pairs = [(seconds, int(rest or 0)) for seconds, rest in times]
    counted = [rest for _, rest in sorted(pairs)]
    if counted == list(range(counted[0], counted[0] + len(counted))):  # as in take1.9, take1.10
        return _Field([rest for _, rest in pairs], is_time=False, is_whole=True)
    width = max(len(rest) for _, rest in times)
    ticks = [int(f"{seconds}{rest.ljust(width, '0')}") for seconds, rest in times]
    # Without leading zeros, 1.40 may be before 1.106. A name such as 1.04 shows that it is not.
    if not any(re.search(r"[.,]0\d+$", text) for text in column):
        for as_fraction, as_whole in zip(sorted(zip(ticks, names)), sorted(zip(pairs, names))):
            if as_fraction[1] != as_whole[1]:
                raise SourceError(
                    f"its files' names could be in two orders: either {as_fraction[1]} or "
                    f"{as_whole[1]} comes first. Pad their numbers with zeros to one length."
                )
    is_counter = max(pairs)[0] < _LEAST_TIME and not is_clock and 1 in _steps(ticks)  # cam0.0001
    return _Field(ticks, not is_counter, is_whole=False)


def _seconds_and_rest(text: str, is_clock: bool) -> tuple[int, str]:
    if not is_clock:
        whole, rest, *_ = [*re.split(r"\D", text), ""]
        return int(whole), rest
    digits, count = re.sub(r"\D", "", text), 14 if re.match(_DATE, text) else 6
    hours, minutes, seconds = (int(digits[count - at :][:2]) for at in (6, 4, 2))
    days = int(digits[: count - 6] or 0)
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds, digits[count:]


def _steps(numbers: Iterable[int]) -> list[int]:
    ordered = sorted(numbers)
    return [later - earlier for earlier, later in zip(ordered, ordered[1:])]


def by_number(names: Sequence[str], numbers: Sequence[int]) -> dict[int, str]:
    """The names in the order of their numbers, of which no two may be equal."""
    found: dict[int, str] = {}
    for number, name in sorted(zip(numbers, names)):
        if number in found:
            raise SourceError(
                f"{found[number]} and {name} are both frame {number}. Remove one of them."
            )
        found[number] = name
    return found


def check_gaps(numbered: dict[int, str], first: int, step: int, way_out: str) -> None:
    for number in range(first, first + step * len(numbered), step):
        if number not in numbered:
            raise SourceError(
                f"there is a gap in its frame numbers: frame {number} is missing, and they go up "
                f"to {max(numbered)}. {way_out}."
            )


def _check_counter(numbered: dict[int, str]) -> str | None:
    steps = _steps(numbered)
    step = min(steps)
    if step >= _LEAST_UNEVEN_STEP and any(each % step for each in steps):
        return _check_times(numbered)
    if len(steps) == 1 and step < _LEAST_UNEVEN_STEP:  # Two frames show no even step.
        step = 1
    check_gaps(numbered, min(numbered), step, "Number them in a row")
    return None


def _check_times(numbered: dict[int, str]) -> str | None:
    """Refuse a break between two recordings, and return the name before a pause."""
    steps = _steps(numbered)
    ratio = max(steps) / statistics.median_low(steps)
    before = list(numbered.values())[steps.index(max(steps))]
    if ratio > _BREAK:
        raise SourceError(
            f"the times in its files' names leap after {before}, as between two recordings or at "
            "midnight. Give each recording a folder, or number the frames."
        )
    return before if ratio > _PAUSE else None
