"""The one build: for new stores, resumed builds, appends and repairs, of depth and skeletons."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any, Mapping

from ntukit._build import plan
from ntukit._build.convert import Findings, check_parts, convert
from ntukit._build.copies import Copy, Failure, stored_copies
from ntukit._build.files import close_zips
from ntukit._build.find.found import Found
from ntukit._build.kinds import Depth, Kind, Skeletons
from ntukit._build.rows import Correction
from ntukit._build.settings import refuse_other_spec
from ntukit._build.transaction import Transaction, transaction
from ntukit._build.workers import run_tasks
from ntukit._core.errors import SourceError, note
from ntukit._datasets.ntu import NTU
from ntukit._store.manifest import SKELETONS, Manifest
from ntukit._store.spec import Spec

Copies = Mapping[str, "list[Copy]"]


@dataclasses.dataclass
class Outcome:
    """What a run has done with the videos, or with the skeletons."""

    noun: str
    written: list[Any]  # the entries of the new parts
    already_stored: int
    repaired: int
    failures: list[Failure]
    corrected_rows: int = 0
    without_video: Sequence[str] = ()  # skeletons that were left out


@dataclasses.dataclass
class Build:
    out: Path
    executor: Executor
    invalid: float | str | None = None
    check_space: bool = True
    forget_missing: bool = False

    def run(self, found: Found, wanted: Spec, skeletons: Copies) -> list[Outcome]:
        """Make the store hold all that was found. Bad videos are returned, and not raised."""
        with transaction(self.out) as store:
            manifest, outcome = self._add_depth(store, found, wanted)
            if skeletons and manifest.parts:  # A kill from here on leaves the depth usable.
                return [outcome, self._add_skeletons(store, manifest, skeletons)]
        return [outcome]

    def _add_depth(
        self, store: Transaction, found: Found, wanted: Spec
    ) -> tuple[Manifest, Outcome]:
        stored = stored_copies(self.out, store.manifest) if store.manifest else {}
        found.set_no_points(stored, self.invalid)
        manifest = self._manifest_for(store, found, stored, wanted)
        if self.forget_missing:
            manifest.missing = {}
        checks = self._check(store, Depth(manifest.spec), stored, found.videos)
        correction = Correction(manifest, found, stored)
        rows = correction.rows_despite([f for each in checks for f in each.failures])
        outcome = self._write(store, Depth(manifest.spec, rows), stored, found.videos, checks)
        manifest.parts += outcome.written
        outcome.failures += found.failures + correction.failures
        manifest.rows = correction.rows_despite(outcome.failures)
        outcome.corrected_rows = correction.count_changes(manifest.rows)
        earlier = {} if self.forget_missing else _missing_before(manifest, store, found)
        _record_missing_and_options(manifest, found, earlier, outcome.failures)
        store.finish(manifest)
        return manifest, outcome

    def _manifest_for(
        self, store: Transaction, found: Found, stored: Mapping[str, Copy], wanted: Spec
    ) -> Manifest:
        """The store's own or a new one, once a trial has shown that the new videos fit."""
        manifest = store.manifest
        new = [copies for name, copies in found.videos.items() if name not in stored]
        if manifest:
            refuse_other_spec(self.out, manifest.spec, wanted, bool(new))
        if not new:
            if manifest is None:
                causes = [*(failure.message for failure in found.failures), *found.absent.values()]
                raise SourceError("\n".join(causes))
            return manifest
        if wanted.dataset is NTU:
            plan.refuse_mixed_masking(new, stored.values())
        trial = plan.try_a_few(new, manifest.spec if manifest else wanted)
        close_zips()  # Workers open their own.
        if manifest is None:
            manifest = Manifest(plan.spec_of_new_store(wanted, trial, found.failures), [])
        elif {*manifest.missing, *store.pending()}.isdisjoint(copies[0].name for copies in new):
            # Videos that an earlier run set out to add must not keep it from finishing.
            plan.refuse_other_geometry(self.out, manifest.spec, trial)
        for text in sorted(trial.notes):
            note(f"Note: {text}.")
        plan.check_space(self.out, trial.needed_bytes, len(new), refuse=self.check_space)
        return manifest

    def _add_skeletons(self, store: Transaction, manifest: Manifest, given: Copies) -> Outcome:
        if why := manifest.spec.why_no_skeletons:
            raise SourceError(f"--skeletons: {why}")
        kind, stored = Skeletons.of(manifest), stored_copies(self.out, manifest, SKELETONS)
        copies = {name: given[name] for name in sorted(given) if name in kind.lengths}
        outcome = self._write(store, kind, stored, copies, self._check(store, kind, stored, copies))
        outcome.without_video = sorted(given.keys() - copies.keys())
        manifest.skeletons += outcome.written
        store.finish(manifest)
        return outcome

    def _check(
        self, store: Transaction, kind: Kind, stored: Mapping[str, Copy], copies: Copies
    ) -> list[Findings]:
        return check_parts(kind, stored, copies, self.executor, store.scratch, thorough=False)

    def _write(
        self,
        store: Transaction,
        kind: Kind,
        stored: Mapping[str, Copy],
        copies: Copies,
        checks: list[Findings],
    ) -> Outcome:
        """Write what is new and what is damaged, and publish each part as soon as it is done."""
        new = {name: each for name, each in copies.items() if name not in stored}
        tasks, failures = plan.plan_repairs(kind, checks, copies, store.scratch)
        tasks += plan.plan_new_parts(kind, list(new.values()), store.scratch)
        if tasks:
            store.begin(new if isinstance(kind, Depth) else ())
        results = {}
        running = run_tasks(
            self.executor, convert, tasks, f"converting {kind.noun}s", store.scratch
        )
        with contextlib.closing(running):
            for place, result in running:
                results[place] = result
                if result.entry.videos:
                    store.publish_part(result.folder, result.entry, place)
        in_order = [results[place] for place in sorted(results)]
        written = [result.entry for result in in_order if result.entry.videos]
        failures += [failure for each in checks for failure in each.failures]
        failures += [failure for result in in_order for failure in result.failures]
        damaged = {name for findings in checks for name in findings.damaged}
        repaired = sum(name in damaged for entry in written for name in entry.videos)
        return Outcome(kind.noun, written, len(copies) - len(new), repaired, failures)


def _missing_before(manifest: Manifest, store: Transaction, found: Found) -> dict[str, str]:
    """What earlier runs left out, less the zips and folders that can now be read."""
    cause = "its build was interrupted, and then finished without its source"
    missing = {**dict.fromkeys(store.pending(), cause), **found.missing, **manifest.missing}
    return {key: why for key, why in missing.items() if key not in found.opened}


def _record_missing_and_options(
    manifest: Manifest, found: Found, earlier: dict[str, str], failures: list[Failure]
) -> None:
    lost = {failure.what: failure.message for failure in failures if failure.lost}
    held = {name for entry in manifest.parts for name in entry.videos}
    missing = {**earlier, **lost}
    manifest.missing = {what: missing[what] for what in sorted(missing) if what not in held}
    for name, (copy, *_) in found.videos.items():
        if name in held and name not in lost:
            if copy.key:
                manifest.keys[name] = copy.key
            if copy.no_point.value is not None:
                manifest.invalid[name] = copy.no_point.value
