"""`compare`: whether a drop-in class gives the clips of a user's own class."""

from __future__ import annotations

import contextlib
import copy
import random
import time
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from ntukit._core import options
from ntukit._core.errors import NtukitWarning
from ntukit.compat import _listing as listing
from ntukit.compat._dataset import LegacyDataset
from ntukit.compat._measures import measure, stacked
from ntukit.compat._points import DRAWS, clip_in, differences_in_points

_ITEMS = 12
_PATIENCE_S, _FEWEST_DRAWS = 25, 6


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """It leaves the program's random numbers as they were."""
    of_python, of_numpy = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
        warnings.simplefilter("ignore", NtukitWarning)
        try:
            yield
        finally:
            random.setstate(of_python)
            np.random.set_state(of_numpy)


def _form(item: Any) -> str:
    """What a loader would make of it. An array and a tensor are the same to that."""
    if isinstance(item, (tuple, list)):
        return f"({', '.join(map(_form, item))})"
    if isinstance(item, dict):
        return f"a dict of {', '.join(map(str, item))}"
    if getattr(item, "ndim", 0):
        return f"{str(item.dtype).rpartition('.')[2]} {' x '.join(map(str, item.shape))}"
    if isinstance(item, (np.generic, torch.Tensor)):
        item = item.item()
    return type(item).__name__


def _differences_in_form(item: Any, twin: LegacyDataset) -> Iterator[str]:
    if _form(item) == _form(mine := twin[0]):
        return
    way_out = "Take the class of your code base, or give a transform or a collate_fn."
    theirs, ours = clip_in(item), clip_in(mine)
    if theirs is not None and ours is not None and theirs.shape != ours.shape:
        sizes = zip(("frames_per_clip", "num_points"), theirs.shape, ours.shape)
        fields = {key: size for key, size, other in sizes if size != other}
        listing.change(twin, **fields)
        way_out = f"Give {' and '.join(f'{key}={size}' for key, size in fields.items())}."
    yield f"Their item is {_form(item)}, and ours is {_form(mine)}. {way_out}"


def _differences(theirs: Any, ours: LegacyDataset) -> Iterator[str]:
    if len(theirs) != len(ours):
        yield f"The length differs: theirs has {len(theirs):,} clips, and ours {len(ours):,}."
    if not (len(theirs) and len(ours)):
        return
    twin, first = copy.copy(ours), theirs[0]
    yield from _differences_in_form(first, twin)
    if names := listing.names_of(theirs, twin._maker.plan.catalog):
        yield from listing.differences_in_videos(names, twin)
    if is_listed := names == twin.videos:
        yield from listing.differences_in_labels(theirs, twin, ours)
    pairs = [(int(pair[0]), int(pair[1])) for pair in getattr(theirs, "index_map", ())]
    if is_listed and len(pairs) == len(theirs):
        yield from listing.differences_in_starts(pairs, twin)
        places = {pair: place for place, pair in enumerate(twin.index_map)}
        shared = [(item, places[pair]) for item, pair in enumerate(pairs) if pair in places]
    else:
        shared = [(item, item) for item in range(len(theirs))] if len(theirs) == len(twin) else []

    if not shared or getattr(clip_in(first), "shape", 0) != getattr(clip_in(twin[0]), "shape", 1):
        yield "The points were not compared, because no clip of theirs could be paired with ours."
        return
    theirs_at, ours_at = zip(
        *(shared[(2 * i + 1) * len(shared) // (2 * _ITEMS)] for i in range(_ITEMS))
    )
    yield from _differences_in_items(theirs, twin, theirs_at, ours_at)


def _differences_in_items(theirs: Any, twin: Any, theirs_at: Any, ours_at: Any) -> Iterator[str]:
    draws, deadline = [], time.monotonic() + _PATIENCE_S  # type: ignore[var-annotated]
    while len(draws) < DRAWS and (len(draws) < _FEWEST_DRAWS or time.monotonic() < deadline):
        items = [theirs[at] for at in theirs_at]
        clips: Any = [clip_in(item) for item in items]
        if len({clip.shape for clip in clips}) > 1 or not np.isfinite(clips).all():
            yield "Their clips have NaN or several shapes, and ours do not."
            return
        draws.append(list(map(measure, clips)))
    for item, mine in zip(items, (twin[at] for at in ours_at)):
        if _form(item[1:] if isinstance(item, (tuple, list)) else None) == _form(mine[1:]):
            rest = [[int(value) for value in each[1:]] for each in (item, mine)]
            if rest[0] != rest[1]:
                what = "label and video index" if len(mine) > 2 else "video index"
                yield f"An item's {what} is {rest[0]} in theirs, and {rest[1]} in ours."
                break
    yield from differences_in_points(stacked(draws), twin, ours_at)


def compare(theirs: Any, ours: LegacyDataset) -> list[str]:
    """A sentence for each way in which a drop-in class differs from your own. [] if it finds none.

    The videos, their order and labels, and the clips' starts are checked exactly, through `videos`,
    `labels` and `index_map`. The two classes draw other random points, so it then takes 12 clips 16
    times from each, and compares how they are distributed. It leaves your generators alone.
    If your class reads a store with `np.load`, call this under `ntukit run`.

    It cannot see these things:

    - A change to few clips, such as those of one action or of short videos, or a rare augmentation.
    - A small change: about 2% in scale, 0.03 radians of rotation, or the amount of a faint jitter.
    - The shape of a distribution. A normal angle passes for a uniform one of the same spread.
    - The order of the points in a frame, and anything in an item but its first clip and integers.
    - What depends on the epoch or the worker, or happens in a `collate_fn`.

    On flat scenes it may name a second axis of rotation. The order of MSR's videos is not reported
    if your class takes it from the folder.

    Examples:
        >>> for sentence in compare(MyNTU60Subject(root, meta), NTU60Subject("ntu.zarr", meta)):
        ...     print(sentence)
        Their clips are not normalised, unlike ours. Give config={'normalize': 'none'}.

    Args:
        theirs: Your dataset, on its legacy files or on a store.
        ours: A drop-in class with the same arguments.
    """
    if not isinstance(ours, LegacyDataset):
        options.refuse("ours", ours, "one of the drop-in classes in ntukit.compat")
    if not (hasattr(theirs, "__len__") and hasattr(theirs, "__getitem__")):
        options.refuse("theirs", theirs, "a dataset with a length and items")
    with _quietly():
        return list(_differences(theirs, ours))
