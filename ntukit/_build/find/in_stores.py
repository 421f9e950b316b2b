"""A store as a source: telling one from other sources, and finding its videos."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ntukit._build.copies import STORED, Copy, Slot
from ntukit._build.find.found import Found
from ntukit._build.find.table import TableRow, span_of
from ntukit._core.errors import SourceError
from ntukit._datasets.own import OWN
from ntukit._store.catalog import Catalog
from ntukit._store.files.roots import is_store, local_path
from ntukit._store.manifest import PARTS
from ntukit._store.store import Store, catalog_of


def set_apart_stores(sources: Iterable[Any]) -> tuple[list[Catalog], list[Path]]:
    """The sources that are stores, opened, and the others."""
    stores, others = [], []
    for source in sources:
        path = None if isinstance(source, Store) else local_path(source)
        if path is None or is_store(path):
            stores.append(catalog_of(source))
        else:
            others.append(path)
    return stores, others


def _copy(store: Catalog, name: str) -> Copy:
    number = store.number(name)
    entry = store.manifest.parts[store.part_of[number]]
    slot = Slot(store.path / PARTS / entry.name, entry, store.spec, int(store.slot_of[number]))
    where, key = f"{name} of {store.path}", store.manifest.keys.get(name)
    frames, invalid = int(store.frames[number]), store.manifest.invalid.get(name)
    return Copy(name, STORED, None, where, frames, key, slot=slot, invalid=invalid)


def add_stored(found: Found, store: Catalog, names: Sequence[str] | None = None) -> None:
    """Add some videos of a store, or else all of it, with its record of missing ones."""
    for name in dict.fromkeys(store.names if names is None else names):
        found.videos.setdefault(name, []).append(copy := _copy(store, name))
        found.datasets.setdefault(store.dataset.key, copy)
        if rows := store.manifest.rows:
            found.rows = found.rows or {}
            if found.rows.setdefault(name, rows.videos[name]) != rows.videos[name]:
                raise SourceError(f"{copy} has another row than in an earlier source.")
            found.classes += [each for each in rows.classes if each not in found.classes]
    found.missing.update(store.manifest.missing if names is None else {})
    found.videos = dict(sorted(found.videos.items()))
    found.stores.append(str(store.path))


def find_listed_in(stores: Sequence[Catalog], table: Path, rows: list[TableRow]) -> Found:
    """A row's path is a video's name, or the path that the store's own table gave."""
    found = Found(datasets={OWN.key: None})
    for store in stores:
        stored = store.manifest.rows.videos if store.manifest.rows else {}
        by_source = {(row["path"], span_of(row)): name for name, row in stored.items()}
        for row in rows:
            source = path, span = row.values["path"], span_of(row.values)
            own = stored.get(row.name)
            is_same = own and (own["path"], span_of(own)) == source
            same = row.name if is_same else by_source.get(source)  # It has been cut already.
            name = same or by_source.get((path, None)) or store.find_name(path)
            if name in store:
                copy = _copy(store, name)._replace(name=row.name, span=None if same else span)
                found.videos.setdefault(row.name, []).append(copy)
    found.rows = {row.name: row.values for row in rows}
    for row in (row for row in rows if row.name not in found.videos):
        found.absent[row.name] = f"{table}, row {row.number}: no store has {row.values['path']}."
    found.videos = dict(sorted(found.videos.items()))
    return found
