"""`ntukit show`."""

from __future__ import annotations

import argparse

from ntukit._cli.config import config_for
from ntukit._store.store import catalog_of, open_store
from ntukit._tools.show.picture import Picture, writer_for
from ntukit._tools.show.scene import make_scene


def run(args: argparse.Namespace) -> int:
    store = open_store(args.store)
    catalog = catalog_of(store)
    writer_for(args.out, "--out")  # Refuses a wrong ending before any work.
    name, config = catalog.find_name(args.video), config_for(catalog, args)
    Picture(make_scene(store, name, config, args.clip, "--clip")).save(args.out)
    print(f"Wrote {args.out}.")
    return 0
