"""A store as a source: telling one from other sources, and finding its videos."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ntukit._build.copies import Copy, stored_copies
from ntukit._build.find.found import Found
from ntukit._build.find.table import TableRow
from ntukit._core.errors import OptionError, SourceError
from ntukit._datasets.ntu import OFFICIAL_ARCHIVE
from ntukit._datasets.own import OWN, SPAN_KEYS, source_of, span_of
from ntukit._store.catalog import Catalog
from ntukit._store.files.roots import is_store, local_path
from ntukit._store.store import Store, catalog_of


def set_apart_stores(sources: Iterable[Any]) -> tuple[list[Catalog], list[Path]]:
    """The sources that are stores, opened, and the others."""
    stores, others = [], []
    for source in sources:
        path = None if isinstance(source, Store) else local_path(source)
        is_official = path and OFFICIAL_ARCHIVE.fullmatch(path.stem)  # Listing it takes seconds.
        if path is None or (not is_official and is_store(path)):
            stores.append(catalog_of(source))
        else:
            others.append(path)
    return stores, others


def add_stored(found: Found, store: Catalog, names: Sequence[str] | None = None) -> None:
    """Add some videos of a store, or else all of it, with its record of missing ones."""
    manifest, copies = store.manifest, stored_copies(store.path, store.manifest)
    for name in dict.fromkeys(store.names if names is None else names):
        found.videos.setdefault(name, []).append(copy := copies[name])
        found.datasets.setdefault(store.dataset.key, copy)
        if manifest.rows:
            row = manifest.rows.videos[name]
            if found.rows.setdefault(name, row) != row:
                raise SourceError(f"{copy} has another row than in an earlier source.")
    if manifest.rows:
        found.classes += [each for each in manifest.rows.classes if each not in found.classes]
    if names is None:
        found.missing.update(manifest.missing)
        found.missing_rows.update(manifest.missing_rows)
    found.videos = dict(sorted(found.videos.items()))
    found.stores.append(str(store.path))


class _Recordings:
    """A store's videos as pieces of the recordings that they came from."""

    def __init__(self, store: Catalog) -> None:
        self._store, self._copies = store, stored_copies(store.path, store.manifest)
        rows = store.manifest.rows
        self._rows: dict[str, dict[str, Any]] = {
            name: rows.videos[name] if rows else {"path": name} for name in store.names
        }
        self._by_source = {source_of(row): name for name, row in self._rows.items()}
        self._by_path = defaultdict(list)
        for name, row in self._rows.items():
            self._by_path[row["path"]].append(name)

    def find(self, row: TableRow, spans_in: str | None) -> tuple[Copy, dict[str, Any]] | None:
        """A row's copy, and the row with the path and the span that it has in its recording."""
        path, span = row.values["path"], span_of(row.values)
        pieces, source = self._by_path.get(path, []), source_of(row.values)
        if span and not spans_in and any("numbers" in self._rows[name] for name in pieces):
            raise OptionError(
                f"{row.where}: {self._store.path} was built with spans in file numbers. Give "
                "`--spans-in numbers` for the same spans, or `--spans-in places` to cut them."
            )
        if source in self._by_source:
            is_own = row.name in self._rows and source_of(self._rows[row.name]) == source
            return self._cut(row, row.name if is_own else self._by_source[source], None)
        if span and spans_in == "numbers":
            return None  # A store keeps no file numbers.
        if span and pieces:
            return self._from_pieces(row, pieces, *span)
        name = self._store.find_name(path)
        return self._cut(row, name, span) if name in self._rows else None

    def _from_pieces(
        self, row: TableRow, pieces: Sequence[str], first: int, last: int | None
    ) -> tuple[Copy, dict[str, Any]] | None:
        for name in pieces:
            start, end = span_of(self._rows[name]) or (0, None)
            if start <= first and (end is None or (last is not None and last <= end)):
                return self._cut(row, name, (first - start, None if last is None else last - start))
        return None

    def _cut(
        self, row: TableRow, name: str, span: tuple[int, int | None] | None
    ) -> tuple[Copy, dict[str, Any]]:
        """`span` counts the frames of the stored video."""
        stored, copy = self._rows[name], self._copies[name]._replace(name=row.name, row=row.where)
        values = {key: value for key, value in row.values.items() if key not in SPAN_KEYS}
        values.update(_only(stored, ("path", *SPAN_KEYS)))
        if span is None:
            return copy, values
        (first, last), start = span, stored.get("first_frame", 0)
        values.pop("numbers", None)
        values["first_frame"] = start + first
        if last is not None:
            values["last_frame"] = start + last
        frames = (copy.weight if last is None else last + 1) - first
        return copy._replace(span=span, weight=max(frames, 1)), values


def _only(row: Mapping[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    return {key: row[key] for key in keys if key in row}


def find_rows_in(
    stores: Sequence[Catalog], rows: Sequence[TableRow], spans_in: str | None
) -> Found:
    """A row's path is the one that the store's own table gave, or else a video's name."""
    found, recordings = Found(datasets={OWN.key: None}), list(map(_Recordings, stores))
    for row in sorted(rows, key=lambda row: row.name):
        hits = [hit for each in recordings if (hit := each.find(row, spans_in))]
        found.rows[row.name] = hits[0][1] if hits else row.values
        if hits:
            found.videos[row.name] = [copy for copy, _ in hits]
        else:
            frames = "those frames" if span_of(row.values) else "all"
            found.absent[row.name] = f"{row.where}: no store has {frames} of {row.values['path']}."
    return found
