"""Clips a second on one core, side by side on the same clips, and the chart of that."""

from __future__ import annotations

import functools
import importlib.util
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import ntukit
from ntukit._core.arrays import Array
from ntukit._core.text import size_text

from benchmarks import baselines, presampled, processes
from benchmarks.measure import (
    count_reads,
    evict,
    on_cores,
    ratios,
    seconds,
    spread,
    table,
    take_turns,
)
from benchmarks.workspace import Workspace

BATCH_SIZE = 16
_SLOW_CLIPS = 48  # The legacy loader and the cold runs take only the first of a round's clips.
_OPTION_CLIPS = 256
LEGACY, SHUFFLED, IN_ORDER = "legacy loader", "ntukit, shuffled", "ntukit, evaluation order"
_CAREFUL, _TUNED = "careful NumPy in RAM", "tuned NumPy in RAM"
_LIMIT_IN_ORDER = "limit, evaluation order"


class Contender(NamedTuple):
    batch: Callable[[Array], object]
    files: Sequence[Path] = ()


def _one_by_one(dataset: Any) -> Callable[[Array], object]:
    return lambda indices: [dataset[index] for index in indices]


def _run(contender: Contender, order: Array) -> None:
    for first in range(0, len(order), BATCH_SIZE):
        contender.batch(order[first : first + BATCH_SIZE])


def _rate(contender: Contender, order: Array) -> float:
    return len(order) / seconds(lambda: _run(contender, order))


def _cold_rate(contender: Contender, order: Array) -> float:
    """The files leave the page cache before every clip, as if the dataset were far larger."""
    spent = 0.0
    for clip in order[:, None]:
        evict(contender.files)
        spent += seconds(functools.partial(contender.batch, clip))
    return len(order) / spent


def _contenders(work: Workspace) -> dict[str, Contender]:
    store, hdf5_path = work.store, work.folder / "frames.h5"
    videos = [[store[n].points(t) for t in range(store[n].num_frames)] for n in store]
    legacy = work.legacy_loader(store.names, train=True)
    shards = list(store.path.glob("parts/*/stream/c/0"))
    limit = Contender(baselines.Limit(store).batch)
    optional = {}
    if importlib.util.find_spec("litdata"):
        litdata = baselines.LitData(videos, work.folder / "litdata")
        optional["LitData"] = Contender(_one_by_one(litdata), [*work.folder.glob("litdata/*.bin")])
    maps = {"plain": presampled.PlainMap, "tuned": presampled.TunedMap}
    return {
        LEGACY: Contender(_one_by_one(legacy), legacy.videos),
        **optional,
        "per-frame HDF5": Contender(
            _one_by_one(baselines.PerFrameHdf5(videos, hdf5_path)), [hdf5_path]
        ),
        _CAREFUL: Contender(_one_by_one(baselines.InRam(videos, baselines.careful_clip))),
        _TUNED: Contender(_one_by_one(baselines.InRam(videos, baselines.tuned_clip))),
        **{
            f"pre-sampled map, {name}": Contender(kind(videos, work.folder / f"{name}.f16").batch)
            for name, kind in maps.items()
        },
        SHUFFLED: Contender(ntukit.ClipSampler(store, train=True, cache_mb=0).sample_batch, shards),
        IN_ORDER: Contender(ntukit.ClipSampler(store).sample_batch),
        "limit, shuffled": limit,
        _LIMIT_IN_ORDER: limit,
    }


def sampling(work: Workspace, chart: Path | None = None) -> None:
    contenders, clips = _contenders(work), len(ntukit.ClipSampler(work.store))
    shuffled = np.random.default_rng(0).permutation(clips)
    # Each round moves on, so that over the rounds the legacy loader sees many different clips.
    orders = [np.roll(shuffled, -_SLOW_CLIPS * r) for r in range(work.rounds)]
    on_avx2 = {f"ntukit, {kind}, AVX2": kind for kind in ("shuffled", "evaluation order")}
    if processes.AVX2 not in processes.CPUS:
        on_avx2 = {}
    warm: dict[str, list[float]] = {name: [] for name in (*contenders, *on_avx2)}
    torch.set_num_threads(1)
    with on_cores(1), processes.contender(cpu=[*processes.CPUS][-1]) as limited:
        for contender in contenders.values():
            _run(contender, shuffled[:BATCH_SIZE])
        for kind in on_avx2.values():
            limited(kind, work.store.path)
        for order in orders:
            special = {LEGACY: order[:_SLOW_CLIPS]}
            special.update(dict.fromkeys((IN_ORDER, _LIMIT_IN_ORDER), np.arange(clips)))
            for name, contender in contenders.items():
                warm[name].append(_rate(contender, special.get(name, order)))
            for name, kind in on_avx2.items():
                warm[name].append(limited(kind, work.store.path))
        on_disk = {name: contender for name, contender in contenders.items() if contender.files}
        reads = {k: count_reads(functools.partial(_run, c, shuffled)) for k, c in on_disk.items()}
        few = shuffled[:_SLOW_CLIPS]
        runs = {name: functools.partial(_cold_rate, c, few) for name, c in on_disk.items()}
        cold = take_turns(runs, min(work.rounds, 3))

    rows = [[k, spread(v, 1), spread(ratios(v, warm[LEGACY]))] for k, v in warm.items()]
    table("One core, warm page cache", ["", "clips a second", "times legacy"], rows)
    for name in (_CAREFUL, _TUNED):
        print(f"\n{SHUFFLED}, times {name}: {spread(ratios(warm[SHUFFLED], warm[name]), 1)}")
    rows = [
        [
            name,
            spread(cold[name], 1),
            size_text(sum(path.stat().st_size for path in contenders[name].files)),
            f"{calls:,}",
            size_text(size),
        ]
        for name, (calls, size) in reads.items()
    ]
    header = ["", "clips a second, cold", "on disk", "read calls an epoch", "bytes an epoch"]
    table(f"One core, from files ({clips:,} clips an epoch)", header, rows)
    if chart:
        _draw({name: warm[name] for name in contenders}, chart)


def _draw(rates: dict[str, list[float]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((7.5, 4), dpi=120, layout="constrained")
    axes, medians = figure.subplots(), [statistics.median(v) for v in rates.values()]
    colours = ["#0b6e99" if name.startswith("ntukit") else "#b4bcc2" for name in rates]
    bars = axes.barh(list(rates), medians, color=colours)
    axes.bar_label(bars, [f"{rate:,.0f}" for rate in medians], padding=3)
    axes.invert_yaxis()
    axes.set_xlabel("clips a second on one core (23 frames of 2,048 points)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.1)
    figure.savefig(path)


def recipes(work: Workspace) -> None:
    changes: dict[str, dict[str, Any]] = {
        "default": {},
        "one clip a video": {"clips_per_video": 1},
        "rotation and shift": {"max_yaw_rad": 0.7, "max_pitch_rad": 0.17, "max_shift": 0.1},
        "jitter": {"jitter_sd": 0.01},
        "without the floor, and level": {"remove_floor": True, "level": True},
        "pixels, frames and affine": {"extras": ("pixels", "frames", "affine")},
        "tubes": {"tubes": ntukit.Tubes()},
        "two views, both counted as one clip": {"num_views": 2},
        "20 segments, 512 farthest points, height": {
            "frames_per_clip": 20,
            "num_points": 512,
            "frame_sampling": "segments",
            "point_sampling": "farthest",
            "normalize": "height",
        },
    }
    runs = {}
    for name, change in changes.items():
        sampler = ntukit.ClipSampler(
            work.store, ntukit.ClipConfig(**change), train=True, cache_mb=0
        )
        contender = Contender(sampler.batch)
        order = np.random.default_rng(0).permutation(len(sampler))[:_OPTION_CLIPS]
        _run(contender, order)  # Compiles the kernels, and fits the floors.
        runs[name] = functools.partial(_rate, contender, order)
    with on_cores(1):
        results = take_turns(runs, work.rounds)
    rows = [[name, spread(ratios(v, results["default"]), 2)] for name, v in results.items()]
    table("Options on one core, shuffled", ["", "times the default config's rate"], rows)
