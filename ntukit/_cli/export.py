"""`ntukit export`."""

from __future__ import annotations

import argparse
import os

from ntukit._core import options
from ntukit._core.errors import note
from ntukit._core.text import count_text
from ntukit._store.lists.select import select_videos
from ntukit._store.store import open_catalog
from ntukit._tools.export import export


def run(args: argparse.Namespace) -> int:
    catalog = open_catalog(args.store)
    if args.camera and args.format != "ply":
        options.refuse("--camera", args.camera, "left out unless the format is ply")
    names = [] if args.videos else catalog.names
    for item in args.videos or ():
        name = catalog.find_name(item)
        is_list = item not in catalog and (os.path.isfile(item) or "." in item)
        names += select_videos(item if is_list else [name], catalog)
    export(catalog, names, args.out, args.format, args.camera)
    if loss := catalog.spec.settings.loss:
        note(f"Note: the store is lossy, and so is this export: {loss}.")
    print(f"Wrote {count_text(len(set(names)), 'video')} to {args.out}.")
    return 0
