"""The build routine: one for new stores, resumed builds, appends and repairs, on any executor."""

from __future__ import annotations

import contextlib
import dataclasses
import shutil
from collections.abc import Iterator
from pathlib import Path

from ntukit._build import plan as agree
from ntukit._build.audit import Audit, Findings, audit_parts
from ntukit._build.convert import Carried, Conversion, convert
from ntukit._build.copies import Copy, Failure
from ntukit._build.find.found import Found
from ntukit._build.progress import in_parts, run_tasks
from ntukit._build.readers.frames import Remarks
from ntukit._build.rows import Correction
from ntukit._build.skeletons import SkeletonCopies, SkeletonOutcome, add_skeletons
from ntukit._build.survey import survey
from ntukit._build.transaction import LockedStore, claim
from ntukit._build.workers import Workers
from ntukit._core.errors import SourceError, StoreError, note
from ntukit._core.text import count_text, first_few, size_text
from ntukit._store.catalog import Catalog
from ntukit._store.manifest import Manifest, PartEntry
from ntukit._store.spec import Spec


@dataclasses.dataclass
class Outcome:
    written: list[PartEntry] = dataclasses.field(default_factory=list)
    already_stored: int = 0
    repaired: int = 0
    corrected: int = 0  # rows of a table
    failures: list[Failure] = dataclasses.field(default_factory=list)
    skeletons: SkeletonOutcome | None = None


def build(
    found: Found,
    out: Path,
    wanted: Spec,
    workers: Workers,
    skeletons: SkeletonCopies,
    *,
    check_space: bool = True,
    forget_missing: bool = False,
) -> Outcome:
    """Make the store at `out` hold every video found. Bad videos are returned, not raised."""
    outcome = Outcome(failures=list(found.failures))
    with claim(out) as locked:
        for message in locked.notes:
            note(message)
        manifest = locked.manifest or Manifest(wanted, [])
        stored = Catalog(out, manifest)
        given = {name for name, copies in found.videos.items() if copies[0].invalid is not None}
        found.set_invalid({k: value for k, value in manifest.invalid.items() if k not in given})
        new = [copies for name, copies in found.videos.items() if name not in stored]
        agree.refuse_other_spec(out, manifest.spec, wanted, bool(new))
        outcome.already_stored = len(found.videos) - len(new)
        audits = list(audit_parts(stored, found.videos, workers, locked.scratch, thorough=False))
        outcome.failures += [failure for _, findings in audits for failure in findings.failures]
        correction = Correction(stored, found)
        manifest.rows = correction.rows_despite(outcome.failures)
        correction.note_surprises(manifest.rows)
        outcome.failures += [Failure(k, why) for k, why in found.absent.items() if k not in stored]
        if new:
            seen = survey(new, manifest.spec)
            agree.refuse_other_geometry(locked, manifest, new, seen)
            if not manifest.parts:
                agree.refuse_if_none_reads(seen, outcome.failures)
            manifest.spec = agree.settle(manifest.spec, seen)
            agree.note_unusual_depth(manifest.spec, new)
            _check_space(out, seen.needed_bytes, len(new), refuse=check_space)
        elif not manifest.parts:
            raise SourceError("\n".join(failure.message for failure in outcome.failures))

        tasks, damaged = _plan_repairs(locked, stored, found, audits, outcome)
        tasks += _plan_new_parts(locked, manifest, new, workers.size)
        if tasks:
            locked.begin(copies[0].name for copies in new)
        outcome.written, failures = _write_parts(locked, tasks, workers)
        outcome.failures += failures
        manifest.rows = correction.rows_despite(failures)
        outcome.corrected = correction.count_changes(manifest.rows)

        outcome.repaired = sum(name in damaged for e in outcome.written for name in e.videos)
        manifest.parts += outcome.written
        manifest.missing = {} if forget_missing else _missing_before(manifest, locked, found)
        _record_missing_and_options(manifest, found, outcome.failures)
        locked.finish(manifest)
        if skeletons and manifest.parts:  # A kill from here on leaves the depth usable.
            if manifest.spec.grid.shape != manifest.spec.dataset.frame_shape:
                note("Note: the skeletons' pixels are those of NTU's frames, and these are others.")
            outcome.skeletons = add_skeletons(locked, Catalog(out, manifest), skeletons, workers)
            outcome.failures += outcome.skeletons.failures
            manifest.skeletons += outcome.skeletons.written
            locked.finish(manifest)
    return outcome


def _write_parts(
    locked: LockedStore, tasks: list[Conversion], workers: Workers
) -> tuple[list[PartEntry], list[Failure]]:
    executor, sizes = workers.executor, [task.size for task in tasks]
    written, failures, remarks = [], [], {}
    results = run_tasks(executor, convert, tasks, sizes, "converting", locked.scratch)
    with contextlib.closing(results):
        for _, result in results:
            failures += result.failures
            remarks.update(result.remarks)
            if result.entry.videos:
                locked.publish_part(result.folder, result.entry)
                written.append(result.entry)
    _note_remarks(remarks)
    return written, failures


def _note_remarks(by_video: dict[str, Remarks]) -> None:
    for remark in sorted({each for remarks in by_video.values() for each in remarks if each.text}):
        numbers = {name: each[remark] for name, each in sorted(by_video.items()) if remark in each}
        videos = f"{count_text(len(numbers), 'video')}: {first_few(list(numbers))}"
        note(f"Note: {remark.text.format(max(numbers.values()))}. This concerns {videos}.")


def _missing_before(manifest: Manifest, locked: LockedStore, found: Found) -> dict[str, str]:
    """What earlier runs left out, less the zips and folders that can now be read."""
    cause = "its build was interrupted, and then finished without its source"
    missing = {**dict.fromkeys(locked.pending(), cause), **found.missing, **manifest.missing}
    return {key: why for key, why in missing.items() if key not in found.opened}


def _record_missing_and_options(manifest: Manifest, found: Found, failures: list[Failure]) -> None:
    lost = {failure.what: failure.message for failure in failures if failure.lost}
    held = {name for entry in manifest.parts for name in entry.videos}
    missing = {**manifest.missing, **lost}
    manifest.missing = {what: missing[what] for what in sorted(missing) if what not in held}
    taken = {k: copies[0] for k, copies in found.videos.items() if k in held and k not in lost}
    keys = {**manifest.keys, **{name: copy.key for name, copy in taken.items()}}
    manifest.keys = {name: key for name, key in keys.items() if key and name in held}
    manifest.invalid.update({k: c.invalid for k, c in taken.items() if c.invalid is not None})


def _check_space(out: Path, needed: int, videos: int, *, refuse: bool) -> None:
    free = shutil.disk_usage(out).free
    estimate = (
        f"Space needed for {count_text(videos, 'video')}: about {size_text(needed)}, "
        f"of {size_text(free)} free."
    )
    if refuse and needed > free:
        raise StoreError(
            f"{out}: the disk is too full. {estimate} Free some space, give another --out, "
            "or pass --no-space-check to try all the same."
        )
    note(estimate)


def _plan_new_parts(
    locked: LockedStore, manifest: Manifest, new: list[list[Copy]], workers: int
) -> Iterator[Conversion]:
    for videos in in_parts(new, workers):
        rows = manifest.rows and manifest.rows.only(copies[0].name for copies in videos)
        yield Conversion(locked.scratch, manifest.spec, rows, videos)


def _plan_repairs(
    locked: LockedStore,
    stored: Catalog,
    found: Found,
    audits: list[tuple[Audit, Findings]],
    outcome: Outcome,
) -> tuple[list[Conversion], set[str]]:
    """Tasks for the stored videos that are damaged, and that the sources hold too."""
    tasks, damaged = [], set()
    for part, findings in audits:
        repairable = [name for name in findings.damaged if name in found.videos]
        for name in sorted(findings.damaged.keys() - repairable):
            cause = f"{name} is damaged in the store, and these sources lack it. Add its source."
            outcome.failures.append(Failure(name, cause))
        damaged.update(repairable)
        # Moving the sound videos out too lets the damaged part be removed.
        sound = [slot for slot in part.slots if part.entry.videos[slot] not in findings.damaged]
        if repairable or (findings.other_damage and not findings.damaged):
            retire = sound and len(repairable) == len(findings.damaged)
            carried = Carried(part.folder, part.entry, sound) if retire else None
            videos = [found.videos[name] for name in repairable]
            checksums = dict(zip(part.entry.videos, part.entry.checksums))
            rows = stored.manifest.rows and stored.manifest.rows.only(part.entry.videos)
            tasks.append(Conversion(locked.scratch, part.spec, rows, videos, carried, checksums))
    return tasks, damaged
