"""The spec of a store that is made from stores. What they have lost, it says that it has lost."""

from __future__ import annotations

from collections.abc import Sequence

from ntukit._core.errors import SourceError
from ntukit._datasets.own import OWN
from ntukit._store.catalog import Catalog
from ntukit._store.spec import Settings, Spec


def inherited(wanted: Spec, source: Spec) -> Spec:
    """A flag that was left out takes the source's value."""
    values = zip(wanted.settings, source.settings, Settings())
    settings = Settings._make(theirs if ours == unset else ours for ours, theirs, unset in values)
    if wanted.intrinsics is None:
        wanted = wanted._replace(intrinsics=source.intrinsics, depth_unit_mm=source.depth_unit_mm)
    return wanted._replace(settings=settings)


def _objection(wanted: Spec, source: Spec) -> str | None:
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


def refuse_unfit_stores(wanted: Spec, stores: Sequence[Catalog]) -> None:
    for store in stores:
        if objection := _objection(wanted, store.spec):
            raise SourceError(f"{store.path} is no source for this store: {objection}.")
