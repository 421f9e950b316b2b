"""Adding skeletons to a store, and checking those that it has."""

from __future__ import annotations

import contextlib
import dataclasses
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Mapping, NamedTuple, Union

import numpy as np

from ntukit._build import limits
from ntukit._build.audit import Findings
from ntukit._build.copies import Copy, Failure, SourceFiles, blaming, stamp
from ntukit._build.find.by_name import discover_skeletons
from ntukit._build.find.found import Found
from ntukit._build.progress import Ticker, in_parts, run_tasks
from ntukit._build.readers.skeleton import read_skeleton
from ntukit._build.transaction import LockedStore
from ntukit._build.workers import Workers
from ntukit._core.arrays import Array
from ntukit._core.errors import SourceError, note
from ntukit._core.text import count_text, first_few, size_text
from ntukit._store.catalog import Catalog
from ntukit._store.files.damage import DamageError
from ntukit._store.files.paths import StorePath
from ntukit._store.manifest import SkeletonEntry, read_manifest
from ntukit._store.skeletons import SkeletonPart, SkeletonSlot
from ntukit._store.spec import Spec
from ntukit._store.writer import SkeletonWriter

SkeletonCopy = Union[Copy, SkeletonSlot]  # a file, or a skeleton of another store
SkeletonCopies = Mapping[str, "Sequence[SkeletonCopy]"]


def find_skeletons(
    sources: Sequence[str | Path], stores: Sequence[Catalog], found: Found, spec: Spec
) -> tuple[SkeletonCopies, list[Failure]]:
    """Those of `--skeletons`, and those that come with the videos of stores that are sources."""
    if why := spec.why_no_skeletons:
        if sources:
            raise SourceError(f"--skeletons: {why}")
        if any(store.skeletons for store in stores):
            note(f"Note: the source's skeletons are left out. {why}")
        return {}, []
    given = discover_skeletons(sources)
    if sources and not given.skeletons:
        raise SourceError("\n".join(f"--skeletons {each.message}" for each in given.failures))
    if found.skeletons and not sources:
        note("Note: the sources have skeletons too. To store them, name them after --skeletons.")
    copies: dict[str, list[SkeletonCopy]] = {k: [*v] for k, v in given.skeletons.items()}
    for store in stores:
        for name in store.skeletons.places.keys() & found.videos.keys() - given.skeletons.keys():
            copies.setdefault(name, []).append(store.skeletons.slot_of(name))
    return copies, given.failures


class _Reader(SourceFiles):
    def __init__(self) -> None:
        super().__init__()
        self._of_stores: dict[str, SkeletonPart] = {}

    def stamp(self, copy: SkeletonCopy) -> str:
        if isinstance(copy, SkeletonSlot):
            return str(copy.entry.checksums[copy.number])
        return stamp(copy, self.files(copy))

    def skeleton(self, copy: SkeletonCopy, frames: int) -> Array:
        if isinstance(copy, SkeletonSlot):
            if str(copy.folder) not in self._of_stores:
                self._of_stores[str(copy.folder)] = SkeletonPart(copy.folder, copy.entry)
            try:
                skeleton = self._of_stores[str(copy.folder)].read(copy.number)
            except DamageError as error:
                raise SourceError(str(error)) from None
        else:
            (file,) = self.files(copy)
            with blaming(copy):
                limits.SKELETON_BYTES.check(file.size)
                skeleton = read_skeleton(self.read(copy, file))
        if skeleton.shape[1] != frames:
            raise SourceError(
                f"{copy}: it has {skeleton.shape[1]:,} frames, and its video has {frames:,}. "
                "Use the original files of both."
            )
        return skeleton

    def compare(self, copy: SkeletonCopy, skeleton: Array, holder: object) -> None:
        if not np.array_equal(self.skeleton(copy, skeleton.shape[1]), skeleton):
            raise SourceError(f"{copy} and {holder}: one video, with two different skeletons.")


class _Check(NamedTuple):
    folder: StorePath
    entry: SkeletonEntry
    slots: dict[int, Sequence[SkeletonCopy]]  # the skeletons that the store reads from this part
    trust_stamps: bool


def _check(task: _Check, ticker: Ticker) -> Findings:
    findings, part, stamps = Findings(), SkeletonPart(task.folder, task.entry), {}
    try:
        stamps = read_manifest(task.folder).stamps
        part.check_files()
    except DamageError as error:
        findings.other_damage.append(str(error))
    with contextlib.closing(_Reader()) as reader:
        for slot, copies in task.slots.items():
            name = task.entry.videos[slot]
            try:
                skeleton = part.read(slot)
                for copy in copies:
                    if not (task.trust_stamps and reader.stamp(copy) in stamps.get(name, ())):
                        reader.compare(copy, skeleton, "the store, which keeps its own")
            except DamageError as error:
                findings.damaged[name] = str(error)
            except SourceError as error:
                findings.failures.append(Failure(name, str(error)))
            ticker.tick()
    return findings


def check_skeletons(
    catalog: Catalog, copies: SkeletonCopies, workers: Workers, scratch: Path, *, thorough: bool
) -> list[tuple[list[str], Findings]]:
    """For each part, its videos and what was found. See `audit_parts`."""
    tasks = {p: _Check(p.folder, p.entry, {}, not thorough) for p in catalog.skeletons.parts}
    for name, (part, slot) in catalog.skeletons.places.items():
        tasks[part].slots[slot] = copies.get(name, ())
    due = [task for task in tasks.values() if thorough or any(task.slots.values())]
    sizes = [len(task.slots) for task in due]
    results = run_tasks(workers.executor, _check, due, sizes, "checking skeletons", scratch)
    return [([task.entry.videos[slot] for slot in task.slots], found) for task, found in results]


class _Conversion(NamedTuple):
    scratch: Path
    spec: Spec
    videos: Sequence[tuple[str, int, Sequence[SkeletonCopy]]]  # with their counts of frames


def _convert(task: _Conversion, ticker: Ticker) -> tuple[Path, SkeletonEntry, list[Failure]]:
    folder, failures = task.scratch / f"skeletons-{uuid.uuid4().hex}", []
    folder.mkdir()
    writer = SkeletonWriter(folder, task.spec)
    with contextlib.closing(writer), contextlib.closing(_Reader()) as reader:
        for name, frames, (first, *others) in task.videos:
            try:
                stamps = [reader.stamp(copy) for copy in (first, *others)]
                skeleton = reader.skeleton(first, frames)
                for other in others:
                    reader.compare(other, skeleton, first)
                writer.add(name, skeleton, stamps)
            except SourceError as error:
                failures.append(Failure(name, str(error)))
            ticker.tick()
        return folder, writer.finish(), failures


@dataclasses.dataclass
class SkeletonOutcome:
    written: list[SkeletonEntry] = dataclasses.field(default_factory=list)
    already_stored: int = 0
    repaired: int = 0
    without_video: list[str] = dataclasses.field(default_factory=list)
    failures: list[Failure] = dataclasses.field(default_factory=list)

    def __str__(self) -> str:
        videos = count_text(sum(len(part.videos) for part in self.written), "skeleton")
        frames = count_text(sum(sum(part.frames) for part in self.written), "frame")
        text = f"Wrote {videos}, {frames}: {size_text(sum(e.stored_bytes for e in self.written))}."
        if self.already_stored:
            text += f" Already stored: {count_text(self.already_stored, 'skeleton')}"
            text += f", {self.repaired:,} of them now repaired." if self.repaired else "."
        if names := self.without_video:
            text += f" Left out {count_text(len(names), 'skeleton')} whose video is not in the "
            text += f"store: {first_few(names)}."
        return text


def add_skeletons(
    locked: LockedStore, stored: Catalog, copies: SkeletonCopies, workers: Workers
) -> SkeletonOutcome:
    """Write those that the store lacks, and those of a damaged part anew."""
    outcome = SkeletonOutcome(without_video=sorted(name for name in copies if name not in stored))
    held, due = stored.skeletons.places, set()
    for names, found in check_skeletons(stored, copies, workers, locked.scratch, thorough=False):
        outcome.failures += found.failures
        if found.damaged or found.other_damage:
            due |= (copies.keys() & names) - {failure.what for failure in found.failures}
        for name in sorted(found.damaged.keys() - copies.keys()):
            cause = f"The skeleton of {name} is damaged in the store, and these sources lack it."
            outcome.failures.append(Failure(name, cause))
    outcome.already_stored = len(copies.keys() & held)
    due.update(name for name in copies if name in stored and name not in held)
    videos = [(name, int(stored.frames[stored.number(name)]), copies[name]) for name in sorted(due)]
    tasks = [_Conversion(locked.scratch, stored.spec, v) for v in in_parts(videos, workers.size)]
    if tasks:
        locked.begin(())
    sizes = [len(task.videos) for task in tasks]
    results = run_tasks(workers.executor, _convert, tasks, sizes, "skeletons", locked.scratch)
    with contextlib.closing(results):
        for _, (folder, entry, failures) in results:
            outcome.failures += failures
            if entry.videos:
                locked.publish_part(folder, entry)
                outcome.written.append(entry)
                outcome.repaired += sum(name in held for name in entry.videos)
    return outcome
