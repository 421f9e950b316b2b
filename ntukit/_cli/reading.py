"""The commands that only read a store: `export`, `show`, `bench` and `info`."""

from __future__ import annotations

import argparse
import json

from ntukit._cli.parser import Unset
from ntukit._core import options
from ntukit._core.errors import OptionError, note, warn
from ntukit._core.machine import available_memory, usable_cores
from ntukit._core.text import count_text, size_text
from ntukit._sampling.config import ClipConfig, unsuited_preset
from ntukit._sampling.plan import StorePlan
from ntukit._sampling.sampler import why_no_clips
from ntukit._store.catalog import Catalog
from ntukit._store.files.native import is_native
from ntukit._store.lists.select import typed_videos
from ntukit._store.store import catalog_of, open_catalog, open_store
from ntukit._tools.bench import CAN_EVICT, advise, measure
from ntukit._tools.export import export
from ntukit._tools.info import estimate_floors, facts_of, print_facts
from ntukit._tools.show.picture import Picture, writer_for
from ntukit._tools.show.scene import make_scene

_FIELDS = ("frames_per_clip", "frame_step", "clip_stride", "num_points")
_FILTERS = ("remove_floor", "level", "depth_range_mm", "people_only")


def config_for(catalog: Catalog, args: argparse.Namespace) -> ClipConfig:
    preset = catalog.dataset.preset if isinstance(args.preset, Unset) else args.preset
    changes = {key: value for key in _FIELDS if (value := getattr(args, key)) is not None}
    changes.update({key: getattr(args, key) for key in _FILTERS if key in args})
    config = ClipConfig.preset(preset, **changes)
    if report := unsuited_preset(config, catalog.dataset):
        warn(report)
    return config


def run_export(args: argparse.Namespace) -> int:
    catalog = open_catalog(args.store)
    if args.camera and args.format != "ply":
        options.refuse("--camera", args.camera, "left out unless the format is ply")
    names = typed_videos(args.videos, catalog) if args.videos else catalog.names
    export(catalog, names, args.out, args.format, args.camera)
    if loss := catalog.spec.settings.loss:
        note(f"Note: the store is lossy, and so is this export: {loss}.")
    print(f"Wrote {count_text(len(set(names)), 'video')} to {args.out}.")
    return 0


def run_show(args: argparse.Namespace) -> int:
    store = open_store(args.store)
    catalog = catalog_of(store)
    writer_for(args.out, "--out")  # Refuses a wrong ending before any work.
    name, config = catalog.find_name(args.video), config_for(catalog, args)
    Picture(make_scene(store, name, config, args.clip, "--clip")).save(args.out)
    print(f"Wrote {args.out}.")
    return 0


def run_bench(args: argparse.Namespace) -> int:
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
    print(advise(rates, plan, size, ram))
    return 0


def run_info(args: argparse.Namespace) -> int:
    catalog = open_catalog(args.store)
    config = config_for(catalog, args)
    facts = facts_of(catalog, config)
    if args.floor:
        facts["floor"] = estimate_floors(catalog)
    if args.json:
        print(json.dumps(facts, indent=2))
    else:
        print_facts(facts, catalog)
    return 0
