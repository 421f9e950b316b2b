"""Sorting videos into the sides of a protocol."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from ntukit._core import options
from ntukit._core.arrays import Array
from ntukit._core.random import text_key
from ntukit._datasets.ntu import NTU
from ntukit._datasets.table import VideoTable

PROTOCOLS = NTU.protocols


@dataclasses.dataclass(frozen=True)
class Split:
    """The names on each side of a protocol. A side that does not apply is empty."""

    __module__ = "ntukit._protocols.splits"  # See `_core/pickled.py`.

    train: list[str]
    val: list[str]
    test: list[str]
    unlabelled: list[str]
    exemplars: list[str]


def check_subjects(subjects: Iterable[int] | None) -> list[int]:
    if subjects is not None and not isinstance(subjects, Iterable):
        options.refuse("val_subjects", subjects, "a list of subject numbers")
    given = [] if subjects is None else subjects
    return sorted({options.integer("val_subjects", subject, 1, 999) for subject in given})


def check_fraction(fraction: float) -> float:
    if not 0 < options.number("labelled_fraction", fraction) <= 1:
        options.refuse("labelled_fraction", fraction, "above 0 and at most 1")
    return float(fraction)


def split(
    names: Iterable[str],
    protocol: str = "ntu60-xsub",
    *,
    val_subjects: Iterable[int] | None = None,
    labelled_fraction: float = 1.0,
    seed: int = 0,
) -> Split:
    """Sort videos into the sides of a protocol, keeping their order and their repeats.

    >>> split(["S001C001P001R001A001", "S001C001P003R001A001"], "ntu60-xsub").test
    ['S001C001P003R001A001']

    Args:
        names: Those outside the protocol, such as NTU120's under `ntu60-*`, are on no side.
        protocol: "ntu60-xsub", "ntu60-xview", "ntu120-xsub", "ntu120-xset" or "ntu120-oneshot".
        val_subjects: Subjects whose training videos move to `val`.
        labelled_fraction: The share of each class's training videos that stays in `train`, at
            least one. The rest moves to `unlabelled`.
        seed: Chooses the labelled videos. Under one seed, a smaller share is part of a larger.
    """
    options.choice("protocol", protocol, PROTOCOLS)
    if isinstance(names, str):
        options.refuse("names", names, "a list of names")
    return split_table(NTU.tabulate(names), protocol, val_subjects, labelled_fraction, seed)


def split_table(
    table: VideoTable,
    protocol: str,
    val_subjects: Iterable[int] | None = None,
    labelled_fraction: float = 1.0,
    seed: int = 0,
) -> Split:
    held_out, fraction = check_subjects(val_subjects), check_fraction(labelled_fraction)
    seed = options.counter("seed", seed)
    sides = PROTOCOLS[protocol].sides(table).astype(object)
    sides[(sides == "train") & np.isin(table["subject"], held_out)] = "val"
    if absent := sorted(set(held_out) - set(table["subject"][sides == "val"].tolist())):
        rule = f"subjects with videos on the training side of {protocol}, unlike {absent}"
        options.refuse("val_subjects", held_out, rule)
    if fraction < 1:
        training = np.flatnonzero(sides == "train")
        sides[training[~_is_labelled(table.take(training), fraction, seed)]] = "unlabelled"
    fields = (field.name for field in dataclasses.fields(Split))
    return Split(*(table.take(np.flatnonzero(sides == side)).names for side in fields))


def _is_labelled(table: VideoTable, fraction: float, seed: int) -> Array:
    classes = defaultdict(set)
    for name, label in zip(table.names, table["label"].tolist()):
        classes[label].add(name)
    chosen: set[str] = set()
    for members in classes.values():
        shuffled = sorted(members, key=lambda name: text_key(f"labelled {seed} {name}"))
        chosen.update(shuffled[: max(1, int(fraction * len(members) + 0.5))])
    return np.array([name in chosen for name in table.names], bool)


def coverage(table: VideoTable, protocol: str) -> dict[str, tuple[int, int]]:
    """For each side, how many of its videos are among these distinct ones, and its full size."""
    rules = PROTOCOLS[protocol]
    sides = rules.sides(table).tolist()
    return {side: (sides.count(side), total) for side, total in rules.published.items()}


def describe(held: dict[str, tuple[int, int]]) -> str:
    """A coverage in words."""
    sides = (f"{count:,} of {total:,} {side}" for side, (count, total) in held.items())
    return ", ".join(sides) + " videos"
