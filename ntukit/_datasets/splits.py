"""Sorting videos into the sides of a protocol."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterable

import numpy as np

from ntukit._core import options
from ntukit._core.arrays import Array
from ntukit._core.pickled_names import SPLIT_MODULE
from ntukit._core.random import text_key
from ntukit._datasets.dataset import VideoTable
from ntukit._datasets.known import PROTOCOLS
from ntukit._datasets.own import LabelledNames


@dataclasses.dataclass(frozen=True)
class Split:
    """The names on each side of a protocol. A side that does not apply is empty."""

    __module__ = SPLIT_MODULE

    train: list[str]
    val: list[str]
    test: list[str]
    unlabelled: list[str]
    exemplars: list[str]


SIDES = tuple(field.name for field in dataclasses.fields(Split))


def check_subjects(subjects: Iterable[int | str] | None) -> list[int | str]:
    if isinstance(subjects, str) or not isinstance(subjects, (Iterable, type(None))):
        options.refuse("val_subjects", subjects, "a list of subject numbers, or of a table's names")
    plain = {
        str(subject) if isinstance(subject, str) else options.integer("val_subjects", subject, 0)
        for subject in ([] if subjects is None else subjects)
    }
    return sorted(plain, key=lambda subject: (isinstance(subject, str), subject))


def check_fraction(fraction: float) -> float:
    if not 0 < options.number("labelled_fraction", fraction) <= 1:
        options.refuse("labelled_fraction", fraction, "above 0 and at most 1")
    return float(fraction)


def sides_of(table: VideoTable, protocol: str, val_subjects: Collection[int | str] = ()) -> Array:
    """Each video's side, or "" for none."""
    sides = PROTOCOLS[protocol].sides(table).astype(object)
    is_held_out = np.array([each in val_subjects for each in table["subject"].tolist()], bool)
    sides[(sides == "train") & is_held_out] = "val"
    return sides


def split_table(
    table: VideoTable,
    protocol: str,
    val_subjects: Iterable[int | str] | None = None,
    labelled_fraction: float = 1.0,
    seed: int = 0,
) -> Split:
    held_out, fraction = check_subjects(val_subjects), check_fraction(labelled_fraction)
    seed = options.counter("seed", seed)
    sides = sides_of(table, protocol, held_out)
    found = set(table["subject"][sides != sides_of(table, protocol)].tolist())
    if absent := [subject for subject in held_out if subject not in found]:
        rule = f"subjects with videos on the training side of {protocol}, unlike {absent}"
        options.refuse("val_subjects", held_out, rule)
    if fraction < 1:
        training = np.flatnonzero(sides == "train")
        sides[training[~_is_labelled(table.take(training), fraction, seed)]] = "unlabelled"
    tables = [table.take(np.flatnonzero(sides == side)) for side in SIDES]
    return Split(*(LabelledNames(each) if protocol == "table" else each.names for each in tables))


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
