"""The spec that a run asks for, and whether its source stores and an existing store allow it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

from ntukit._core import options
from ntukit._core.camera import focal_length
from ntukit._core.errors import SourceError, StoreError
from ntukit._datasets.own import OWN
from ntukit._store.catalog import Catalog
from ntukit._store.spec import Settings, Spec


def spec_of_flags(
    encoding: str,
    depth_step_mm: int,
    max_points: int | None,
    intrinsics: Sequence[float] | None,
    depth_unit_mm: float,
) -> Spec:
    settings = Settings(
        options.choice("--encoding", encoding, ("depth", "xyz")),
        options.integer("--depth-step-mm", depth_step_mm, 1, 1000),
        None if max_points is None else options.integer("--max-points", max_points),
    )
    if encoding == "xyz" and depth_step_mm != 1:
        options.refuse("--depth-step-mm", depth_step_mm, "1 with --encoding xyz: it has no depth")
    depth_unit_mm = options.positive("--depth-unit-mm", depth_unit_mm)
    if intrinsics is None:
        if depth_unit_mm != 1:
            options.refuse("--depth-unit-mm", depth_unit_mm, "left out without --intrinsics")
        return Spec(settings)
    if not isinstance(intrinsics, Iterable) or len(values := list(intrinsics)) != 4:
        options.refuse("--intrinsics", intrinsics, "four numbers: fx, fy, cx and cy")
    focal = [focal_length("--intrinsics FX FY", value) for value in values[:2]]
    centre = [options.number("--intrinsics CX CY", value) for value in values[2:]]
    return Spec(settings, intrinsics=(*focal, *centre), depth_unit_mm=depth_unit_mm)


def wanted_spec(flags: Spec, dataset: str, stores: Sequence[Catalog], has_files: bool) -> Spec:
    """If all sources are stores that agree, a flag that was left out takes their value."""
    completed = {_completed(flags, store.spec) for store in stores}
    spec = completed.pop() if len(completed) == 1 and not has_files else flags
    spec = spec._replace(dataset_key=dataset)
    if spec.unit_mm != 1 and (step := spec.settings.depth_step_mm) != 1:
        options.refuse("--depth-step-mm", step, f"1 for depth in units of {spec.unit_mm:g} mm")
    for store in stores:
        if objection := _why_no_source(store.spec, spec):
            raise SourceError(f"{store.path} is no source for this store: {objection}.")
    return spec


def _completed(flags: Spec, source: Spec) -> Spec:
    values = zip(flags.settings, source.settings, Settings())
    settings = Settings._make(theirs if ours == unset else ours for ours, theirs, unset in values)
    camera = flags if flags.intrinsics else source
    return Spec(settings, intrinsics=camera.intrinsics, depth_unit_mm=camera.depth_unit_mm)


def _why_no_source(source: Spec, wanted: Spec) -> str | None:
    """What a source has lost, its copy must say that it has lost."""
    ours, theirs = wanted.settings, source.settings
    has_more_points = theirs.max_points and not 0 < (ours.max_points or 0) <= theirs.max_points
    is_finer = ours.depth_step_mm % theirs.depth_step_mm or (wanted.xyz and ours.depth_step_mm > 1)
    if has_more_points or is_finer:
        return (
            f"it was built with `{theirs}`, so a store with `{ours}` would claim what it does not "
            "hold. Give the same flags, a multiple of its step, or fewer points"
        )
    if source.xyz or wanted.dataset is not OWN:
        return None
    if wanted.intrinsics is None:
        return "with --table, its depth needs a camera. Give --intrinsics FX FY CX CY"
    is_other_camera = source.intrinsics not in (None, wanted.intrinsics)
    if is_other_camera or wanted.depth_unit_mm != source.depth_unit_mm:
        return "it has another camera or depth unit. Leave those flags out, and give it alone"
    return None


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
