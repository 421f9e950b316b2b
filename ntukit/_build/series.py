"""Which files of a user's folder are a video's frames, and their order, from their names."""

from __future__ import annotations

import functools
import os
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Dict, List, NamedTuple

from ntukit._build.times import CLOCK, SECONDS, as_ticks, steps_of
from ntukit._core.errors import SourceError
from ntukit._core.text import first_few

_PREFERRED = (".png", ".npy", ".ply")
FRAME_ENDINGS = (*_PREFERRED, ".pgm", ".tif", ".tiff", ".pcd", ".npz", ".mat", ".h5", ".hdf5")
_LAST_NUMBER = re.compile(r"(.*?)(\d+)(\D*)", re.ASCII | re.DOTALL)
_FIELD = re.compile(rf"({CLOCK}|{SECONDS}|\d+)", re.ASCII)
_LEAST_TIME = 10**9  # Seconds since 1970. No counter is as large.
_LEAST_UNEVEN_STEP = 4  # Milliseconds, unlike a counter, rise by 8 and then by 9.
_PAUSE, _BREAK = 1.75, 1000  # times the usual step

Groups = Dict[str, List[str]]  # names by their kind, such as "left_#.png"


class Series(NamedTuple):
    names: list[str]  # in order
    remarks: list[tuple[str, str]]  # each a heading, and what it says of this folder


@functools.lru_cache(maxsize=2)  # Many rows may be spans of one folder.
def find_series(files: frozenset[str], key: str | None) -> Series:
    names = [
        name
        for name in sorted(files)
        if name.lower().endswith(FRAME_ENDINGS) and _LAST_NUMBER.fullmatch(_stem(name))
    ]
    if not names:
        raise SourceError(f"it holds no numbered files that end in {', '.join(FRAME_ENDINGS)}.")
    for group in (_by_last_number, _by_fields):
        groups = group(names)
        kinds = _narrowed(groups, lambda kind: (key or "").lower() in kind.lower())
        kinds = _narrowed(kinds, lambda kind: (key or "") in kind)
        kinds = _narrowed(kinds, lambda kind: kind.endswith(_PREFERRED))
        if len(kinds) == 1:
            series = _in_order(groups[kinds[0]])
            others = sorted(_by_fields(set(names) - set(series.names)))
            if others and not (key and key.lower() in kinds[0].lower()):
                heading = "other series of frames are left out, and --key chooses one"
                series.remarks.append((heading, f"has {first_few(others)}"))
            return series
    raise SourceError(
        f"it holds several series of frames: {first_few(sorted(kinds))}. Choose one by a part of "
        "its files' names, with --key."
    )


def _narrowed(kinds: Iterable[str], is_wanted: Callable[[str], bool]) -> list[str]:
    return list(filter(is_wanted, kinds)) or list(kinds)


def _stem(name: str) -> str:
    return os.path.splitext(name)[0]


def _around_last_number(name: str) -> tuple[str, int, str]:
    before, number, after = _LAST_NUMBER.fullmatch(stem := _stem(name)).groups()  # type: ignore[union-attr]
    return before, int(number), (after + name[len(stem) :]).lower()


def _by_last_number(names: Iterable[str]) -> Groups:
    groups = defaultdict(list)
    for name in names:
        before, _, after = _around_last_number(name)
        groups[f"{before}#{after}"].append(name)
    return groups


def _columns(names: Sequence[str]) -> list[tuple[str, ...]]:
    """Of names that differ only in their numbers: texts and numbers by turns."""
    return list(zip(*(_FIELD.split(_stem(name)) for name in names)))


def _is_time(fields: Sequence[str]) -> bool:
    return any(not field.isdecimal() or int(field) >= _LEAST_TIME for field in fields)


def _by_fields(names: Iterable[str]) -> Groups:
    """A number runs if it is a time, or if none has more values. Others tell series apart."""
    alike, groups = defaultdict(list), defaultdict(list)
    for name in names:
        alike[(*_FIELD.split(_stem(name))[::2], name[len(_stem(name)) :].lower())].append(name)
    for (*_, ending), some in alike.items():
        columns = _columns(some)
        counts = [len(set(column)) for column in columns]
        counters = [i for i in range(1, len(columns), 2) if not _is_time(columns[i])]
        running = {i for i in range(1, len(columns), 2) if i not in counters}
        if numbers := [*sorted(running), *reversed(counters)]:
            running.add(max(numbers, key=counts.__getitem__))
        running.update(i for i in counters if counts[i] == len(some) > 1)
        for row, name in enumerate(some):
            pieces = ("#" if i in running else column[row] for i, column in enumerate(columns))
            groups["".join(pieces) + ending].append(name)
    return groups


def _in_order(names: Sequence[str]) -> Series:
    if len(_by_last_number(names)) == 1:
        before, numbers = (
            _around_last_number(names[0])[0],
            [_around_last_number(n)[1] for n in names],
        )
        steps = set(steps_of(numbers))
        is_fraction = re.search(r"(?<![^\W_])\d+\.$|\d{9}[-_.]$", before)
        if steps <= {1} or (steps & {0, 1} and not is_fraction):
            return _counted(names, numbers)
    orders = []
    for column in (each for each in _columns(names)[1::2] if len(set(each)) > 1):
        if not _is_time(column):
            orders.append((_counted, list(map(int, column))))
        else:
            numbers, second = as_ticks(column)
            is_counter = max(numbers) < _LEAST_TIME * second and 1 in steps_of(numbers)  # cam0.0001
            orders.append((_counted if is_counter else _timed, numbers))
    rows = sorted(zip(*(numbers for _, numbers in orders)))
    if any(list(column) != sorted(column) for column in zip(*rows)):
        raise SourceError(
            f"the numbers in its files' names give two orders, as in {names[0]}. If they are "
            "two series, choose one with --key."
        )
    if not orders:
        raise SourceError(f"{names[0]} and {names[1]} are one frame. Remove one of them.")
    order, numbers = max(orders, key=lambda each: (len(set(each[1])), each[0] is _counted))
    return order(names, numbers)


def by_number(names: Sequence[str], numbers: Sequence[int]) -> dict[int, str]:
    found: dict[int, str] = {}
    for number, name in sorted(zip(numbers, names)):
        if number in found:
            raise SourceError(
                f"{found[number]} and {name} are both frame {number}. Remove one of them."
            )
        found[number] = name
    return found


def check_gaps(numbers: dict[int, str], first: int, step: int, way_out: str) -> None:
    for number in range(first, first + step * len(numbers), step):
        if number not in numbers:
            raise SourceError(
                f"there is a gap in its frame numbers: frame {number} is missing, and they go up "
                f"to {max(numbers)}. {way_out}."
            )


def _counted(names: Sequence[str], numbers: Sequence[int]) -> Series:
    found, steps = by_number(names, numbers), steps_of(numbers)
    step, first = int(min(steps, default=1)), min(found)
    if step >= _LEAST_UNEVEN_STEP and any(each % step for each in steps):
        return _timed(names, numbers)
    if len(steps) == 1 and step < _LEAST_UNEVEN_STEP:  # Two frames show no even step.
        step = 1
    check_gaps(found, first, step, "Number them in a row")
    late = [("frame numbers begin above 1", f"at {first}")] if first > step else []
    return Series(list(found.values()), late)


def _timed(names: Sequence[str], numbers: Sequence[int]) -> Series:
    ordered, steps = list(by_number(names, numbers).values()), steps_of(numbers)
    if len({_around_last_number(name)[1] - t for t, name in enumerate(ordered)}) == 1:
        return Series(ordered, [])  # A counter follows the time.
    ratio, last = max(steps) / statistics.median_low(steps), ordered[steps.index(max(steps))]
    if ratio > _BREAK:
        raise SourceError(
            f"the times in its files' names leap after {last}, as between two recordings or at "
            "midnight. Give each recording a folder, or number the frames."
        )
    heading = "frames come at uneven times, and are stored as if they came at even ones"
    return Series(ordered, [(heading, f"after {last}")] if ratio > _PAUSE else [])
