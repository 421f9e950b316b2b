"""The same videos in every form, made when first needed and kept in one folder."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import ntukit
from ntukit._build.transaction import transaction
from ntukit._datasets.ntu import NTU
from ntukit._store.codec.records import Record
from ntukit._store.manifest import Manifest
from ntukit._store.spec import Geometry, Spec
from ntukit._store.writer import PartWriter
from ntukit._tools.demo.synthetic import DEMO_NAMES, write_zip

from benchmarks import legacy

_PART_VIDEOS = 768


def preprocess_command(source: Path | str, out: Path, *flags: str) -> list[str]:
    return [sys.executable, "-m", "ntukit", "preprocess", str(source), "--out", str(out), *flags]


def preprocess(source: Path | str, out: Path, *flags: str) -> Path:
    subprocess.run(preprocess_command(source, out, *flags), check=True, capture_output=True)
    return out


def new_names() -> Iterator[str]:
    """Distinct names on the training side of ntu60-xsub."""
    for fields in itertools.product(range(1, 18), (1, 2, 3), (1, 2, 4, 5), (1, 2), range(1, 61)):
        yield "S{:03d}C{:03d}P{:03d}R{:03d}A{:03d}".format(*fields)


def write_store(path: Path, videos: Iterable[tuple[str, Sequence[Record]]]) -> Path:
    """A real store from frames that are already encoded."""
    shutil.rmtree(path, ignore_errors=True)
    manifest, videos = Manifest(Spec(geometry=Geometry()), []), iter(videos)
    with transaction(path) as store:
        while some := list(itertools.islice(videos, _PART_VIDEOS)):
            writer = PartWriter(store.scratch / "part", manifest.spec)
            for name, records in some:
                writer.add(name, records, 0, [])
            manifest.parts.append(writer.finish())
            store.publish_part(store.scratch / "part", manifest.parts[-1], len(manifest.parts) - 1)
        store.finish(manifest)
    return path


@dataclasses.dataclass
class Workspace:
    folder: Path
    given_zip: Path | None
    given_list: Path | None
    given_msr: Path | None
    rounds: int
    fraction: float = 1.0  # of NTU60, in the rehearsal
    given_skeletons: Path | None = None

    @functools.cached_property
    def zip(self) -> Path:
        path = self.given_zip or self.folder / "synthetic.zip"
        if not self.given_zip and not path.exists():
            write_zip(path, DEMO_NAMES)
        return path

    @functools.cached_property
    def store(self) -> ntukit.Store:
        return ntukit.open_store(preprocess(self.zip, self.folder / "store.zarr"))

    @functools.cached_property
    def msr_store(self) -> ntukit.Store:
        if self.given_msr is None:
            raise SystemExit("This section needs MSR-Action3D: give its files with --msr.")
        return ntukit.open_store(preprocess(self.given_msr, self.folder / "msr.zarr"))

    @functools.cached_property
    def pngs(self) -> Path:
        with zipfile.ZipFile(self.zip) as archive:
            for member in archive.namelist():
                if member.endswith(".png") and (name := NTU.find_name(member)):
                    path = self.folder / "png" / name / Path(member).name
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(archive.read(member))
        return self.folder / "png"

    def npz(self, name: str, *, anew: bool = False) -> Path:
        path = self.folder / "npz" / f"{name}.npz"
        if anew or not path.exists():
            path.parent.mkdir(exist_ok=True)
            legacy.convert(self.pngs / name, self.folder / "draft.npz")
            (self.folder / "draft.npz").replace(path)
        return path

    def legacy_loader(self, names: list[str], train: bool) -> legacy.LegacyLoader:
        files, lengths = [self.npz(n) for n in names], [self.store[n].num_frames for n in names]
        return legacy.LegacyLoader(files, lengths, ntukit.ClipConfig(), train)
