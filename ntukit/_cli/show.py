"""`ntukit show`."""

from __future__ import annotations

import argparse

from ntukit._cli.config import config_for
from ntukit._store.store import catalog_of, open_store
from ntukit._tools.show.scene import draw


def run(args: argparse.Namespace) -> int:
    store = open_store(args.store)
    catalog = catalog_of(store)
    draw(store, catalog.find_name(args.video), config_for(catalog, args), args.clip, args.out)
    print(f"Wrote {args.out}.")
    return 0
