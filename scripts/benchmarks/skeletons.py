"""What skeletons cost: reading their files, room in the store, and time in a clip."""

from __future__ import annotations

import functools
import itertools
import shutil
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ntukit
from ntukit._build.copies import FileLister
from ntukit._build.find.by_name import find_by_name
from ntukit._build.readers.skeleton import read_skeleton
from ntukit._store.files.publish import tree_size
from ntukit._store.store import catalog_of
from ntukit._tools.demo.synthetic import DEMO_NAMES, write_skeletons

from benchmarks.measure import count_reads, on_cores, ratios, seconds, spread, table, take_turns
from benchmarks.processes import CPUS, contender
from benchmarks.workspace import Workspace, new_names, preprocess, write_store

_VIDEOS = 768  # three windows
_JOINTS, _PEOPLE = {"extras": ["joints"]}, {"people_only": True}
_CASES: dict[str, dict[str, Any]] = {
    "shuffled batches": {
        "joints": ("shuffled batches", _JOINTS),
        "joints, each read anew": ("shuffled batches, no skeleton kept", _JOINTS),
        "parts": ("shuffled batches", {"extras": ["parts"]}),
        "people_only": ("shuffled batches", _PEOPLE),
    },
    "windowed epoch": {
        "people_only, share_points": ("windowed epoch", {**_PEOPLE, "share_points": True})
    },
}


def _files(source: Path) -> Iterator[tuple[str, bytes]]:
    for name, (copy, *_) in find_by_name([source], depth=False, skeletons=True).skeletons.items():
        yield name, FileLister().files(copy)[0].read()


def _reading(source: Path, rounds: int) -> str:
    frames = sum(read_skeleton(data).shape[1] for _, data in _files(source))
    with on_cores(1):
        took = [
            seconds(lambda: [read_skeleton(d) for _, d in _files(source)]) for _ in range(rounds)
        ]
    return spread([frames / each for each in took])


def _repeated(work: Workspace, source: Path) -> tuple[Path, float]:
    """Of the videos that have a skeleton. Also the share that those add to its size."""
    catalog, folder = catalog_of(work.store), work.folder / "skeleton files"
    files = {name: data for name, data in _files(source) if name in catalog}
    places = {name: catalog.locate(catalog.number(name)) for name in files}
    records = {name: part.records(slot) for name, (part, slot) in places.items()}
    originals = dict(itertools.islice(zip(new_names(), itertools.cycle(files)), _VIDEOS))
    path = write_store(work.folder / "bodies.zarr", ((k, records[v]) for k, v in originals.items()))
    folder.mkdir(exist_ok=True)
    for name, original in originals.items():
        (folder / f"{name}.skeleton").write_bytes(files[original])
    before = tree_size(path)
    preprocess(f"--skeletons={folder}", path)
    shutil.rmtree(folder)
    print(f"\n{len(files)} videos have a skeleton. They are repeated to {_VIDEOS}.")
    return path, tree_size(path) / before - 1


def _reads(path: Path) -> list[str]:
    """For each video, in a new loader's first epoch and in its second."""
    config: Any = _JOINTS
    for _ in range(2):  # The first loads the kernels.
        data = ntukit.NTUDataModule(path, config, shuffle="windowed")
        epoch: Any = functools.partial(deque, data.train_dataloader(), 0)
        counts = [f"{count_reads(epoch)[0] / _VIDEOS:.2f}" for _ in range(2)]
    return counts


def skeletons(work: Workspace) -> None:
    if (source := work.given_skeletons) is None:
        if work.given_zip:
            print("\nSkeletons are left out: give those of your videos with --skeletons.")
            return
        write_skeletons(source := work.folder / "skeletons.zip", DEMO_NAMES)
    (path, growth), rows = _repeated(work, source), []
    for cpu in CPUS:
        with on_cores(1), contender(cpu=cpu) as measure:
            for plain, cases in _CASES.items():
                runs = {
                    k: functools.partial(measure, kind, path, **c) for k, (kind, c) in cases.items()
                }
                runs[""] = functools.partial(measure, plain, path)
                take_turns(runs, 1)
                rates = take_turns(runs, min(work.rounds, 3) if "epoch" in plain else work.rounds)
                rows += [[cpu, plain, k, spread(ratios(rates[k], rates[""]), 2)] for k in cases]
    table("Skeletons on one core", ["", "", "", "times the default config's rate"], rows)
    header = ["frames read a second", "more bytes", "reads a video, first epoch", "second epoch"]
    table(
        "Skeleton files", header, [[_reading(source, work.rounds), f"{growth:.1%}", *_reads(path)]]
    )
    shutil.rmtree(path)
