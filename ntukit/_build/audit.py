"""The task that checks one part, by itself and against copies of its videos."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from ntukit._build.convert import first_difference, read_for_store
from ntukit._build.copies import Copy, Failure, SourceFiles, stamp
from ntukit._build.lossy import apply_loss
from ntukit._build.progress import Ticker, run_tasks
from ntukit._build.workers import Workers
from ntukit._core.errors import SourceError
from ntukit._store.catalog import Catalog
from ntukit._store.files.damage import DamageError
from ntukit._store.files.paths import StorePath
from ntukit._store.manifest import PARTS, PartEntry, read_manifest
from ntukit._store.part import Part
from ntukit._store.spec import Spec


@dataclasses.dataclass
class Audit:
    folder: StorePath
    entry: PartEntry
    spec: Spec
    slots: dict[int, list[Copy]]  # the videos that the store reads from this part
    trust_stamps: bool  # Skip a copy that has not changed since it was converted.


@dataclasses.dataclass
class Findings:
    damaged: dict[str, str] = dataclasses.field(default_factory=dict)  # video: cause
    other_damage: list[str] = dataclasses.field(default_factory=list)  # that touches no video
    failures: list[Failure] = dataclasses.field(default_factory=list)
    left_out: list[str] = dataclasses.field(default_factory=list)  # what else the copies hold


def _compare(
    task: Audit, part: Part, slot: int, sources: SourceFiles, copy: Copy, known: list[str]
) -> list[str]:
    """Raise if a copy differs from the store. Return what else its files hold."""
    files = sources.files(copy)
    if task.trust_stamps and stamp(copy, files) in known:
        return []
    frames, _, _, left_out, _ = read_for_store(sources, copy, files, task.spec, new=False)
    expected = (apply_loss(f, copy.name, t, task.spec.settings) for t, f in enumerate(frames))
    if difference := first_difference(expected, part.frames(slot)):
        raise SourceError(
            f"{copy} and the store: one name, {copy.name}, with two different contents "
            f"({difference}). The store keeps its own; build a new store if this copy is right."
            + " Its span or --invalid may have changed."
            * (bool(copy.span) or copy.invalid is not None)
        )
    return [f"{what} in {copy}" for what in left_out]


def audit(task: Audit, ticker: Ticker) -> Findings:
    findings, names, stamps = Findings(), task.entry.videos, {}
    try:
        stamps = read_manifest(task.folder).stamps
    except DamageError as error:
        findings.other_damage.append(str(error))
    try:
        part = Part(task.folder, task.entry, task.spec, thorough=True)
        if task.entry.stream_bytes == 0:
            part.stream.read(0, 1)  # The one chunk that belongs to no video.
    except DamageError as error:
        findings.damaged = {names[slot]: str(error) for slot in task.slots}
        return findings
    with contextlib.closing(SourceFiles()) as sources:
        for slot, copies in task.slots.items():
            name = names[slot]
            try:
                part.records(slot)
                for copy in copies:
                    try:
                        known = stamps.get(name, [])
                        findings.left_out += _compare(task, part, slot, sources, copy, known)
                    except SourceError as error:
                        findings.failures.append(Failure(name, str(error)))
            except DamageError as error:
                findings.damaged[name] = str(error)
            ticker.tick()
    return findings


def audit_parts(
    catalog: Catalog,
    copies: Mapping[str, list[Copy]],
    workers: Workers,
    scratch: Path,
    *,
    thorough: bool,
) -> Iterator[tuple[Audit, Findings]]:
    """Check parts. Unless `thorough`, leave out those with no copy, and trust stamps."""
    manifest, tasks = catalog.manifest, []
    for number, entry in enumerate(manifest.parts):
        live = np.sort(catalog.slot_of[catalog.part_of == number]).tolist()
        slots = {slot: copies.get(entry.videos[slot], []) for slot in live}
        if thorough or any(slots.values()):
            folder = catalog.path / PARTS / entry.name
            tasks.append(Audit(folder, entry, manifest.spec, slots, not thorough))
    sizes = [len(task.slots) for task in tasks]
    return run_tasks(workers.executor, audit, tasks, sizes, "checking", scratch)
