"""The commands that go through sources: `preprocess` and `verify`."""

from __future__ import annotations

import argparse

from ntukit._build.find.found import Found, expand_patterns
from ntukit._build.preprocess import PartlyBuiltError, preprocess
from ntukit._build.verify import find_copies, reason_to_keep, verify
from ntukit._build.workers import start_workers
from ntukit._core.errors import note
from ntukit._core.text import count_text
from ntukit._store.store import open_catalog

_SOUND_BUT_KEEP = 3  # Not 0, because of `ntukit verify ... --against SOURCE && rm -r SOURCE`.


def run_preprocess(args: argparse.Namespace) -> int:
    flags = {flag: value for flag, value in vars(args).items() if flag != "command"}
    try:
        preprocess(**flags)
    except PartlyBuiltError as error:
        for message in error.messages:
            note(f"error: {message}")
        note(f"{count_text(len(error.messages), 'input')} failed. Correct them and run this again.")
        return 1
    return 0


def run_verify(args: argparse.Namespace) -> int:
    catalog = open_catalog(args.store)
    sources = expand_patterns(args.against or ())
    found = find_copies(catalog, sources) if sources else Found()
    with start_workers(args.workers) as executor:
        verdict = verify(catalog, found, executor)
    for name, cause in sorted(verdict.damaged.items()):
        print(f"damaged: {name}: {cause}")
    for fault in verdict.faults:
        print(f"fault: {fault}")
    videos = count_text(len(catalog.names), "video")
    if catalog.skeletons:
        videos += f" and {count_text(len(catalog.skeletons), 'skeleton')}"
    if verdict.sound:
        print(f"Checked every chunk of {videos}: all sound.")
    else:
        faults = count_text(len(verdict.faults), "other fault")
        print(f"Checked {videos}: {len(verdict.damaged):,} damaged, {faults}.")
    if not sources:
        return int(not verdict.sound)

    if verdict.sound and (compared := found.skeletons.keys() & catalog.skeletons.places):
        print(f"Compared {count_text(len(compared), 'skeleton')} with the source: all the same.")
    if verdict.sound and found.videos:
        frames = sum(int(catalog.frames[catalog.number(name)]) for name in found.videos)
        print(
            f"Compared {count_text(frames, 'frame')} with the source: all as the build makes them."
        )
    if reason := reason_to_keep(catalog, verdict, found, sources):
        print(f"Keep the source: {reason}.")
        return _SOUND_BUT_KEEP if verdict.sound else 1
    print(f"The depth of the source's {count_text(len(found.videos), 'video')}: safe to delete.")
    return 0
