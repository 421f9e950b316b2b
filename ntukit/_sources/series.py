"""Which files of a user's folder are a video's frames, and their order, from their names."""

from __future__ import annotations

import functools
import os
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from typing import Any, Dict, List, NamedTuple

from ntukit._core.errors import SourceError
from ntukit._core.text import first_few

_PREFERRED = (".png", ".npy", ".ply")
FRAME_ENDINGS = (*_PREFERRED, ".pgm", ".tif", ".tiff", ".pcd", ".npz", ".mat", ".h5", ".hdf5")
_LAST_NUMBER = re.compile(r"(.*?)(\d+)(\D*)", re.ASCII | re.DOTALL)
_CLOCK = (
    r"20\d\d[-_.]?\d\d[-_.]?\d\d[-_T ]\d\d[-_.:]?\d\d[-_.:]?\d\d(?:[-_.,]\d+)?(?!\d)"
    r"|\d\d[-.:]\d\d[-.:]\d\d[-_.,]\d+"
)
_FIELD = re.compile(rf"({_CLOCK}|\d+\.\d+|1\d{{9}}[-_]\d{{3,9}}(?!\d)|\d+)", re.ASCII)
_LEAST_TIME = 10**9  # Seconds since 1970. No counter is as large.
_LEAST_UNEVEN_STEP = 10  # Milliseconds, unlike a counter, rise by 33 and then by 34.
_PAUSE = 1.75  # times the usual step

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
        kinds = _narrowed(groups, lambda kind: (key or "") in kind)
        kinds = _narrowed(kinds, lambda kind: kind.endswith(_PREFERRED))
        if len(kinds) == 1:
            series = _in_order(groups[kinds[0]])
            others = sorted(_by_fields(set(names) - set(series.names)))
            if others and not (key and key in kinds[0]):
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
        steps = set(_steps(numbers))
        is_fraction = re.search(r"(?<![^\W_])\d+\.$|\d{9}[-_.]$", before)
        if steps <= {1} or (steps & {0, 1} and not is_fraction):
            return _counted(names, numbers)
    orders = []
    for column in (each for each in _columns(names)[1::2] if len(set(each)) > 1):
        if not _is_time(column):
            orders.append((_counted, list(map(int, column))))
        else:
            values, unit = _times(column)
            is_counter = max(values) < _LEAST_TIME and unit in _steps(values)  # Such as cam0.0001
            numbers = [int(value / unit) for value in values]
            orders.append((_counted if is_counter else _timed, numbers))
    rows = sorted(zip(*(numbers for _, numbers in orders)))
    if any(list(column) != sorted(column) for column in zip(*rows)):
        raise SourceError(
            f"the numbers in its files' names give two orders, as in {names[0]}. Keep one of them."
        )
    if not orders:
        raise SourceError(f"{names[0]} and {names[1]} are one frame. Remove one of them.")
    order, numbers = max(orders, key=lambda each: (len(set(each[1])), each[0] is _counted))
    return order(names, numbers)


def _times(fields: Sequence[str]) -> tuple[list[Fraction], Fraction]:
    """In seconds, and what their last digit counts."""
    is_clock, wholes, parts = re.fullmatch(_CLOCK, fields[0]), [], []
    for field in fields:
        if is_clock:
            count = 14 if re.match(r"\d{4}", field) else 6
            digits = re.sub(r"\D", "", field)
            hours, minutes, seconds = (int(digits[count - at :][:2]) for at in (6, 4, 2))
            days = int(digits[: count - 6] or 0)
            wholes.append(((days * 24 + hours) * 60 + minutes) * 60 + seconds)
            parts.append(digits[count:])
        else:
            whole, part, *_ = [*re.split(r"\D", field), ""]
            wholes.append(int(whole))
            parts.append(part)
    width = max(map(len, parts))
    # ROS writes nanoseconds after a point, without their leading zeros.
    is_count = width == 9 and not any(part.startswith("0") for part in parts)
    if any(re.search(r"[.,]\d+$", field) for field in fields) and not is_count:
        parts = [part.ljust(width, "0") for part in parts]
    unit = Fraction(1, 10**width)
    return [whole + int(part or 0) * unit for whole, part in zip(wholes, parts)], unit


def _steps(numbers: Sequence[Any]) -> list[Any]:
    ordered = sorted(numbers)
    return [later - earlier for earlier, later in zip(ordered, ordered[1:])]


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
    found, steps = by_number(names, numbers), _steps(numbers)
    step, first = int(min(steps, default=1)), min(found)
    if step >= _LEAST_UNEVEN_STEP and any(each % step for each in steps):
        return _timed(names, numbers)
    if len(steps) == 1 and step < _LEAST_UNEVEN_STEP:  # Two frames show no even step.
        step = 1
    check_gaps(found, first, step, "Number them in a row")
    late = [("frame numbers begin above 1", f"at {first}")] if first > step else []
    return Series(list(found.values()), late)


def _timed(names: Sequence[str], numbers: Sequence[int]) -> Series:
    ordered, steps = list(by_number(names, numbers).values()), _steps(numbers)
    if max(steps) > _PAUSE * statistics.median_low(steps):
        heading = "frames come at uneven times, and are stored as if they came at even ones"
        return Series(ordered, [(heading, f"after {ordered[steps.index(max(steps))]}")])
    return Series(ordered, [])
