"""`ntukit show`."""

from __future__ import annotations

import argparse

from ntukit._cli.parser import config_changes
from ntukit._sampling.config import ClipConfig
from ntukit._store.store import open_store
from ntukit._tools.show.scene import draw


def run(args: argparse.Namespace) -> int:
    config = ClipConfig.preset(args.preset, **config_changes(args))
    draw(open_store(args.store), args.video.upper(), config, args.clip, args.out)
    print(f"Wrote {args.out}.")
    return 0
