"""Files and folders of no account."""

from __future__ import annotations

_LITTER = {"__macosx", ".ds_store", "thumbs.db", "desktop.ini", ".spotlight-v100", ".trashes"}
_SYSTEM_FOLDERS = {"$recycle.bin", "system volume information"}


def is_litter(name: str) -> bool:
    """Whether a system, and not a person, left a file or a folder of this name."""
    lower = name.lower()
    return lower in _LITTER or lower in _SYSTEM_FOLDERS or lower.startswith(("._", ".trash-"))
