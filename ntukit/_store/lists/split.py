"""`ntukit.split`: names, or a store's videos, by the sides of a protocol."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from ntukit._core import options
from ntukit._core.errors import OptionError
from ntukit._core.text import some_lines
from ntukit._datasets.known import dataset_named, dataset_of, protocol_for
from ntukit._datasets.ntu import LAST_SETUP, NTU
from ntukit._datasets.own import OWN, span_of
from ntukit._datasets.splits import SIDES, Split, split_table
from ntukit._store.catalog import Catalog
from ntukit._store.store import Store, catalog_of


@options.spelling_checked
def split(
    names: Iterable[str],
    protocol: str = "ntu60-xsub",
    *,
    val_subjects: Iterable[int | str] | None = None,
    labelled_fraction: float = 1.0,
    seed: int = 0,
) -> Split:
    """Sort videos into the sides of a protocol, keeping their order and their repeats.

    Examples:
        >>> split(["S001C001P001R001A001", "S001C001P003R001A001"], "ntu60-xsub").test
        ['S001C001P003R001A001']

    Args:
        names: The videos' names, or a store. A video outside the protocol, such as one of NTU120
            under `ntu60-*`, is on no side.
        protocol: "ntu60-xsub", "ntu60-xview", "ntu120-xsub", "ntu120-xset", "ntu120-oneshot",
            "msr-xsub" or "msr-odd". For "table", give the store itself as `names`.
        val_subjects: Subjects whose training videos move to `val`.
        labelled_fraction: The share of each class's training videos that stays in `train`, at
            least one. The rest moves to `unlabelled`.
        seed: Chooses the labelled videos. Under one seed, a smaller share is part of a larger.
    """
    dataset = dataset_of(protocol)
    if isinstance(names, str):
        options.refuse("names", names, "a list of names")
    if isinstance(names, Store):
        catalog = catalog_of(names)
        check_protocol(catalog, protocol)
        sides = split_table(catalog.table, protocol, val_subjects, labelled_fraction, seed)
        check_sides_are_apart(catalog, sides)
        return sides
    if dataset is OWN:
        raise OptionError("protocol='table' needs the store, not its names: split(store, 'table')")
    names = list(names)
    protocol_for(dataset_named(names[0] if names else "") or dataset, protocol)
    return split_table(dataset.tabulate(names), protocol, val_subjects, labelled_fraction, seed)


def check_protocol(catalog: Catalog, protocol: str) -> None:
    """Refuse one that this store cannot serve. NTU120 is NTU60 and a second download."""
    if protocol_for(catalog.dataset, protocol).num_classes != 120 or catalog.dataset is not NTU:
        return
    setups = catalog.table["setup"]
    for first, last in ((1, LAST_SETUP[60]), (LAST_SETUP[60] + 1, LAST_SETUP[120])):
        if not ((first <= setups) & (setups <= last)).any():
            raise OptionError(
                f"{protocol} needs the setups {first} to {last}, and {catalog.path} has none of "
                "them. Add them with `ntukit preprocess`, or choose a protocol that the store has."
            )


def check_sides_are_apart(catalog: Catalog, sides: Split) -> None:
    side_of: dict[str, str] = {}
    faults = []
    for side in SIDES:
        for name in dict.fromkeys(getattr(sides, side)):
            if side_of.setdefault(name, side) != side:
                faults.append(f"{name} is on both {side_of[name]} and {side}")
    if catalog.manifest.rows:
        # `labelled_fraction` divides the training side, and both of its halves are trained on.
        side_of = {name: side.replace("unlabelled", "train") for name, side in side_of.items()}
        faults += [
            f"{one} ({side_of[one]}) and {other} ({side_of[other]}) share frames"
            for one, other in _sharing_frames(catalog, catalog.manifest.rows.videos, side_of)
        ]
    if faults:
        raise OptionError(
            "A recording is on two sides, so a model would be scored on what it has learnt. Move "
            "or exclude one of each pair:" + some_lines(faults)
        )


def _sharing_frames(
    catalog: Catalog, rows: dict[str, dict[str, Any]], side_of: dict[str, str]
) -> Iterator[tuple[str, str]]:
    """Pairs on two sides that have the same content, or overlapping spans of one file."""
    with_content: dict[tuple[int, ...], str] = {}
    spans = defaultdict(list)
    for name, side in side_of.items():
        video, row = catalog.number(name), rows[name]
        content = catalog.checksums[video], catalog.frames[video], catalog.points[video]
        twin = with_content.setdefault(content, name)
        if side_of[twin] != side and catalog.points[video]:
            yield twin, name
        else:
            start, stop = span_of(row) or (0, None)
            spans[row["path"]].append((start, math.inf if stop is None else stop, name))
    for of_one_file in spans.values():
        if all(span[:2] == (0, math.inf) for span in of_one_file):
            continue  # Their content differs, so the path was that of two files.
        reach: dict[str, tuple[float, str]] = {}  # of each side: its last frame so far, and whose
        for first, last, name in sorted(of_one_file):
            for side, (end, other) in reach.items():
                if side != side_of[name] and first <= end:
                    yield other, name
            reach[side_of[name]] = max(reach.get(side_of[name], (-1, "")), (last, name))
