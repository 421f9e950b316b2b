"""The task that writes one part."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import shutil
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ntukit._build.copies import Copy, Failure, File, SourceFiles, stamp
from ntukit._build.lossy import apply_loss
from ntukit._build.progress import Ticker
from ntukit._build.readers.frames import Remarks
from ntukit._build.readers.video import SourceVideo, read_video
from ntukit._core.errors import SourceError
from ntukit._core.frames import Frame, same_frame
from ntukit._datasets.own import TableRows
from ntukit._store.codec.records import Record, encode
from ntukit._store.files.paths import StorePath
from ntukit._store.manifest import PartEntry
from ntukit._store.part import Part
from ntukit._store.spec import Geometry, Settings, Spec
from ntukit._store.writer import PartWriter, checksum_of


class Carried(NamedTuple):
    """Sound videos to take over from a damaged part."""

    folder: StorePath
    entry: PartEntry
    slots: list[int]


@dataclasses.dataclass
class Conversion:
    scratch: Path
    spec: Spec
    rows: TableRows | None
    videos: list[list[Copy]]
    carried: Carried | None = None
    checksums: dict[str, int] = dataclasses.field(default_factory=dict)  # of videos to repair

    @property
    def size(self) -> int:
        return len(self.videos) + (len(self.carried.slots) if self.carried else 0)


class Converted(NamedTuple):
    folder: Path
    entry: PartEntry
    failures: list[Failure]
    remarks: dict[str, Remarks]  # by video


def read_for_store(
    sources: SourceFiles, copy: Copy, files: list[File], spec: Spec, *, new: bool
) -> SourceVideo:
    """A copy before any loss, if it belongs in a store of this spec.

    Depth maps stand for the default camera in a `new` video. Against a stored one, any will do.
    """
    video = read_video(sources, copy, files, spec)
    found, geometry = video.geometry, spec.geometry
    same_size = found and geometry and found.shape == geometry.shape
    if found not in (None, geometry) and not (same_size and video.from_depth_maps and not new):
        raise SourceError(disagreement(copy, found, geometry))
    return video


def disagreement(copy: Copy, found: Geometry | None, geometry: Geometry | None) -> str:
    return (
        f"{copy}: it has {found}, but the store has {geometry}. "
        "Sources that disagree need separate stores."
    )


def first_difference(first: Iterable[Frame], second: Iterable[Frame]) -> str | None:
    """Where two videos differ, in words."""
    for t, (one, other) in enumerate(itertools.zip_longest(first, second)):
        if one is None or other is None:
            return "their frame counts differ"
        if not same_frame(one, other):
            return f"frame {t} differs"
    return None


def encode_video(frames: list[Frame], name: str, settings: Settings) -> list[Record]:
    return [encode(apply_loss(f, name, t, settings), settings) for t, f in enumerate(frames)]


def _add_video(
    writer: PartWriter,
    sources: SourceFiles,
    copies: list[Copy],
    task: Conversion,
    remarks: dict[str, Remarks],
) -> list[Failure]:
    """Add a video if all of its copies can be read and agree: a bad one may be the right one."""
    name, failures, stamps = copies[0].name, [], []
    is_whole = len(copies) == 1 and copies[0].invalid is None and not copies[0].span
    if is_whole and (slot := copies[0].slot) and slot.spec == task.spec:
        with contextlib.suppress(SourceError):  # It is met again below, and reported.
            records, (file,) = sources.records(slot), sources.files(copies[0])
            if task.checksums.get(name, file.version[0]) == file.version[0]:
                writer.add(name, records, file.size, [stamp(copies[0], [file])])
                return []
    chosen: tuple[Copy, SourceVideo, int] | None = None
    for copy in copies:
        try:
            files = sources.files(copy)
            new = name not in task.checksums
            video = read_for_store(sources, copy, files, task.spec, new=new)
        except SourceError as error:
            failures.append(Failure(name, str(error)))
            continue
        if chosen is None:
            chosen = copy, video, sum(file.size for file in files)
        elif difference := first_difference(chosen[1].frames, video.frames):
            cause = f"one name, {name}, with two different contents ({difference})"
            message = f"{chosen[0]} and {copy}: {cause}. Remove the wrong one."
            return [*failures, Failure(name, message)]
        stamps.append(stamp(copy, files))
    if failures or chosen is None:
        return failures
    copy, video, source_bytes = chosen
    records = encode_video(video.frames, name, task.spec.settings)
    if name in task.checksums and task.checksums[name] != checksum_of(records):
        cause = f"it is not what the store held as {name}, so it cannot repair that"
        return [Failure(name, f"{copy}: {cause}. Give the original.")]
    writer.add(name, records, source_bytes, stamps)
    remarks[name] = video.remarks
    return []


def convert(task: Conversion, ticker: Ticker) -> Converted:
    """Write a part into a new scratch folder. Only the process that holds the lock publishes it.

    So a task that runs twice, or outlives its build, can do the store no harm.
    """
    folder = task.scratch / f"part-{uuid.uuid4().hex}"
    folder.mkdir()
    failures: list[Failure] = []
    remarks: dict[str, Remarks] = {}
    try:
        writer = PartWriter(folder, task.spec, task.rows)
        with contextlib.closing(writer), contextlib.closing(SourceFiles()) as sources:
            if task.carried:
                old_folder, entry, slots = task.carried
                part = Part(old_folder, entry, task.spec)
                for slot in slots:
                    writer.add(entry.videos[slot], part.records(slot), entry.source_bytes[slot], [])
                    ticker.tick()
            for copies in task.videos:
                failures += _add_video(writer, sources, copies, task, remarks)
                ticker.tick()
            return Converted(folder, writer.finish(), failures, remarks)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
