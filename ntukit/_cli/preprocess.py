"""`ntukit preprocess`."""

from __future__ import annotations

import argparse
import time

from ntukit._cli.main import note
from ntukit._core import options
from ntukit._core.errors import SourceError
from ntukit._core.text import count_text, first_few, size_text
from ntukit._sources.discover import discover
from ntukit._store.spec import Settings
from ntukit._tools.build.executors import start_workers
from ntukit._tools.build.preprocess import Outcome, preprocess


def _settings(args: argparse.Namespace) -> Settings:
    options.integer("--depth-step-mm", args.depth_step_mm, 1, 1000)
    if args.max_points is not None:
        options.integer("--max-points", args.max_points)
    if args.encoding == "xyz" and args.depth_step_mm != 1:
        options.refuse(
            "--depth-step-mm", args.depth_step_mm, "1 with --encoding xyz: it has no depth"
        )
    return Settings(args.encoding, args.depth_step_mm, args.max_points)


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
    return text


def run(args: argparse.Namespace) -> int:
    started, settings = time.perf_counter(), _settings(args)
    with start_workers(args.workers, args.scheduler) as workers:
        found = discover(args.sources)
        if found.unread:
            note(f"Note: not read, though they may hold depth: {first_few(found.unread)}.")
        if not found.videos:
            raise SourceError("\n".join(failure.message for failure in found.failures))
        outcome = preprocess(
            found,
            args.out.absolute(),
            settings,
            workers,
            say=note,
            check_space=not args.no_space_check,
            forget_missing=args.forget_missing,
        )
    print(_summary(outcome, time.perf_counter() - started), flush=True)
    if settings.loss:
        note(f"Note: the store is lossy: {settings.loss}.")
    for failure in sorted(outcome.failures):
        note(f"error: {failure.message}")
    if outcome.failures:
        note(f"{count_text(len(outcome.failures), 'input')} failed. Mend them and run this again.")
    return int(bool(outcome.failures))
