"""`ntukit.preprocess`: from the command's flags to a store, and a report of it."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ntukit._build.build import Outcome, build
from ntukit._build.find.by_name import discover, set_aside_other_datasets, unpacking_advice
from ntukit._build.find.by_table import find_listed
from ntukit._build.find.found import Found, expand_patterns
from ntukit._build.find.in_stores import add_stored, find_listed_in, set_apart_stores
from ntukit._build.find.table import read_table
from ntukit._build.inherit import inherited, refuse_unfit_stores
from ntukit._build.skeletons import find_skeletons
from ntukit._build.workers import start_workers
from ntukit._core import options
from ntukit._core.camera import focal_length
from ntukit._core.errors import SourceError, StoreError, note
from ntukit._core.frames import stored_unit_mm
from ntukit._core.text import count_text, first_few, size_text, some_lines
from ntukit._core.urls import shown
from ntukit._datasets.known import DATASETS
from ntukit._store.catalog import Catalog
from ntukit._store.files.roots import local_path
from ntukit._store.lists.select import typed_videos
from ntukit._store.manifest import read_manifest
from ntukit._store.spec import Settings, Spec
from ntukit._store.store import Store, open_catalog


class PartlyBuiltError(SourceError):
    """The store holds the good videos, and records the others as missing."""

    def __init__(self, out: Path, messages: Sequence[str]) -> None:
        self.out, self.messages = out, messages
        super().__init__(out, messages)

    def __str__(self) -> str:
        failed = count_text(len(self.messages), "input")
        return f"{failed} failed, and {self.out} holds the rest." + some_lines(self.messages)


def _folder_to_build_in(out: str | os.PathLike[str]) -> Path:
    folder = local_path(out)
    if folder is None or (folder.suffix.lower() == ".zip" and not os.path.isdir(folder)):
        step = "zip" if folder else "upload"
        raise StoreError(
            f"--out {shown(out)}: a store in a zip or behind a URL is read-only. Build it in a "
            f"local folder, and then {step} that folder."
        )
    return folder


def _as_paths(given: Any) -> list[Any]:
    is_one = isinstance(given, (str, os.PathLike, Store))
    return expand_patterns([given] if is_one else () if given is None else given)


def _settings(encoding: str, depth_step_mm: int, max_points: int | None) -> Settings:
    settings = Settings(
        options.choice("--encoding", encoding, ("depth", "xyz")),
        options.integer("--depth-step-mm", depth_step_mm, 1, 1000),
        None if max_points is None else options.integer("--max-points", max_points),
    )
    if encoding == "xyz" and depth_step_mm != 1:
        options.refuse("--depth-step-mm", depth_step_mm, "1 with --encoding xyz: it has no depth")
    return settings


def _with_camera(spec: Spec, intrinsics: Sequence[float] | None, unit_mm: float) -> Spec:
    unit_mm = options.positive("--depth-unit-mm", unit_mm)
    if intrinsics is None:
        if unit_mm != 1:
            options.refuse("--depth-unit-mm", unit_mm, "left out without --intrinsics")
        return spec
    if not isinstance(intrinsics, Iterable) or len(values := list(intrinsics)) != 4:
        options.refuse("--intrinsics", intrinsics, "four numbers: fx, fy, cx and cy")
    focal = [focal_length("--intrinsics FX FY", value) for value in values[:2]]
    centre = [options.number("--intrinsics CX CY", value) for value in values[2:]]
    if stored_unit_mm(unit_mm) != 1 and spec.settings.depth_step_mm != 1:
        options.refuse("--depth-step-mm", spec.settings.depth_step_mm, "1 with this depth unit")
    return spec._replace(intrinsics=(*focal, *centre), depth_unit_mm=unit_mm)


def _find(
    stores: list[Catalog],
    files: list[Path],
    table: Any,
    encoding: str | None,
    key: str | None,
    videos: Any,
) -> Found:
    names = None
    if videos is not None:
        items = [videos] if isinstance(videos, (str, os.PathLike)) else list(videos)
        if files or table or len(stores) > 1 or not items:
            rule = "some videos of one store, which is the only source, without --table"
            options.refuse("--videos", items, rule)
        names = typed_videos(items, stores[0])
    if table and stores and files:
        raise SourceError(
            "With --table, give either stores or files. A later run can add the rest."
        )
    if table:
        rows = read_table(path := options.local_path("--table", table), encoding)
        return find_listed_in(stores, path, rows) if stores else find_listed(path, rows, files, key)
    found = discover(files, key)
    for store in stores:
        add_stored(found, store, names)
    return found


def _dataset_of(found: Found) -> str:
    if not found.datasets:
        raise SourceError("\n".join(failure.message for failure in found.failures))
    if len(found.datasets) > 1:
        both = " and ".join(f"{DATASETS[key].title} ({at})" for key, at in found.datasets.items())
        raise SourceError(
            f"The sources hold {both}. Two datasets need two stores, so give the files of one."
        )
    return next(iter(found.datasets))


def _note_unread(found: Found) -> None:
    if found.unread:
        said = {failure.message for failure in found.failures}
        advice = [each for each in map(unpacking_advice, found.unread) if each and each not in said]
        unread = first_few(found.unread)
        note(f"Note: not read, though they may hold depth: {unread}.{some_lines(advice, 3)}")


def _summary(outcome: Outcome, seconds: float) -> str:
    parts = outcome.written
    videos = count_text(sum(len(part.videos) for part in parts), "video")
    frames = count_text(sum(sum(part.frames) for part in parts), "frame")
    read = size_text(sum(sum(part.source_bytes) for part in parts))
    written = size_text(sum(part.stored_bytes for part in parts))
    text = f"Wrote {videos}, {frames} in {seconds:.1f} s: {read} in, {written} out."
    if outcome.already_stored:
        text += f" Already stored: {count_text(outcome.already_stored, 'video')}"
        text += f", {outcome.repaired:,} of them now repaired." if outcome.repaired else "."
    if outcome.corrected:
        text += f" Corrected {count_text(outcome.corrected, 'row')}."
    return text


@options.spelling_checked
def preprocess(
    sources: str | os.PathLike[str] | Store | Iterable[str | os.PathLike[str] | Store],
    out: str | os.PathLike[str],
    *,
    table: str | os.PathLike[str] | None = None,
    intrinsics: Sequence[float] | None = None,
    depth_unit_mm: float = 1.0,
    key: str | None = None,
    encoding: str = "depth",
    depth_step_mm: int = 1,
    max_points: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    no_space_check: bool = False,
    forget_missing: bool = False,
    videos: Iterable[str] | str | os.PathLike[str] | None = None,
    skeletons: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None = None,
    invalid: float | None = None,
    table_encoding: str | None = None,
) -> Store:
    """Build a store, carry on with one, add to one or repair one, as `ntukit preprocess` does.

    If some videos fail, the others are stored, and then an `NtukitError` lists the failures.

    Examples:
        >>> store = preprocess(["downloads"], "ntu.zarr", workers=4)

    Args:
        sources: Zips, folders, files or stores, or one of them. To add only skeletons, give [].
        out: A new store, or one to add to.
        table: A CSV file that lists your own recordings, with the columns `path` and `label`.
        intrinsics: fx, fy, cx and cy of their camera, in pixels.
        depth_unit_mm: The millimetres that a depth value of 1 stands for.
        key: The array to read from files that have several.
        encoding: "depth", or "xyz" for clouds that lie on no pixel grid.
        depth_step_mm: Lossy: round depth to this step.
        max_points: Lossy: keep so many random points of a frame.
        workers: Processes to use. None means all cores.
        scheduler: The address of a Dask scheduler, to run on its workers.
        no_space_check: Start even if the disk looks too full.
        forget_missing: Drop the record of earlier builds' failures.
        videos: Names or lists, to take only those videos of a store that is the source.
        skeletons: Zips, folders or files of NTU's skeletons, or one of them.
        invalid: A depth that stands for no point, such as 65535. In clouds, 0 is the origin.
        table_encoding: That of the table, such as "gbk". None means UTF-8 or UTF-16.
    """
    started, out = time.perf_counter(), _folder_to_build_in(out)
    paths, skeleton_paths = _as_paths(sources), _as_paths(skeletons)
    if not paths and (table or videos or not skeleton_paths):
        options.refuse("sources", paths, "at least one zip, folder or file")
    if not paths and not out.exists():
        raise StoreError(f"--out {out}: there is no such store. Put its depth before --skeletons.")
    if table is None and intrinsics is not None:
        rule = "left out without --table: NTU and MSR-Action3D have their own cameras"
        options.refuse("--intrinsics", intrinsics, rule)
    if table is None and table_encoding is not None:
        options.refuse("--table-encoding", table_encoding, "left out without --table")
    invalid = None if invalid is None else options.number("--invalid", invalid)
    spec = Spec(_settings(encoding, depth_step_mm, max_points))
    spec = _with_camera(spec, intrinsics, depth_unit_mm)
    stores, files = set_apart_stores(paths)
    specs = [inherited(spec, store.spec) for store in stores]
    spec = specs[0] if not files and len(set(specs)) == 1 else spec
    with start_workers(workers, scheduler) as pool:
        if paths:
            found = _find(stores, files, table, table_encoding, key, videos)
        else:
            spec = inherited(spec, stored := open_catalog(out).spec)
            found = Found(datasets={stored.dataset_key: None})
        if len(found.datasets) > 1:
            with contextlib.suppress(StoreError):  # A new store has no dataset to prefer.
                set_aside_other_datasets(found, read_manifest(out).spec.dataset)
        if invalid is not None:
            found.set_invalid(dict.fromkeys(found.videos, invalid))
        for message in found.notes:
            note(message)
        _note_unread(found)
        spec = spec._replace(dataset_key=_dataset_of(found))
        refuse_unfit_stores(spec, stores)
        bodies, unreadable = find_skeletons(skeleton_paths, stores, found, spec)
        outcome = build(
            found,
            out,
            spec,
            pool,
            bodies,
            check_space=not options.flag("no_space_check", no_space_check),
            forget_missing=options.flag("forget_missing", forget_missing),
        )
    outcome.failures += unreadable
    if paths:
        print(_summary(outcome, time.perf_counter() - started), flush=True)
    if outcome.skeletons:
        print(outcome.skeletons, flush=True)
    if spec.settings.loss:
        note(f"Note: the store is lossy: {spec.settings.loss}.")
    if outcome.failures:
        raise PartlyBuiltError(out, [failure.message for failure in sorted(outcome.failures)])
    return Store(out)
