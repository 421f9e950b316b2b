"""The build routine: one for new stores, resumed builds, appends and repairs, on any executor."""

from __future__ import annotations

import dataclasses
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from ntukit._core.camera import NTU_FRAME_SHAPE
from ntukit._core.errors import SourceError, StoreError
from ntukit._core.text import count_text, size_text
from ntukit._sources.copies import UNMASKED, Copy, Failure
from ntukit._sources.discover import Found
from ntukit._store.catalog import Catalog
from ntukit._store.manifest import Manifest, PartEntry
from ntukit._store.spec import Geometry, Settings, Spec
from ntukit._tools.build.audit import audit_parts
from ntukit._tools.build.convert import Carried, Conversion, convert, disagreement
from ntukit._tools.build.executors import Workers
from ntukit._tools.build.locked import LockedStore, claim
from ntukit._tools.build.progress import run_tasks
from ntukit._tools.build.survey import Survey, survey

# NTU120 becomes about 150 parts of five files, and an interruption costs each worker minutes.
_MAX_PART_VIDEOS = 768
_MIN_PARTS = 12


@dataclasses.dataclass
class Outcome:
    written: list[PartEntry] = dataclasses.field(default_factory=list)
    already_stored: int = 0
    repaired: int = 0
    failures: list[Failure] = dataclasses.field(default_factory=list)


def preprocess(
    found: Found,
    out: Path,
    settings: Settings,
    workers: Workers,
    *,
    say: Callable[[str], None],
    check_space: bool = True,
    forget_missing: bool = False,
) -> Outcome:
    """Make the store at `out` hold every video found. Bad videos are returned, not raised."""
    outcome = Outcome(failures=list(found.failures))
    with claim(out) as locked:
        for note in locked.notes:
            say(note)
        manifest = locked.manifest or Manifest(Spec(settings), [])
        if manifest.spec.settings != settings:
            raise StoreError(
                f"{out} was built with `{manifest.spec.settings}`, and cannot take videos with "
                f"other settings (`{settings}`). Repeat its settings, or give another --out."
            )
        stored = Catalog(out, manifest)
        new = [copies for name, copies in found.videos.items() if name not in stored]
        outcome.already_stored = len(found.videos) - len(new)
        if new:
            seen = survey(new, manifest.spec)
            _refuse_other_geometry(locked, manifest, new, seen)
            _settle_geometry(manifest, new, seen, outcome, say)
            _check_space(out, seen.needed_bytes, len(new), say, refuse=check_space)

        tasks, damaged = _plan_repairs(locked, stored, found, workers, outcome)
        size = min(-(-len(new) // max(_MIN_PARTS, 2 * workers.size)), _MAX_PART_VIDEOS) or 1
        for first in range(0, len(new), size):
            videos = new[first : first + size]
            tasks.append(Conversion(locked.scratch, manifest.spec, videos))
        if tasks:
            locked.begin(copies[0].name for copies in new)
        sizes = [task.size for task in tasks]
        for _, result in run_tasks(
            workers.executor, convert, tasks, sizes, "converting", locked.scratch
        ):
            outcome.failures += result.failures
            if result.entry.videos:
                locked.publish_part(result.folder, result.entry)
                outcome.written.append(result.entry)

        outcome.repaired = sum(name in damaged for e in outcome.written for name in e.videos)
        manifest.parts += outcome.written
        earlier = {} if forget_missing else _missing_before(manifest, locked, found)
        lost = {failure.subject: failure.message for failure in outcome.failures if failure.lost}
        held = {name for entry in manifest.parts for name in entry.videos}
        manifest.missing = {k: v for k, v in sorted(({**earlier, **lost}).items()) if k not in held}
        locked.finish(manifest)
    return outcome


def _missing_before(manifest: Manifest, locked: LockedStore, found: Found) -> dict[str, str]:
    """What earlier runs left out, less the zips and folders that can now be read."""
    cause = "its build was interrupted, and then finished without its source"
    missing = {**dict.fromkeys(locked.pending(), cause), **manifest.missing}
    return {key: why for key, why in missing.items() if key not in found.opened}


def _refuse_other_geometry(
    locked: LockedStore, manifest: Manifest, new: Sequence[list[Copy]], seen: Survey
) -> None:
    """Stop an append that belongs elsewhere, or the store would record all of it as missing.

    Videos that an earlier run set out to add are no append, and must not keep it from finishing.
    """
    if (
        not (manifest.spec.geometry and seen.geometries)
        or manifest.spec.geometry in seen.geometries
    ):
        return
    if {*manifest.missing, *locked.pending()}.isdisjoint(copies[0].name for copies in new):
        geometry, copy = next(iter(seen.geometries.items()))
        raise SourceError(
            f"{disagreement(copy, geometry, manifest.spec.geometry)} None of the new videos tried "
            f"agrees, so {locked.root} is left as it was."
        )


def _settle_geometry(
    manifest: Manifest,
    new: Sequence[list[Copy]],
    seen: Survey,
    outcome: Outcome,
    say: Callable[[str], None],
) -> None:
    """Give a new store the geometry that most videos have."""
    if seen.errors and not manifest.parts:
        messages = [failure.message for failure in outcome.failures] + seen.errors
        heading = f"None of the {count_text(len(seen.errors), 'video')} tried can be converted:"
        raise SourceError("\n  ".join([heading, *messages]))
    if not manifest.spec.xyz and manifest.spec.geometry is None:
        manifest.spec = manifest.spec._replace(geometry=next(iter(seen.geometries), Geometry()))
    if any(copy.kind == UNMASKED for copies in new for copy in copies):
        say("Note: this is unmasked depth, with the whole room in it. The papers use masked depth.")
    if manifest.spec.geometry and manifest.spec.geometry.shape != NTU_FRAME_SHAPE:
        say("Note: these frames are not NTU's 512 x 424, so sample them with a Camera of your own.")


def _check_space(
    out: Path, needed: int, videos: int, say: Callable[[str], None], *, refuse: bool
) -> None:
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
    say(estimate)


def _plan_repairs(
    locked: LockedStore, stored: Catalog, found: Found, workers: Workers, outcome: Outcome
) -> tuple[list[Conversion], set[str]]:
    """Check the stored videos that the sources hold too. Return tasks for the damaged ones."""
    tasks, damaged = [], set()
    for part, findings in audit_parts(
        stored, found.videos, workers, locked.scratch, thorough=False
    ):
        outcome.failures += findings.failures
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
            tasks.append(Conversion(locked.scratch, part.spec, videos, carried, checksums))
    return tasks, damaged
