"""All datasets, and the one that a protocol or some names belong to."""

from __future__ import annotations

from collections.abc import Sequence

from ntukit._core import options
from ntukit._core.errors import OptionError
from ntukit._datasets.dataset import Dataset, Protocol
from ntukit._datasets.msr import MSR
from ntukit._datasets.ntu import NTU
from ntukit._datasets.own import OWN, LabelledNames

DATASETS = {dataset.key: dataset for dataset in (NTU, MSR, OWN)}
PROTOCOLS = {name: rules for each in DATASETS.values() for name, rules in each.protocols.items()}


def dataset_of(protocol: str) -> Dataset:
    options.choice("protocol", protocol, PROTOCOLS)
    return next(dataset for dataset in DATASETS.values() if protocol in dataset.protocols)


def protocol_for(dataset: Dataset, protocol: str) -> Protocol:
    """Refuse a protocol of another dataset, naming those that fit."""
    if dataset_of(protocol) is not dataset:
        fitting = " or ".join(map(repr, dataset.protocols))
        options.refuse("protocol", protocol, f"{fitting}, since the videos are {dataset.title}")
    return dataset.protocols[protocol]


def dataset_named(name: object) -> Dataset | None:
    """The published dataset that has names of this form."""
    matching = (each for each in DATASETS.values() if each.pattern.fullmatch(str(name)))
    return next(matching, None)


def labels_of(names: Sequence[str]) -> list[int]:
    if isinstance(names, LabelledNames):
        return [names.labels[name] for name in names]
    if not len(names):
        return []
    if (dataset := dataset_named(names[0])) is None:
        raise OptionError(
            f"{names[0]!r} is not an NTU or MSR-Action3D video name, so it does not tell its "
            "label. For a table's videos, use data.video_accuracy(side)."
        )
    labels: list[int] = dataset.tabulate(names)["label"].tolist()
    return labels
