"""A table's rows from build to build: what a new table may correct, and what a part brings back."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from ntukit._build.copies import Failure
from ntukit._build.find.found import Found
from ntukit._build.find.table import span_of
from ntukit._core.errors import SourceError, note
from ntukit._core.text import first_few, some_lines
from ntukit._datasets.own import TableRows
from ntukit._store.catalog import Catalog


class Correction:
    """What one table changes. A stored video's row is taken if its source is gone, or the same."""

    def __init__(self, stored: Catalog, found: Found) -> None:
        self._root, self._found = stored.path, found
        rows = stored.manifest.rows
        self._old = rows.only(stored.names) if rows else TableRows({}, found.classes)
        self._refused: set[str] = set()

    def rows_despite(self, failures: Iterable[Failure]) -> TableRows | None:
        """The store's new rows. A stored video that failed, now or before, keeps its old one."""
        if self._found.rows is None:
            return None
        self._refused.update(each.what for each in failures if each.what in self._old.videos)
        taken = {name: row for name, row in self._found.rows.items() if name not in self._refused}
        try:
            return self._old.updated(taken)
        except ValueError as error:
            raise SourceError(
                f"{self._root}: with this table, {error}. Use the kind that it has, or list all "
                "its videos."
            ) from None

    def count_changes(self, rows: TableRows | None) -> int:
        return sum(rows.videos[k] != row for k, row in self._old.videos.items()) if rows else 0

    def note_surprises(self, rows: TableRows | None) -> None:
        if rows and (twins := rows.classes_spelt_alike()):
            heading = "Note: these are separate classes, though their names are alike."
            note(heading + some_lines(twins))
        if rows and (shared := self._rows_with_one_source(rows)):
            note(
                "Note: these rows share a recording, and get the same frames of it. To give each "
                "its own span, add the columns first_frame and last_frame." + some_lines(shared)
            )
        if gone := [
            cause for name, cause in self._found.absent.items() if name in self._old.videos
        ]:
            heading = "Note: these videos are stored already, so only their rows are taken."
            note(heading + some_lines(gone))

    def _rows_with_one_source(self, rows: TableRows) -> list[str]:
        """Of this table, or with a span: another table's path may lie in another source."""
        users = defaultdict(list)
        for name, row in rows.videos.items():
            if span_of(row) or name in (self._found.rows or ()):
                users[row["path"], span_of(row)].append(name)
        return [f"{path}: {first_few(v)}" for (path, _), v in users.items() if len(v) > 1]


def merged(known: TableRows | None, part: TableRows | None) -> TableRows | None:
    """With the rows of a part that the manifest lacks.

    Its build may have renamed a class, but a class keeps its number, so the known name is taken.
    """
    if known is None or part is None:
        return known or part
    names = dict(zip(part.classes, known.classes))
    videos = {
        name: {**row, "label": names.get(row["label"], row["label"])}
        for name, row in part.videos.items()
    }
    return TableRows({**videos, **known.videos}, known.classes + part.classes[len(known.classes) :])
