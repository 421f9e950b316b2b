"""Archives that cannot be read in place, and the command that unpacks each."""

from __future__ import annotations

import os
import re
import shlex

_COMMANDS = {
    r"\.z\d\d+": "zip -s 0 {stem}.zip --out joined.zip",
    r"\.zip\.\d{3}": "cat {stem}.zip.[0-9]* > joined.zip",
    r"\.(tar(\.(gz|bz2|xz|zst))?|tgz|tbz2?|txz)": "tar -xf {file}",
    r"\.rar": "unrar x {file}",
    r"\.7z(\.\d{3})?": "7z x {file}",
}


def how_to_unpack(name: str) -> str | None:
    """What to do with a file of this name, if it is such an archive."""
    for ending, command in _COMMANDS.items():
        if match := re.fullmatch(f"(.*?){ending}", name, re.IGNORECASE):
            verb = "Join its pieces" if "joined" in command else "Unpack it"
            words = command.format(stem=shlex.quote(match[1]), file=shlex.quote(name))
            return f"this archive is not read in place. {verb} with `{words}`, and give the result."
    return None


def how_to_join(path: str) -> str | None:
    """The same for a `.zip` that is the last piece of a split one. Its end record counts them."""
    with open(path, "rb") as file:
        file.seek(max(0, os.path.getsize(path) - 22))
        end = file.read()
    split = end.startswith(b"PK\x05\x06") and end[4:6] not in (b"\0\0", b"\xff\xff")
    first_piece = os.path.splitext(path)[0] + ".z01"
    return how_to_unpack(first_piece) if split or os.path.exists(first_piece) else None
