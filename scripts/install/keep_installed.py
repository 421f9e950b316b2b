"""The build backend: hatchling, and a word to pip about the torch and NumPy that it finds.

pip takes the newest Numba, zarr and Lightning, and replaces torch or NumPy if one of them asks for
that. This would break a model's compiled extensions, and no fixed bound prevents it on every
stack. So the metadata that pip resolves with also asks for the versions that are installed, and
pip picks the other libraries to fit. The wheel itself is hatchling's, without those two lines.
"""

from __future__ import annotations

import os
import site
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

from hatchling.build import (
    build_editable,
    build_sdist,
    build_wheel,
    get_requires_for_build_editable,
)

__all__ = ["build_editable", "build_sdist", "build_wheel", "get_requires_for_build_editable"]


def _installed() -> Iterator[str]:
    """pip's isolation takes these folders off the path, but runs the environment's own Python."""
    folders = site.getsitepackages()
    if sys.prefix == sys.base_prefix:
        folders.insert(0, site.getusersitepackages())
    for name in ("numpy", "torch"):
        if found := next(iter(metadata.distributions(name=name, path=folders)), None):
            yield f"{name}=={found.version}"


def prepare_metadata_for_build_wheel(metadata_directory: str, config_settings: Any = None) -> str:
    with tempfile.TemporaryDirectory() as folder:
        name = build_wheel(folder, config_settings)
        with zipfile.ZipFile(os.path.join(folder, name)) as wheel:
            members = [member for member in wheel.namelist() if ".dist-info/" in member]
            wheel.extractall(metadata_directory, members)
    info = members[0].partition("/")[0]
    path = Path(metadata_directory, info, "METADATA")
    headers, gap, readme = path.read_bytes().partition(b"\n\n")
    pins = "".join(f"\nRequires-Dist: {pin}" for pin in _installed()).encode()
    path.write_bytes(headers + pins + gap + readme)
    return info


prepare_metadata_for_build_editable = prepare_metadata_for_build_wheel
