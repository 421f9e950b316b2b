"""`ntukit bench`."""

from __future__ import annotations

import argparse

from ntukit._cli.config import config_for
from ntukit._core import options
from ntukit._core.errors import OptionError
from ntukit._core.machine import available_memory, usable_cores
from ntukit._core.text import count_text, size_text
from ntukit._sampling.plan import StorePlan
from ntukit._sampling.sampler import why_no_clips
from ntukit._store.files.native import is_native
from ntukit._store.store import open_catalog
from ntukit._tools.bench import CAN_EVICT, advise, measure


def run(args: argparse.Namespace) -> int:
    seconds = options.positive("--seconds", args.seconds)
    catalog = open_catalog(args.store)
    config = config_for(catalog, args)
    plan = StorePlan(catalog, config, catalog.names, train=True, seed=0)
    if not len(plan):
        raise OptionError(f"{catalog.path} has no clips: {why_no_clips(plan)}")
    size, ram = plan.estimate_bytes(plan.videos_with_clips), available_memory()
    print(
        f"This config reads {size_text(size)} of the store. {size_text(ram)} of RAM is available, "
        f"and {count_text(usable_cores(), 'core')}."
    )
    rates = measure(plan, seconds)
    medium = rates.medium
    rows = {f"sampling from RAM, num_threads={n}": rate for n, rate in rates.by_threads.items()}
    rows[f"{medium}, one read per clip (shuffle='full')"] = rates.full
    rows[f"{medium}, one read per video (shuffle='windowed')"] = rates.windowed
    for label, rate in rows.items():
        print(f"  {label:<50}{rate:>9,.0f} clips/s")
    if medium == "disk" and not CAN_EVICT:
        print("This system's file cache cannot be emptied, so the disk may be slower than shown.")
    if not is_native():
        print("Reading or zstd goes through Python here, so threads may wait for the GIL.")
    print(advise(rates, size, ram))
    return 0
