"""The error for a file of a store that is not as it was written."""

from __future__ import annotations

from pathlib import Path

from ntukit._core.errors import StoreError

_REPAIR = (
    "`ntukit verify` names the videos affected, and `ntukit preprocess` with their source "
    "repairs them."
)


def damaged(path: Path, cause: object, way_out: str = _REPAIR) -> StoreError:
    return StoreError(f"{path} is damaged or missing: {cause}. {way_out}")
