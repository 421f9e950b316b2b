"""`ntukit export`."""

from __future__ import annotations

import argparse

from ntukit._core import options
from ntukit._core.errors import note
from ntukit._core.text import count_text
from ntukit._store.lists.select import typed_videos
from ntukit._store.store import open_catalog
from ntukit._tools.export import export


def run(args: argparse.Namespace) -> int:
    catalog = open_catalog(args.store)
    if args.camera and args.format != "ply":
        options.refuse("--camera", args.camera, "left out unless the format is ply")
    names = typed_videos(args.videos, catalog) if args.videos else catalog.names
    export(catalog, names, args.out, args.format, args.camera)
    if loss := catalog.spec.settings.loss:
        note(f"Note: the store is lossy, and so is this export: {loss}.")
    print(f"Wrote {count_text(len(set(names)), 'video')} to {args.out}.")
    return 0
