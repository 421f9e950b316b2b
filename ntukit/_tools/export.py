"""The way back: videos as PNGs, as PLY, or as legacy `.npz` files."""

from __future__ import annotations

import pickle
import re
import shutil
import uuid
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from PIL import Image

from ntukit._core.arrays import Array
from ntukit._core.errors import NtukitError
from ntukit._core.frames import DepthFrame
from ntukit._core.text import progress_bar
from ntukit._store.catalog import Catalog
from ntukit._store.lists.lines import write_lines
from ntukit._store.video import Video

LIST_NAME = "videos.list"
_SPECIAL = re.compile(r'[\0-\x1f/\\:*?"<>|%]|^\.|[. ]$')
_DEVICE = re.compile(
    r"(con|prn|aux|nul|com[\d¹²³]|lpt[\d¹²³]|conin\$|conout\$) *(\.|$)", re.IGNORECASE
)


def file_name(name: str) -> str:
    """A user's name as one file's name: what a file system would act on is percent-encoded."""
    name = _SPECIAL.sub(lambda match: f"%{ord(match.group()):02X}", name)
    return f"%{ord(name[0]):02X}{name[1:]}" if _DEVICE.match(name) else name  # as on Windows


class _PortablePickler(pickle.Pickler):
    """Names only `numpy.ndarray` and `numpy.dtype`. NumPy 1 cannot load NumPy 2's `numpy._core`."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return np.ndarray, ((0,), "b"), value.__reduce__()[2]
        return NotImplemented


def _write_npz(catalog: Catalog, name: str, path: Path) -> None:
    spec, key = catalog.spec, catalog.dataset.array_key
    part, slot = catalog.locate(catalog.number(name))
    clouds = np.empty(part.entry.frames[slot], object)
    for t, frame in enumerate(part.frames(slot)):
        clouds[t] = spec.file_cloud(frame, spec.grid) if isinstance(frame, DepthFrame) else frame
    if form := catalog.manifest.file_form(name):
        for t, cloud in enumerate(clouds):
            clouds[t] = cloud.astype(form.dtype)
        if form.is_dense:
            clouds = np.stack(list(clouds)).astype(object if form.of_objects else form.dtype)
    archive = zipfile.ZipFile(path, "x", zipfile.ZIP_DEFLATED)
    with archive, archive.open(f"{key}.npy", "w", force_zip64=True) as member:
        npy.write_array_header_1_0(member, npy.header_data_from_array_1_0(clouds))
        if clouds.dtype.hasobject:
            _PortablePickler(member, protocol=3).dump(clouds)
        else:
            member.write(clouds.tobytes())


def _write_ply(points: Array, path: Path) -> None:
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(points)}"]
    header += [f"property float {axis}" for axis in "xyz"] + ["end_header\n"]
    path.write_bytes("\n".join(header).encode() + points.astype("<f4").tobytes())


def _write_frames(video: Video, kind: str, camera: str | None, folder: Path) -> None:
    folder.mkdir()
    for t in range(video.num_frames):
        if kind == "png":
            Image.fromarray(video.depth(t)).save(folder / f"MDepth-{t + 1:08d}.png")
        else:
            _write_ply(video.points(t, camera), folder / f"{t + 1:08d}.ply")


def export(
    catalog: Catalog, names: Sequence[str], out: Path, kind: str, camera: str | None = None
) -> None:
    """Write each video under its name, whole or not at all. Nothing is overwritten."""
    suffix = catalog.dataset.file_suffix if kind == "npz" else ""
    ending = f"{suffix}.npz" if kind == "npz" else ""
    targets = {name: out / (file_name(name) + ending) for name in names}
    for target in [*targets.values(), *([out / LIST_NAME] if kind == "npz" else [])]:
        if target.exists():
            raise NtukitError(f"{target} exists, and is left alone. Give another --out.")
    listing = write_lines(names, suffix, catalog) if kind == "npz" else ""
    scratch = out / f".export-{uuid.uuid4().hex}"
    scratch.mkdir(parents=True)
    try:
        with progress_bar("exporting", len(targets)) as bar:
            for name, target in targets.items():
                if kind == "npz":
                    _write_npz(catalog, name, scratch / target.name)
                else:
                    _write_frames(Video(catalog, name), kind, camera, scratch / target.name)
                if target.exists():  # Two names may be one to a file system that ignores case.
                    raise NtukitError(f"{target} exists already. Export {name} to another folder.")
                (scratch / target.name).rename(target)
                bar.update()
    finally:
        shutil.rmtree(scratch)
    if kind == "npz":
        (out / LIST_NAME).write_bytes(listing.encode())
