"""Text as people read it and save it."""

from __future__ import annotations

import codecs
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


def decode_text(data: bytes) -> str:
    """A file as people save it: UTF-8, UTF-16, or GBK as Excel writes it in China.

    Any other encoding raises ValueError. Detectors guess wrongly on files of a few words.
    """
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16")
    elif b"\0" in data[:200]:
        text = data.decode("utf-16-le" if data.index(b"\0") % 2 else "utf-16-be")
    else:
        try:
            text = data.decode("utf-8")
        except UnicodeDecodeError:
            text = data.decode("gb18030")
            # Western accents often decode too, but as characters outside the common ones.
            rare = text.encode("gb2312", "replace").count(b"?") - text.count("?")
            if 2 * rare >= sum(not character.isascii() for character in text):
                raise
    return text.replace("\ufeff", "")  # Files joined by `cat` have these on inner lines too.
