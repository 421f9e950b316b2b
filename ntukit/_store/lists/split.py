"""`ntukit.split`: names, or a store's videos, by the sides of a protocol."""

from __future__ import annotations

from collections.abc import Iterable

from ntukit._core import options
from ntukit._core.errors import OptionError
from ntukit._datasets.known import dataset_named, dataset_of, protocol_for
from ntukit._datasets.own import OWN
from ntukit._datasets.splits import Split, split_table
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
        protocol_for((catalog := catalog_of(names)).dataset, protocol)
        return split_table(catalog.table, protocol, val_subjects, labelled_fraction, seed)
    if dataset is OWN:
        raise OptionError("protocol='table' needs the store, not its names: split(store, 'table')")
    names = list(names)
    protocol_for(dataset_named(names[0] if names else "") or dataset, protocol)
    return split_table(dataset.tabulate(names), protocol, val_subjects, labelled_fraction, seed)
