"""Proof that a store is sound, that it holds what its sources hold, and can give them back."""

from __future__ import annotations

import dataclasses
import json
import tempfile
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from pathlib import Path

import numpy as np

from ntukit._build.convert import check_parts
from ntukit._build.copies import ONE_FILE, Copy, Slot, stored_copies
from ntukit._build.files import close_zips
from ntukit._build.find.by_name import find_by_name
from ntukit._build.find.by_table import find_by_table
from ntukit._build.find.found import Found
from ntukit._build.find.in_stores import add_stored, set_apart_stores
from ntukit._build.find.table import TableRow
from ntukit._build.kinds import Depth, Kind, Skeletons
from ntukit._build.readers.video import SourceVideo
from ntukit._core.arrays import Array
from ntukit._core.frames import DepthFrame, Frame
from ntukit._core.text import count_text, first_few
from ntukit._datasets.msr import MSR
from ntukit._store.catalog import Catalog
from ntukit._store.files.damage import damaged
from ntukit._store.files.roots import local_path
from ntukit._store.layout import METADATA
from ntukit._store.manifest import PARTS, FileForm, group_metadata


@dataclasses.dataclass
class Verdict:
    damaged: dict[str, str] = dataclasses.field(default_factory=dict)  # video: cause
    faults: list[str] = dataclasses.field(default_factory=list)  # all else that is wrong
    losses: list[str] = dataclasses.field(default_factory=list)  # what it cannot give back

    @property
    def sound(self) -> bool:
        return not self.damaged and not self.faults


def find_copies(catalog: Catalog, sources: Sequence[str | Path]) -> Found:
    """The videos in some sources, to be read as the store's builds read them."""
    table, keys = catalog.manifest.rows, catalog.manifest.keys
    stores, files = set_apart_stores(sources)
    if table:
        rows = [TableRow(f"the video {k}", k, table.videos[k], keys.get(k)) for k in catalog.names]
        found = find_by_table(rows, files, "places", skip_outside=True)
    else:
        found = find_by_name(files, next(iter(keys.values()), None), skeletons=True)
        found.keep_only(catalog.dataset)
        for name, copies in found.videos.items():
            copies[:] = [copy._replace(key=keys.get(name)) for copy in copies]
    close_zips()
    for store in stores:
        add_stored(found, store)
    found.set_no_points(stored_copies(catalog.path, catalog.manifest), None)
    return found


def verify(catalog: Catalog, found: Found, executor: Executor) -> Verdict:
    """Check every chunk, and compare every frame of every copy found. Nothing is changed."""
    verdict, manifest = Verdict(), catalog.manifest
    kinds: list[tuple[Kind, dict[str, list[Copy]]]] = [(Depth(manifest.spec), found.videos)]
    if manifest.skeletons:
        kinds.append((Skeletons.of(manifest), found.skeletons))
    for kind, copies in kinds:
        group = catalog.path / kind.group / METADATA
        try:
            if json.loads(group.read_bytes()) != json.loads(group_metadata()):
                raise ValueError("it is not what ntukit writes")
        except (FileNotFoundError, ValueError) as error:
            verdict.faults.append(str(damaged(group, error)))
        stored, is_depth = stored_copies(catalog.path, manifest, kind.group), kind.group == PARTS
        find_loss = _find_loss if is_depth and not manifest.rows else None
        with tempfile.TemporaryDirectory(prefix="ntukit-") as scratch:
            checks = check_parts(
                kind, stored, copies, executor, Path(scratch), thorough=True, find_loss=find_loss
            )
        for findings in checks:
            for name, cause in findings.damaged.items():
                verdict.damaged[name if is_depth else f"{name}'s skeleton"] = cause
            verdict.losses += findings.losses
            verdict.faults += findings.other_damage + [f.message for f in findings.failures]
    verdict.faults += [failure.message for failure in found.failures]
    verdict.faults += [
        f"{videos[0]}: the store lacks {name}. `ntukit preprocess` adds it."
        for name, videos in found.videos.items()
        if name not in catalog
    ]
    return verdict


def _find_loss(copy: Copy, video: SourceVideo, slot: Slot, frames: Iterable[Frame]) -> str | None:
    """What keeps a store from giving back a copy, though it has the same points."""
    spec = slot.spec
    if copy.no_point.value is not None:
        return "the store leaves out the value of --invalid"
    if copy.kind == ONE_FILE and video.file_arrays is None:
        return "it holds other arrays too, or is not laid out as the dataset's own files are"
    if video.from_depth_maps:
        if spec.xyz:
            return "it holds depth maps, and the store holds clouds"
        is_official = copy.kind != ONE_FILE or spec.dataset is MSR
        return None if is_official else "it is none of the dataset's own files"
    if video.file_arrays is None:
        return None  # It is a store.
    form = FileForm.of_origin(slot.entry.origins[slot.number])
    clouds = (spec.file_cloud(f, spec.grid) if isinstance(f, DepthFrame) else f for f in frames)
    for t, (in_file, cloud) in enumerate(zip(video.file_arrays, clouds)):
        cloud = cloud.astype(form.dtype) if form else cloud
        if video.origin != str(form or FileForm(cloud.dtype.name)):
            return "the store would give its array another type or shape"
        if not _has_same_bits(in_file, cloud, bool(form and form.is_dense)):
            return f"the store has the points of frame {t}, but not in their order or bit for bit"
    return None


def _has_same_bits(in_file: Array, cloud: Array, is_dense: bool) -> bool:
    if is_dense and in_file.dtype.hasobject and all(isinstance(x, float) for x in in_file.flat):
        in_file = in_file.astype(np.float64)
    is_same_form = (in_file.dtype, in_file.shape) == (cloud.dtype, cloud.shape)
    return is_same_form and in_file.tobytes() == cloud.tobytes()


def reason_to_keep(
    catalog: Catalog, verdict: Verdict, found: Found, sources: Sequence[str | Path]
) -> str | None:
    """Why the sources must not be deleted, or None if the store can give them back."""
    manifest = catalog.manifest
    if not verdict.sound:
        return "the store does not hold all of it intact"
    if found.stores:
        return f"{first_few(found.stores)} is a store, and only its frames were compared"
    if manifest.rows:
        return "a store of your own recordings keeps their points, but not their files or times"
    if found.skeletons:
        files = first_few([str(copies[0]) for copies in found.skeletons.values()], 1)
        return f"it has skeleton files, and a store keeps only a part of each: {files}"
    if manifest.spec.settings.loss:
        return f"the store is lossy ({manifest.spec.settings.loss})"
    if manifest.missing:
        return f"the store's build left out {count_text(len(manifest.missing), 'input')}"
    root = local_path(str(catalog.path))
    parts = [root, *(root / PARTS / entry.name for entry in manifest.parts)] if root else []
    above = {each for part in parts for each in (part.resolve(), *part.resolve().parents)}
    for source in sources:
        if (local_path(source) or Path()).resolve() in above:
            return f"the store lies inside {source}; move it out first"
    if found.unread:
        return f"it has files that may hold depth and were not read: {first_few(found.unread)}"
    if found.other_files:
        return f"it also has what the store does not hold: {first_few(found.other_files)}"
    return first_few(verdict.losses, 1) or None
