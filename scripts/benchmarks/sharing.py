"""`share_points` beside the same config without it, the release and the tuned map."""

from __future__ import annotations

import functools
from typing import Any

from ntukit._core.text import size_text

from benchmarks.large import repeated
from benchmarks.measure import ratios, spread, table, take_turns
from benchmarks.presampled import FRAME_BYTES
from benchmarks.processes import CPUS
from benchmarks.release import pair_on, stores_by_size
from benchmarks.workspace import Workspace

_EPOCH = "windowed epoch"
_LARGE_CLIPS = 6000


def sharing(work: Workspace) -> None:
    """Farthest points are too slow for a large store, and without sharing for a whole epoch."""
    rows, beside = [], []
    (large,) = stores_by_size(work, _LARGE_CLIPS, [3])
    with repeated(work) as (path, originals):
        cases: dict[str, Any] = {
            "a windowed epoch": (_EPOCH, _EPOCH, path, {}),
            "evaluation": ("evaluation loader", "evaluation loader", path, {}),
            "windowed, no floor and level": (
                _EPOCH,
                _EPOCH,
                path,
                {"remove_floor": True, "level": True},
            ),
            "windowed, farthest": (
                "first batches",
                _EPOCH,
                work.store.path,
                {"point_sampling": "farthest"},
            ),
            "windowed, the largest frames": (_EPOCH, _EPOCH, large.path, {}),
        }
        for cpu in CPUS:
            with pair_on(work, cpu) as pair:
                then, now = pair.values()
                for name, (apart, together, store, config) in cases.items():
                    runs = {
                        "apart": functools.partial(now, apart, store, **config),
                        "shared": functools.partial(
                            now, together, store, share_points=True, **config
                        ),
                    }
                    if name == "a windowed epoch":
                        runs["map"] = functools.partial(now, "TunedMap", store)
                        runs["release"] = functools.partial(then, apart, store)
                    take_turns(runs, 1)  # Compiles the kernels, and fits the floors.
                    rates = take_turns(runs, min(work.rounds, 3))
                    gain = spread(ratios(rates["shared"], rates["apart"]), 2)
                    rows.append([cpu, name, spread(rates["apart"]), spread(rates["shared"]), gain])
                    for ours, other in (("shared", "map"), ("apart", "release")):
                        if other in rates:
                            share = spread(ratios(rates[ours], rates[other]), 2)
                            beside.append([cpu, ours, other, spread(rates[other]), share])
    table("Clips a second on one core", ["", "", "apart", "shared", "times"], rows)
    table("A windowed epoch beside others", ["", "points", "beside", "its rate", "times"], beside)
    frames = sum(work.store[work.store.names[i]].num_frames for i in originals)
    print(f"\nThe map takes {size_text(frames * FRAME_BYTES)}.")
