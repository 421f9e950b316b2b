"""NTU video names: ``SsssCcccPpppRrrrAaaa``."""

from __future__ import annotations

import re
from typing import NamedTuple

from ntukit._core.errors import OptionError

_NAME = re.compile(r"S(\d{3})C(\d{3})P(\d{3})R(\d{3})A(\d{3})(?!\d)", re.IGNORECASE | re.ASCII)


class Fields(NamedTuple):
    setup: int
    camera: int
    subject: int
    replication: int
    action: int


def find_name(text: str) -> str | None:
    """The video name inside a file or folder name, in upper case."""
    match = _NAME.search(text)
    return match.group().upper() if match else None


def parse_name(name: str) -> Fields:
    match = _NAME.fullmatch(name) if isinstance(name, str) else None
    if match is None:
        raise OptionError(f"{name!r} is not an NTU video name, such as S001C001P001R001A001")
    return Fields(*map(int, match.groups()))


def label_of(name: str) -> int:
    return parse_name(name).action - 1
