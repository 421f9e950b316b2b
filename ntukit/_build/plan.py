"""What is decided before any part is written: the spec, the space, and each part's videos."""

from __future__ import annotations

import contextlib
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ntukit._build.convert import Conversion, Findings
from ntukit._build.copies import ONE_FILE, SERIES, Copy, Failure, FileLister
from ntukit._build.files import ending_of
from ntukit._build.kinds import Kind, other_geometry
from ntukit._build.lossy import apply_loss
from ntukit._build.readers.video import VideoReader
from ntukit._core.errors import SourceError, StoreError, note
from ntukit._core.text import count_text, size_text
from ntukit._datasets.own import OWN
from ntukit._store.codec.records import encode, in_stream_order
from ntukit._store.manifest import MASKED, UNMASKED
from ntukit._store.spec import NO_CAMERA, Geometry, Spec
from ntukit._store.writer import stored_size

_VIDEOS_TO_READ, _VIDEOS_TO_TRY, _FILES_PER_VIDEO = 7, 200, 4
# A small build has 12 parts, and a larger one up to 128, for as many workers. NTU120 has about 150,
# and an interruption costs each worker minutes.
_FEWEST_PARTS, _USUAL_PARTS = 12, 128
_USUAL_PART_VIDEOS, _MAX_PART_VIDEOS = 128, 768


class Trial(NamedTuple):
    """What the conversion of a few videos has shown."""

    geometries: dict[Geometry, Copy]  # the most common first, each with a copy that has it
    needed_bytes: int  # for all videos
    notes: set[str]
    errors: list[str]  # only if no video at all could be read


def try_a_few(videos: Sequence[list[Copy]], spec: Spec) -> Trial:
    step = max(1, len(videos) // _VIDEOS_TO_READ)
    spread = sorted(range(len(videos)), key=lambda i: i % step)[:_VIDEOS_TO_TRY]
    votes: defaultdict[Geometry, list[Copy]] = defaultdict(list)
    rates: defaultdict[str, list[float]] = defaultdict(list)  # stored bytes per weight, by kind
    notes: set[str] = set()
    errors, lister = [], FileLister()
    may_have_grid = not spec.xyz and (spec.dataset is not OWN or spec.intrinsics)
    with contextlib.closing(VideoReader(spec)) as reader:
        for copy in (copy for i in spread for copy in videos[i]):
            try:
                video = reader.read(copy, lister.files(copy), True, _FILES_PER_VIDEO)
                frames = [apply_loss(f, copy.name, 0, spec.settings) for f in video.frames]
            except SourceError as error:
                errors.append(str(error))
                continue
            records = [encode(frame, spec.settings) for frame in frames]
            stored = stored_size(np.concatenate(in_stream_order(records)).tobytes())
            rates[copy.kind].append(
                stored / (copy.weight if copy.kind == ONE_FILE else len(frames))
            )
            notes.update(video.notes)
            if video.geometry:
                votes[video.geometry].append(copy)
            if sum(map(len, rates.values())) >= _VIDEOS_TO_READ and (votes or not may_have_grid):
                break
    means = {kind: sum(values) / len(values) for kind, values in rates.items()}
    known = [means[copy.kind] * copy.weight for copy, *_ in videos if copy.kind in means]
    needed = int(sum(known) / max(len(known), 1) * len(videos))
    ranked = sorted(votes, key=lambda geometry: -len(votes[geometry]))
    return Trial({each: votes[each][0] for each in ranked}, needed, notes, [] if rates else errors)


def spec_of_new_store(wanted: Spec, trial: Trial, failures: Sequence[Failure]) -> Spec:
    """It gets the geometry that most videos have. `failures` are those of finding them."""
    if trial.errors:
        heading = f"None of the {count_text(len(trial.errors), 'video')} tried can be converted:"
        raise SourceError("\n  ".join([heading, *(f.message for f in failures), *trial.errors]))
    if wanted.xyz:
        return wanted
    if trial.geometries:
        geometry = next(iter(trial.geometries))
        if geometry.camera == NO_CAMERA:
            note(f"Note: these frames have {geometry}. Sample them with a Camera of your own.")
        return wanted._replace(geometry=geometry)
    if wanted.dataset is not OWN:
        return wanted._replace(geometry=wanted.depth_map_geometry(wanted.dataset.frame_shape))
    if wanted.settings.depth_step_mm > 1:
        raise SourceError("--depth-step-mm needs depth maps, and these videos are clouds.")
    unused = " They need no --intrinsics." if wanted.intrinsics else ""
    note(f"Note: these are clouds, so they are stored as they are (--encoding xyz).{unused}")
    return wanted._replace(settings=wanted.settings._replace(encoding="xyz"))


def refuse_other_geometry(out: Path, spec: Spec, trial: Trial) -> None:
    """Stop an append that belongs elsewhere, or the store would record all of it as missing."""
    ours, found = spec.geometry, trial.geometries
    if ours and found and ours not in found and ours._replace(camera=NO_CAMERA) not in found:
        geometry, copy = next(iter(found.items()))
        raise SourceError(
            f"{other_geometry(copy, geometry, ours)} None of the new videos tried agrees, so "
            f"{out} is left as it was."
        )


def _masking(copy: Copy) -> str | None:
    """MASKED, UNMASKED, or None if that is not known."""
    if not (slot := copy.slot):
        return copy.kind if copy.kind in (MASKED, UNMASKED) else None
    if (origin := slot.entry.origins[slot.number]) in (MASKED, UNMASKED):
        return str(origin)
    # Legacy files and earlier releases leave no record. But a room fills 73% of a frame.
    is_sparse = slot.entry.points[slot.number] < copy.weight * slot.spec.area / 2
    return MASKED if is_sparse and not slot.spec.settings.max_points else None


def refuse_mixed_masking(new: Sequence[list[Copy]], stored: Collection[Copy]) -> None:
    """A model would tell the videos apart by their background. For NTU alone."""
    added = {_masking(copy): copy for copies in new for copy in copies}
    added.pop(None, None)
    held = {_masking(copy): copy for copy in stored} if added else {}
    if None in held:  # Then a sparse video may be an exception.
        held = {}
    for kind, other in ((MASKED, UNMASKED), (UNMASKED, MASKED)):
        if kind in added and kind not in held and (rival := added.get(other) or held.get(other)):
            raise SourceError(
                f"{added[kind]} is {kind} depth, and {rival} is {other}. A store holds one kind, "
                "so give only MDepth-*.png files, as the papers do, or only Depth-*.png files."
            )
    if UNMASKED in added:
        note(
            "Note: this is unmasked depth, with the whole room in it. The papers use masked depth."
        )


def check_space(out: Path, needed: int, videos: int, *, refuse: bool) -> None:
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


def _recordings(videos: Sequence[list[Copy]]) -> Iterator[list[list[Copy]]]:
    """Groups that one task must take whole: the spans of one packed file or stored video."""
    groups = defaultdict(list)
    for copies in videos:
        copy = copies[0]
        groups[(copy.archive, copy.path) if copy.span else copy.name].append(copies)
    for group in groups.values():
        group.sort(key=lambda copies: (copies[0].span or (0,))[0])
        copy = group[0][0]
        if copy.kind == SERIES or (ending_of(copy.path) == ".npy" and not copy.archive):
            yield from ([copies] for copies in group)  # Each span is read by itself.
        else:
            yield group


def plan_new_parts(kind: Kind, videos: Sequence[list[Copy]], scratch: Path) -> list[Conversion]:
    """The parts depend on the videos alone, so that builds repeat on any machine."""
    size = max(_USUAL_PART_VIDEOS, -(-len(videos) // _USUAL_PARTS))
    size = min(size, -(-len(videos) // _FEWEST_PARTS), _MAX_PART_VIDEOS)
    parts: list[list[list[Copy]]] = []
    for group in _recordings(videos):
        if not parts or len(parts[-1]) >= size:
            parts.append([])
        parts[-1] += group
    return [Conversion(kind.only([c[0].name for c in part]), scratch, part, {}) for part in parts]


def plan_repairs(
    kind: Kind, checks: Sequence[Findings], copies: Mapping[str, list[Copy]], scratch: Path
) -> tuple[list[Conversion], list[Failure]]:
    """Tasks for what is damaged in the store, and a failure for what the sources lack."""
    tasks, failures = [], []
    for findings in checks:
        lacking = sorted(findings.damaged.keys() - copies.keys())
        for name in lacking:
            cause = f"The {kind.noun} {name} is damaged in the store, and these sources lack it."
            failures.append(Failure(name, f"{cause} Add its source."))
        videos = [copies[name] for name in findings.damaged if name in copies]
        if (videos or findings.other_damage) and not lacking:
            # Moving the sound videos out too lets the damaged part be removed.
            videos += [[copy] for copy in findings.stored if copy.name not in findings.damaged]
        if videos:
            slots = {copy.name: copy.slot for copy in findings.stored if copy.slot}
            tasks.append(Conversion(kind.only(slots), scratch, videos, slots))
    return tasks, failures
