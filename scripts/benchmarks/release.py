"""This checkout beside the last release, which is taken from git, and beside pre-sampled points."""

from __future__ import annotations

import contextlib
import functools
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import ntukit
from ntukit._core.frames import frame_of
from ntukit._store.codec.records import encode
from ntukit._store.spec import Settings

from benchmarks.large import DELAY_S, repeated
from benchmarks.measure import on_cores, ratios, seconds, spread, table, take_turns
from benchmarks.processes import CPUS, NATIVE, ROOT, contender, environment
from benchmarks.web import distant
from benchmarks.workspace import Workspace, new_names, preprocess_command, write_store

RELEASE = "793085d"
_OLDEST = ROOT / ".venv-oldest" / "bin" / "python"  # `make test-oldest` sets it up.
_THEN, _NOW = "the release", "this checkout"
_MAPS = {"pre-sampled map, plain": "PlainMap", "pre-sampled map, tuned": "TunedMap"}
_HEADER = ["clips a second", "times the release"]
_CLIPS_OF_A_SIZE = 160
_TURNS, _TURNS_OF_A_LOADER = 3, 10  # in a round, of half a second each

Measure = Callable[..., float]


def codes_of(work: Workspace) -> dict[str, Path]:
    folder = work.folder / RELEASE
    if not folder.exists():
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASE, "ntukit"])
        folder.mkdir()
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return {_THEN: folder, _NOW: ROOT}


@contextlib.contextmanager
def pair_on(work: Workspace, cpu: str) -> Iterator[dict[str, Measure]]:
    with on_cores(1), contextlib.ExitStack() as stack:
        yield {k: stack.enter_context(contender(code, cpu)) for k, code in codes_of(work).items()}


def _compare(
    runs: Mapping[str, Callable[[], float]], rounds: int, turns: int = _TURNS
) -> list[list[str]]:
    take_turns(runs, 1)  # Compiles the kernels.
    rates = take_turns(runs, rounds, turns)
    return [[name, spread(v), spread(ratios(v, rates[_THEN]), 2)] for name, v in rates.items()]


def release(work: Workspace) -> None:
    rows, store = [], work.store.path
    for cpu in CPUS:
        with pair_on(work, cpu) as pair, contender(
            python=_OLDEST if _OLDEST.exists() else sys.executable
        ) as oldest:
            for kind in ("shuffled", "evaluation order", "windowed epoch"):
                runs = {name: functools.partial(each, kind, store) for name, each in pair.items()}
                if kind == "shuffled":
                    runs.update(
                        {k: functools.partial(pair[_NOW], v, store) for k, v in _MAPS.items()}
                    )
                    if cpu == NATIVE and _OLDEST.exists():
                        runs[f"{_NOW}, oldest stack"] = functools.partial(oldest, kind, store)
                rows += [[cpu, kind, *row] for row in _compare(runs, work.rounds)]
    table("One core, beside the release", ["", "", "", *_HEADER], rows)


def loaders(work: Workspace) -> None:
    """The DataModule's, with its thread. The server has the other cores."""
    rows = []
    with repeated(work) as (path, _), distant(path.parent, DELAY_S) as (url, _):
        cases: dict[str, Any] = {
            "shuffled": ("shuffled loader", path, {}),
            "in order": ("ordered loader", path, {}),
            "windowed": ("windowed loader", path, {}),
            "windowed, shared points": ("windowed loader", path, {"share_points": True}),
            # By whole epochs, or it would download during the other's turns.
            "windowed, over HTTP": ("new epoch", f"{url}/{path.name}", {"shuffle": "windowed"}),
        }
        with pair_on(work, NATIVE) as pair:
            for case, (kind, store, config) in cases.items():
                runs = {
                    k: functools.partial(each, kind, store, **config) for k, each in pair.items()
                }
                rounds, turns = work.rounds, _TURNS_OF_A_LOADER
                if kind == "new epoch":
                    rounds, turns = min(rounds, 3), 1
                rows += [[case, *row] for row in _compare(runs, rounds, turns)]
    table("The loaders on one core, beside the release", ["", "", *_HEADER], rows)


def stores_by_size(work: Workspace, clips: int, sizes: Sequence[int]) -> Iterator[ntukit.Store]:
    """Of the sample's videos with the smallest, the middle and the largest frames, each repeated.

    The last comes again beside its own mirror image, for the size of a video of two people.
    """
    sampler = ntukit.ClipSampler(work.store)
    videos = [work.store[name] for name in sampler.videos if name not in sampler.dropped]
    depths = [np.array([each.depth(t) for t in range(each.num_frames)]) for each in videos]
    depths.sort(key=lambda maps: np.count_nonzero(maps) / len(maps))
    doubled = np.where(depths[-1], depths[-1], depths[-1][:, ::-1, ::-1])
    for size in sizes:
        maps = (depths[0], depths[len(depths) // 2], depths[-1], doubled)[size]
        records = [encode(frame_of(image), Settings()) for image in maps]
        copies = [records] * -(-clips // ((len(maps) - 43) // 2))
        yield ntukit.open_store(write_store(work.folder / f"{size}.zarr", zip(new_names(), copies)))


def sizes(work: Workspace) -> None:
    rows, stores = [], list(stores_by_size(work, _CLIPS_OF_A_SIZE, range(4)))
    for cpu in CPUS:
        with pair_on(work, cpu) as pair:
            for store in stores:
                video = store[store.names[0]]
                points = np.mean([len(video.points(t)) for t in range(video.num_frames)])
                runs = {
                    k: functools.partial(each, "shuffled", store.path) for k, each in pair.items()
                }
                rows.append([cpu, f"{points:,.0f}", *_compare(runs, work.rounds)[1][1:]])
    table("One core, shuffled, by the size of the frames", ["", "points a frame", *_HEADER], rows)


def _first_clips(code: Path, cpu: str, store: Path) -> Any:
    """With an empty cache, and then with the cache that it has left."""
    program = "import sys, ntukit; ntukit.ClipSampler(sys.argv[1], train=True).sample(0)"
    with tempfile.TemporaryDirectory() as empty:
        env = {**environment(code, cpu), "NUMBA_CACHE_DIR": empty}
        command = [sys.executable, "-c", program, str(store.resolve())]
        run = functools.partial(subprocess.run, command, env=env, cwd=empty, check=True)
        return seconds(run), seconds(run)


def compiling(work: Workspace) -> None:
    rows, codes, store = [], codes_of(work), work.store.path
    with on_cores(1):
        for cpu in CPUS:
            runs = {k: functools.partial(_first_clips, v, cpu, store) for k, v in codes.items()}
            took = np.transpose(list(take_turns(runs, min(work.rounds, 3)).values()), (2, 0, 1))
            for cache, (then, now) in zip(("empty", "warm"), took.tolist()):
                rows.append(
                    [cpu, cache, spread(then, 1), spread(now, 1), spread(ratios(now, then), 2)]
                )
    table("Seconds to the first clip", ["", "Numba's cache", *codes, "ratio"], rows)


def _build(code: Path, source: Path) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = preprocess_command(source.resolve(), Path(folder, "store"), "--workers=1")
        env = environment(code, NATIVE)
        return seconds(
            lambda: subprocess.run(command, env=env, cwd=folder, check=True, capture_output=True)
        )


def rebuild(work: Workspace) -> None:
    rows, codes = [], codes_of(work)
    for source in filter(None, (work.zip, work.given_msr)):
        runs = {k: functools.partial(_build, code, source) for k, code in codes.items()}
        with on_cores(1):
            take_turns(runs, 1)
            then, now = take_turns(runs, work.rounds).values()
        rows.append([source.name, spread(then, 1), spread(now, 1), spread(ratios(then, now), 2)])
    table("Seconds to build, on one core", ["", *codes, "times as fast"], rows)
