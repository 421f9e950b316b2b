"""Whether some videos belong in a store, and the spec of a new store."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ntukit._build.convert import disagreement
from ntukit._build.copies import UNMASKED, Copy, Failure
from ntukit._build.survey import Survey
from ntukit._build.transaction import LockedStore
from ntukit._core.errors import SourceError, StoreError, note
from ntukit._core.text import count_text
from ntukit._datasets.own import OWN
from ntukit._store.manifest import Manifest
from ntukit._store.spec import Spec


def _camera_flags(spec: Spec) -> str:
    numbers = " ".join(f"{value:.10g}" for value in spec.intrinsics or ())
    intrinsics = f"--intrinsics {numbers}" if numbers else "no --intrinsics"
    return f"{intrinsics} and --depth-unit-mm {spec.depth_unit_mm:g}"


def refuse_other_spec(out: Path, stored: Spec, wanted: Spec, adds_videos: bool) -> None:
    """A run that only corrects a table need not repeat the camera."""
    if stored.dataset is not wanted.dataset:
        raise StoreError(
            f"{out} holds {stored.dataset.title}, and these videos are {wanted.dataset.title}. "
            "Two datasets never mix in one store, so give another --out."
        )
    settings = wanted.settings
    if stored.dataset is OWN and stored.xyz:  # Clouds chose that without a flag.
        settings = settings._replace(encoding="xyz")
    if stored.settings != settings:
        raise StoreError(
            f"{out} was built with `{stored.settings}`, and cannot take videos with other "
            f"settings (`{settings}`). Repeat its settings, or give another --out."
        )
    if _camera_flags(stored) != _camera_flags(wanted) and (adds_videos or wanted.intrinsics):
        raise StoreError(
            f"{out} was built with {_camera_flags(stored)}, and this run has "
            f"{_camera_flags(wanted)}. Repeat them, or give another --out."
        )


def refuse_other_geometry(
    locked: LockedStore, manifest: Manifest, new: Sequence[list[Copy]], seen: Survey
) -> None:
    """Stop an append that belongs elsewhere, or the store would record all of it as missing.

    Videos that an earlier run set out to add are no append, and must not keep it from finishing.
    """
    stored = manifest.spec.geometry
    if not (stored and seen.geometries) or stored in seen.geometries:
        return
    if {*manifest.missing, *locked.pending()}.isdisjoint(copies[0].name for copies in new):
        geometry, copy = next(iter(seen.geometries.items()))
        raise SourceError(
            f"{disagreement(copy, geometry, stored)} None of the new videos tried "
            f"agrees, so {locked.root} is left as it was."
        )


def refuse_if_none_reads(seen: Survey, failures: Sequence[Failure]) -> None:
    if seen.errors:
        heading = f"None of the {count_text(len(seen.errors), 'video')} tried can be converted:"
        messages = [failure.message for failure in failures] + seen.errors
        raise SourceError("\n  ".join([heading, *messages]))


def settle(spec: Spec, seen: Survey) -> Spec:
    """Give a new store the geometry that most videos have."""
    if spec.xyz or spec.geometry is not None:
        return spec
    if seen.geometries:
        return spec._replace(geometry=next(iter(seen.geometries)))
    if spec.dataset is not OWN:
        return spec._replace(geometry=spec.depth_map_geometry(spec.dataset.frame_shape))
    if spec.settings.depth_step_mm > 1:
        raise SourceError("--depth-step-mm needs depth maps, and these videos are clouds.")
    unused = " They need no --intrinsics." if spec.intrinsics else ""
    note(f"Note: these are clouds, so they are stored as they are (--encoding xyz).{unused}")
    return spec._replace(settings=spec.settings._replace(encoding="xyz"))


def note_unusual_depth(spec: Spec, new: Sequence[list[Copy]]) -> None:
    if any(copy.kind == UNMASKED for copies in new for copy in copies):
        note(
            "Note: this is unmasked depth, with the whole room in it. The papers use masked depth."
        )
    if spec.geometry and spec.intrinsics:
        (cx, cy), (height, width) = spec.intrinsics[2:], spec.grid.shape
        if not (0 <= cx <= width and 0 <= cy <= height):
            note(
                f"Note: the frames are read as depth maps of {width} x {height} pixels, and the "
                f"camera's centre ({cx:g}, {cy:g}) lies outside them. Check --intrinsics."
            )
    usual = spec.dataset.frame_shape
    if spec.geometry and spec.dataset is not OWN and spec.grid.shape != usual:
        note(
            f"Note: these frames are not {spec.dataset.title}'s {usual[1]} x {usual[0]}, so sample "
            "them with a Camera of your own."
        )
