"""Text as people read it and save it."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from typing import Any

from tqdm import tqdm


def size_text(num_bytes: float) -> str:
    """Bytes in decimal units, as disks are sold: ``size_text(29_700_000) == "29.7 MB"``."""
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if num_bytes >= scale:
            return f"{num_bytes / scale:.1f} {unit}"
    return f"{num_bytes:.0f} B"


def count_text(count: int, noun: str, plural: str = "s") -> str:
    return f"{count:,} {noun}{'' if count == 1 else plural}"


def first_few(items: Sequence[str], limit: int = 3) -> str:
    rest = len(items) - limit
    return ", ".join(items[:limit]) + (f" and {rest:,} more" if rest > 0 else "")


def progress_bar(description: str, total: int, unit: str = "video") -> tqdm[Any]:
    """A bar on stderr that stays silent unless stderr is a terminal."""
    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        unit_scale=unit == "B",
        file=sys.stderr,
        disable=None,
        smoothing=0.05,
    )


def some_lines(lines: Sequence[str], limit: int = 10) -> str:
    """An indented list to end a message with."""
    rest = [f"and {len(lines) - limit:,} more"] if len(lines) > limit else []
    return "".join(f"\n  {line}" for line in [*lines[:limit], *rest])


def decode_text(data: bytes, encoding: str | None = None, errors: str = "strict") -> str:
    """A file's text. Without an `encoding` it is UTF-8 or UTF-16, which its first bytes tell."""
    text = data.decode(encoding or json.detect_encoding(data), errors)
    return text.replace("\ufeff", "")  # Files joined by `cat` have such marks on inner lines too.
