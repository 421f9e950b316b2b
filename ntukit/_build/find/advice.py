"""Archives that cannot be read in place, and the command that unpacks each."""

from __future__ import annotations

import os
import re
import shlex

# Each result keeps the archive's name, by which a store knows that a missing setup has come.
_COMMANDS = {
    r"\.z\d\d+": "zip -s 0 {stem}.zip --out {stem}.joined.zip",
    r"\.zip\.\d{3}": "cat {stem}.zip.[0-9]* > {stem}.joined.zip",
    r"\.(tar(\.(gz|bz2|xz|zst))?|tgz|tbz2?|txz)": "mkdir {stem} && tar -xf {file} -C {stem}",
    r"\.(tar\.gz|tgz)\.(\d+|[a-z]{2})": "mkdir {stem} && cat {pieces}.* | tar -xz -C {stem}",
    r"\.rar": "unrar x {file} {stem}/",
    r"\.7z": "7z x {file} -o{stem}",
    r"\.7z\.\d{3}": "7z x {pieces}.001 -o{stem}",
}
_SIGNATURES = {
    ".tar": re.compile(rb"\x1f\x8b|BZh|\xfd7zXZ|.{257}ustar", re.DOTALL),
    ".rar": re.compile(rb"Rar!"),
    ".7z": re.compile(rb"7z\xbc\xaf"),
}


def how_to_unpack(name: str, true_ending: str = "") -> str | None:
    """What to do with a file of this name, if it is such an archive."""
    pieces = os.path.splitext(name)[0]
    true_name = pieces + true_ending if true_ending else name
    for ending, command in _COMMANDS.items():
        if match := re.fullmatch(f"(.*?){ending}", true_name, re.IGNORECASE):
            verb = "Join its pieces" if "joined" in command else "Unpack it"
            names = {"stem": match[1], "file": name, "pieces": pieces}
            words = command.format(**{key: shlex.quote(each) for key, each in names.items()})
            return f"this archive is not read in place. {verb} with `{words}`, and give the result."
    return None


def how_to_read_false_zip(path: str) -> str | None:
    """The same for a `.zip` that is the last piece of a split one, or another kind of archive."""
    with open(path, "rb") as file:
        start = file.read(262)
        file.seek(max(0, os.path.getsize(path) - 22))
        end = file.read()
    piece = end[4:6] if end.startswith(b"PK\x05\x06") else None  # Its number, from the end record.
    if piece == b"\0\0":
        return None
    if piece not in (None, b"\xff\xff") or os.path.exists(os.path.splitext(path)[0] + ".z01"):
        return how_to_unpack(path, ".z01")
    kinds = [ending for ending, signature in _SIGNATURES.items() if signature.match(start)]
    return how_to_unpack(path, kinds[0]) if kinds and not start.startswith(b"PK") else None
