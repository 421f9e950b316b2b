"""Listing a zip, with the checks that its own directory lacks."""

from __future__ import annotations

import contextlib
import os
import struct
import zipfile

from ntukit._build.copies import File, blaming, frame_file, zip_folders
from ntukit._build.find.advice import how_to_read_false_zip
from ntukit._build.litter import is_litter
from ntukit._core.errors import SourceError

_ENTRY_BYTES = 46  # of a directory entry, before its name, its extra field and its comment


def list_zip(path: str) -> dict[str, list[File]]:
    """Its files by folder, without litter."""
    with blaming(path):
        if advice := how_to_read_false_zip(path):
            raise SourceError(advice)
        with zipfile.ZipFile(path) as archive:
            _check_directory(archive)
            folders = zip_folders(archive)
    return {
        folder: [file for file in files if not is_litter(os.path.basename(file.path))]
        for folder, files in folders.items()
        if not any(map(is_litter, folder.split("/")))
    }


def _check_directory(archive: zipfile.ZipFile) -> None:
    """A zip's directory has no checksum, and damage to it could hide a video's last frame."""
    for member in archive.infolist():
        if _holds_an_entry(member.extra + member.comment):
            raise zipfile.BadZipFile("entries of its directory run into each other")
        parts = member.filename.replace("\\", "/").split("/")
        is_stray = not frame_file(parts[-1]) and not any(map(is_litter, parts))
        if is_stray and member.file_size and not parts[-1].endswith((".npz", ".avi")):
            with contextlib.suppress(RuntimeError):  # A stray file may have a password.
                archive.open(member).close()  # Compares the name with the file's own header.


def _holds_an_entry(data: bytes) -> bool:
    """An extra field is arbitrary, and may hold a signature. An entry also has a sane name."""
    at = data.find(b"PK\x01\x02")
    while 0 <= at <= len(data) - _ENTRY_BYTES:
        (length,) = struct.unpack_from("<H", data, at + 28)
        name = data[at + _ENTRY_BYTES :][:length]
        if name and min(name) >= 0x20:
            return True
        at = data.find(b"PK\x01\x02", at + 1)
    return False
