"""Proof that a store is sound, and that it holds what its sources hold."""

from __future__ import annotations

import dataclasses
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ntukit._build.audit import audit_parts
from ntukit._build.find.by_name import discover, set_aside_other_datasets
from ntukit._build.find.by_table import find_stored
from ntukit._build.find.found import Found
from ntukit._build.find.in_stores import add_stored, set_apart_stores
from ntukit._build.skeletons import check_skeletons
from ntukit._build.workers import Workers
from ntukit._core.text import count_text, first_few
from ntukit._store.catalog import Catalog
from ntukit._store.files.damage import damaged
from ntukit._store.files.roots import local_path
from ntukit._store.layout import METADATA
from ntukit._store.manifest import PARTS, SKELETONS, group_metadata


@dataclasses.dataclass
class Verdict:
    damaged: dict[str, str] = dataclasses.field(default_factory=dict)  # video: cause
    faults: list[str] = dataclasses.field(default_factory=list)  # all else that is wrong
    left_out: list[str] = dataclasses.field(default_factory=list)  # what else the copies hold

    @property
    def sound(self) -> bool:
        return not self.damaged and not self.faults


def find_copies(catalog: Catalog, sources: Sequence[str | Path]) -> Found:
    """The videos in some sources, to be read as the store's builds read them."""
    rows, keys = catalog.manifest.rows, catalog.manifest.keys
    stores, files = set_apart_stores(sources)
    if rows:
        found = find_stored(rows.videos, keys, files)
    else:
        found = discover(files, next(iter(keys.values()), None), skeletons_count=True)
        set_aside_other_datasets(found, catalog.dataset)
        for name, copies in found.videos.items():
            copies[:] = [copy._replace(key=keys.get(name)) for copy in copies]
    for store in stores:
        add_stored(found, store)
    found.set_invalid(catalog.manifest.invalid)
    return found


def verify(catalog: Catalog, found: Found | None, workers: Workers) -> Verdict:
    """Check every chunk, and compare every frame of every copy found. Nothing is changed."""
    verdict, copies = Verdict(), found.videos if found else {}
    for name in (PARTS, SKELETONS) if catalog.skeletons else (PARTS,):
        group = catalog.path / name / METADATA
        try:
            if json.loads(group.read_bytes()) != json.loads(group_metadata()):
                raise ValueError("it is not what ntukit writes")
        except (FileNotFoundError, ValueError) as error:
            verdict.faults.append(str(damaged(group, error)))
    with tempfile.TemporaryDirectory(prefix="ntukit-") as scratch:
        audits = list(audit_parts(catalog, copies, workers, Path(scratch), thorough=True))
        files = found.skeletons if found else {}
        checks = check_skeletons(catalog, files, workers, Path(scratch), thorough=True)
        for _, findings in checks:
            findings.damaged = {f"{k}'s skeleton": why for k, why in findings.damaged.items()}
        for _, findings in [*audits, *checks]:
            verdict.damaged.update(findings.damaged)
            verdict.left_out += findings.left_out
            verdict.faults += findings.other_damage + [f.message for f in findings.failures]
    verdict.faults += [failure.message for failure in found.failures] if found else []
    verdict.faults += [
        f"{videos[0]}: the store lacks {name}. `ntukit preprocess` adds it."
        for name, videos in copies.items()
        if name not in catalog
    ]
    return verdict


def reason_to_keep(
    catalog: Catalog, verdict: Verdict, found: Found, sources: Sequence[str | Path]
) -> str | None:
    """Why the sources must not be deleted, or None if the store can stand in for them."""
    manifest = catalog.manifest
    if not verdict.sound:
        return "the store does not hold all of it intact"
    if found.stores:
        return f"{first_few(found.stores)} is a store, and only its frames were compared"
    if found.skeletons:
        files = first_few([str(copies[0]) for copies in found.skeletons.values()], 1)
        return f"it has skeleton files, and a store keeps only a part of each: {files}"
    if manifest.spec.settings.loss:
        return f"the store is lossy ({manifest.spec.settings.loss})"
    if manifest.missing:
        return f"the store's build left out {count_text(len(manifest.missing), 'input')}"
    root = local_path(str(catalog.path))
    parts = [root, *(root / PARTS / entry.name for entry in manifest.parts)] if root else []
    folders = [folder.resolve() for folder in parts]
    for source in sources:
        if any(
            (local_path(source) or Path()).resolve() in (folder, *folder.parents)
            for folder in folders
        ):
            return f"the store lies inside {source}; move it out first"
    if found.unread:
        return f"it has files that may hold depth and were not read: {first_few(found.unread)}"
    if others := found.other_files + verdict.left_out:
        return f"it also has what the store does not hold: {first_few(others)}"
    return None
