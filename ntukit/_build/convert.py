"""The two tasks that workers run, on parts of either kind: writing one, and checking one."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import shutil
import uuid
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from pathlib import Path
from typing import Any, Callable, NamedTuple

from ntukit._build.copies import Copy, Failure, FileLister, Slot, stamp
from ntukit._build.kinds import Kind, ReadCopy
from ntukit._build.readers.video import SourceVideo
from ntukit._build.workers import Ticker, run_tasks
from ntukit._core.errors import SourceError
from ntukit._core.frames import Frame, same_frame
from ntukit._store.files.damage import DamageError
from ntukit._store.manifest import read_manifest


def _first_difference(first: Iterable[Frame], second: Iterable[Frame]) -> str | None:
    """Where two videos differ, in words."""
    for t, (one, other) in enumerate(itertools.zip_longest(first, second)):
        if one is None or other is None:
            return "their frame counts differ"
        if not same_frame(one, other):
            return f"frame {t} differs"
    return None


@dataclasses.dataclass
class Conversion:
    kind: Kind
    scratch: Path
    videos: list[list[Copy]]
    replaced: dict[str, Slot]  # of those that a repair takes over from a damaged part

    def __len__(self) -> int:
        return len(self.videos)


class Converted(NamedTuple):
    folder: Path
    entry: Any  # a PartEntry or a SkeletonEntry
    failures: list[Failure]


def convert(task: Conversion, ticker: Ticker) -> Converted:
    """Write a part into a new scratch folder. Only the process that holds the lock publishes it.

    So a task that runs twice, or outlives its build, can do the store no harm.
    """
    folder, lister, failures = task.scratch / f"part-{uuid.uuid4().hex}", FileLister(), []
    folder.mkdir()
    try:
        writer = task.kind.writer(folder)
        with contextlib.closing(writer), task.kind.reader() as read:
            for copies in task.videos:
                replaced = task.replaced.get(copies[0].name)
                try:
                    video, stamps = _read_if_all_agree(copies, lister, read, not replaced)
                    task.kind.write(writer, copies[0], video, stamps, replaced)
                except SourceError as error:
                    failures.append(Failure(copies[0].name, str(error)))
                ticker.tick()
            return Converted(folder, writer.finish(), failures)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def _read_if_all_agree(
    copies: list[Copy], lister: FileLister, read: ReadCopy, is_new: bool
) -> tuple[SourceVideo, list[str]]:
    """The video and its copies' stamps. A copy that cannot be read may be the right one."""
    first, *others = copies
    files = lister.files(first)
    video, stamps = read(first, files, is_new), [stamp(first, files)]
    for other in others:
        video.frames, files = list(video.frames), lister.files(other)
        if difference := _first_difference(video.frames, read(other, files, is_new).frames):
            raise SourceError(
                f"{first} and {other}: one name, {first.name}, with two different contents "
                f"({difference}). Remove the wrong one."
            )
        stamps.append(stamp(other, files))
    return video, stamps


# Says what of a copy a store cannot give back, given the slot and the frames that it has.
FindLoss = Callable[[Copy, SourceVideo, Slot, "Iterable[Frame]"], "str | None"]


@dataclasses.dataclass
class Check:
    kind: Kind
    stored: list[Copy]  # the videos that the store reads from one part
    copies: dict[str, list[Copy]]
    trust_stamps: bool  # Skip a copy that has not changed since it was converted.
    find_loss: FindLoss | None

    def __len__(self) -> int:
        return len(self.stored)


@dataclasses.dataclass
class Findings:
    stored: list[Copy] = dataclasses.field(default_factory=list)  # as in the Check
    damaged: dict[str, str] = dataclasses.field(default_factory=dict)  # video: cause
    other_damage: list[str] = dataclasses.field(default_factory=list)  # that touches no video
    failures: list[Failure] = dataclasses.field(default_factory=list)
    losses: list[str] = dataclasses.field(default_factory=list)


def _check(task: Check, ticker: Ticker) -> Findings:
    findings, lister, stamps = Findings(), FileLister(), {}
    slots = {copy.name: copy.slot for copy in task.stored if copy.slot}
    first = next(iter(slots.values()))
    try:
        stamps = read_manifest(first.folder).stamps
    except DamageError as error:
        findings.other_damage.append(str(error))
    try:
        frames_in = task.kind.open_part(first)
    except DamageError as error:
        findings.damaged = dict.fromkeys(slots, str(error))
        return findings

    def compare(copy: Copy, slot: Slot) -> None:
        files = lister.files(copy)
        if task.trust_stamps and stamp(copy, files) in stamps.get(copy.name, ()):
            return
        video, frames = read(copy, files, False), list(frames_in(slot.number))
        if difference := _first_difference(video.frames, frames):
            hint = " Its span or --invalid may have changed." if copy.row else ""
            raise SourceError(
                f"{copy} and the store: one name, {copy.name}, with two different contents "
                f"({difference}). The store keeps its own; build a new store if this copy is "
                f"right.{hint}"
            )
        if task.find_loss and (loss := task.find_loss(copy, video, slot, frames)):
            findings.losses.append(f"{copy}: {loss}")

    with task.kind.reader() as read:
        for name, slot in slots.items():
            try:
                frames_in(slot.number)  # This reads its bytes, and checks them.
                for copy in task.copies.get(name, ()):
                    compare(copy, slot)
            except DamageError as error:
                findings.damaged[name] = str(error)
            except SourceError as error:
                findings.failures.append(Failure(name, str(error)))
            ticker.tick()
    return findings


def check_parts(
    kind: Kind,
    stored: Mapping[str, Copy],
    copies: Mapping[str, list[Copy]],
    executor: Executor,
    scratch: Path,
    *,
    thorough: bool,
    find_loss: FindLoss | None = None,
) -> list[Findings]:
    """Check parts, and compare copies with them.

    Unless `thorough`, leave out the parts of which there is no copy, and trust stamps.
    """
    by_part: dict[str, list[Copy]] = {}
    for copy in stored.values():
        assert copy.slot
        by_part.setdefault(copy.slot.entry.name, []).append(copy)
    tasks = []
    for _, held in sorted(by_part.items()):
        theirs = {copy.name: copies[copy.name] for copy in held if copy.name in copies}
        if thorough or theirs:
            tasks.append(Check(kind.only(theirs), held, theirs, not thorough, find_loss))
    results = dict(run_tasks(executor, _check, tasks, f"checking {kind.noun}s", scratch))
    return [dataclasses.replace(results[i], stored=task.stored) for i, task in enumerate(tasks)]
