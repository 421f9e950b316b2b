"""`ntukit.preprocess`: from the command's flags to a store, and a report of it."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ntukit._build.build import Build, Outcome
from ntukit._build.copies import Copy, Failure, stored_copies
from ntukit._build.files import close_zips
from ntukit._build.find.advice import how_to_unpack
from ntukit._build.find.by_name import find_by_name
from ntukit._build.find.by_table import find_by_table
from ntukit._build.find.found import Found, expand_patterns
from ntukit._build.find.in_stores import add_stored, find_rows_in, set_apart_stores
from ntukit._build.find.table import TableRow, read_table
from ntukit._build.rows import refuse_shared_recordings
from ntukit._build.settings import spec_of_flags, wanted_spec
from ntukit._build.workers import start_workers
from ntukit._core import options
from ntukit._core.errors import SourceError, StoreError, note
from ntukit._core.no_point import check_invalid
from ntukit._core.text import count_text, first_few, size_text, some_lines
from ntukit._core.urls import shown
from ntukit._datasets.known import DATASETS
from ntukit._store.catalog import Catalog
from ntukit._store.files.roots import local_path
from ntukit._store.lists.select import typed_videos
from ntukit._store.manifest import SKELETONS, PartEntry, read_manifest
from ntukit._store.spec import Spec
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


def _find_rows(
    rows: list[TableRow], stores: list[Catalog], files: list[Path], spans_in: str | None
) -> Found:
    if stores and files:
        raise SourceError(
            "With --table, give either stores or files. A later run can add the rest."
        )
    found = find_rows_in(stores, rows, spans_in) if stores else find_by_table(rows, files, spans_in)
    refuse_shared_recordings(found.rows)
    for message in found.notes:
        note(message)
    return found


def _find_names(
    stores: list[Catalog], files: list[Path], key: str | None, names: list[str] | None, out: Path
) -> Found:
    found = find_by_name(files, key)
    for store in stores:
        add_stored(found, store, names)
    if len(found.datasets) > 1:
        with contextlib.suppress(StoreError):  # A new store has no dataset to prefer.
            found.keep_only(read_manifest(out).spec.dataset)
    said = "\n".join(failure.message for failure in found.failures)
    if not found.datasets:
        raise SourceError(said)
    if len(found.datasets) > 1:
        both = " and ".join(f"{DATASETS[key].title} ({at})" for key, at in found.datasets.items())
        raise SourceError(
            f"The sources hold {both}. Two datasets need two stores, so give the files of one."
        )
    if found.unread:
        advice = [each for each in map(how_to_unpack, found.unread) if each and each not in said]
        unread = first_few(found.unread)
        note(f"Note: not read, though they may hold depth: {unread}.{some_lines(advice, 3)}")
    return found


def _chosen_videos(videos: Any, stores: list[Catalog], has_other_input: bool) -> list[str] | None:
    if videos is None:
        return None
    items = [videos] if isinstance(videos, (str, os.PathLike)) else list(videos)
    if has_other_input or len(stores) != 1 or not items:
        rule = "some videos of one store, which is the only source, without --table"
        options.refuse("--videos", items, rule)
    return typed_videos(items, stores[0])


def _find_skeletons(
    sources: Sequence[str | Path], stores: Sequence[Catalog], found: Found, spec: Spec
) -> tuple[dict[str, list[Copy]], list[Failure]]:
    """Those of `--skeletons`, and those that come with the videos of stores that are sources."""
    if why := spec.why_no_skeletons:
        if sources:
            raise SourceError(f"--skeletons: {why}")
        if any(store.manifest.skeletons for store in stores):
            note(f"Note: the source's skeletons are left out. {why}")
        return {}, []
    given = find_by_name(sources, depth=False, skeletons=True)
    if sources and not given.skeletons:
        raise SourceError("\n".join(f"--skeletons {each.message}" for each in given.failures))
    if found.skeletons and not sources:
        note("Note: the sources have skeletons too. To store them, name them after --skeletons.")
    copies = dict(given.skeletons)
    for store in stores:
        for name, copy in stored_copies(store.path, store.manifest, SKELETONS).items():
            if name in found.videos and name not in given.skeletons:
                copies.setdefault(name, []).append(copy)
    return copies, given.failures


def _summary(outcome: Outcome, seconds: float) -> str:
    parts, noun = outcome.written, outcome.noun
    videos = count_text(sum(len(part.videos) for part in parts), noun)
    frames = count_text(sum(sum(part.frames) for part in parts), "frame")
    read = sum(sum(part.source_bytes) for part in parts if isinstance(part, PartEntry))
    written = size_text(sum(part.stored_bytes for part in parts))
    text = f"Wrote {videos}, {frames}"
    text += (
        f" in {seconds:.1f} s: {size_text(read)} in, {written} out." if read else f": {written}."
    )
    if outcome.already_stored:
        text += f" Already stored: {count_text(outcome.already_stored, noun)}"
        text += f", {outcome.repaired:,} of them now repaired." if outcome.repaired else "."
    if outcome.corrected_rows:
        text += f" Corrected {count_text(outcome.corrected_rows, 'row')}."
    if names := outcome.without_video:
        left_out = count_text(len(names), noun)
        text += f" Left out {left_out} whose video is not in the store: {first_few(names)}."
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
    invalid: float | str | None = None,
    table_encoding: str | None = None,
    spans_in: str | None = None,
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
        key: The array to read from files that have several, or the series of a folder's frames.
        encoding: "depth", or "xyz" for clouds that lie on no pixel grid.
        depth_step_mm: Lossy: round depth to this step.
        max_points: Lossy: keep so many random points of a frame.
        workers: Processes to use. None means all cores.
        scheduler: The address of a Dask scheduler, to run on its workers.
        no_space_check: Start even if the disk looks too full.
        forget_missing: Drop the record of earlier builds' failures.
        videos: Names or lists, to take only those videos of a store that is the source.
        skeletons: Zips, folders or files of NTU's skeletons, or one of them.
        invalid: In your own recordings, a depth of 65535 is no point, and neither are several
            points at (0, 0, 0). Give a further depth that is no point, or "none" to keep them all.
        table_encoding: That of the table, such as "gbk". None means UTF-8 or UTF-16.
        spans_in: What a table's spans count in a folder of frames: "places", from 0, or the
            "numbers" in the files' names.
    """
    started, out = time.perf_counter(), _folder_to_build_in(out)
    paths, skeleton_paths = _as_paths(sources), _as_paths(skeletons)
    if not paths and (table or videos or not skeleton_paths):
        options.refuse("sources", paths, "at least one zip, folder or file")
    if not paths and not out.exists():
        raise StoreError(f"--out {out}: there is no such store. Put its depth before --skeletons.")
    for_table = {"intrinsics": intrinsics, "table-encoding": table_encoding, "spans-in": spans_in}
    for flag, value in for_table.items():
        if table is None and value is not None:
            options.refuse(f"--{flag}", value, "left out without --table")
    if spans_in is not None:
        options.choice("--spans-in", spans_in, ("places", "numbers"))
    flags = spec_of_flags(encoding, depth_step_mm, max_points, intrinsics, depth_unit_mm)
    stores, files = set_apart_stores(paths)
    names = _chosen_videos(videos, stores, bool(files or table))
    with start_workers(workers, scheduler) as executor, contextlib.ExitStack() as stack:
        stack.callback(close_zips)
        build = Build(
            out,
            executor,
            check_invalid("--invalid", invalid),
            check_space=not options.flag("no_space_check", no_space_check),
            forget_missing=options.flag("forget_missing", forget_missing),
        )
        if table:
            table_path = options.local_path("--table", table)
            rows = read_table(table_path, table_encoding, key, spans_in)
            found = _find_rows(rows, stores, files, spans_in)
        elif paths:
            found = _find_names(stores, files, key, names, out)
        else:  # For skeletons alone, the store itself says what the flags leave out.
            stores = [open_catalog(out)]
            found = Found(datasets={stores[0].dataset.key: None})
        (dataset,) = found.datasets
        wanted = wanted_spec(flags, dataset, stores, bool(files))
        bodies, failures = _find_skeletons(skeleton_paths, stores, found, wanted)
        outcomes = build.run(found, wanted, bodies)
    for outcome in outcomes:
        if paths or outcome.noun != "video":
            print(_summary(outcome, time.perf_counter() - started), flush=True)
        failures += outcome.failures
    if paths and wanted.settings.loss:
        note(f"Note: the store is lossy: {wanted.settings.loss}.")
    if failures:
        raise PartlyBuiltError(out, [failure.message for failure in sorted(failures)])
    return Store(out)
