"""A table's rows from build to build: what a new table may say, and what it may correct."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from ntukit._build.copies import Failure
from ntukit._build.find.found import Found
from ntukit._core.errors import SourceError, note
from ntukit._core.text import first_few, some_lines
from ntukit._datasets.own import SPAN_KEYS, TableRows, source_of, span_of
from ntukit._store.manifest import Manifest


def refuse_shared_recordings(rows: Mapping[str, Mapping[str, Any]]) -> None:
    users = defaultdict(list)
    for name, row in rows.items():
        users[row["path"], span_of(row)].append(name)
    if shared := [f"{path}: {first_few(names)}" for (path, _), names in users.items() if names[1:]]:
        raise SourceError(
            "These rows share a recording, and would get the same frames of it. Give each its own "
            "span, in the columns first_frame and last_frame." + some_lines(shared)
        )


def _refuse_alike(column: str, old: TableRows, new: TableRows) -> None:
    """Refuse a new label or subject that differs from another only in letter case or spacing."""
    known = {row.get(column) for row in old.videos.values()}
    groups = defaultdict(list)
    for text in sorted({x for row in new.videos.values() if isinstance(x := row.get(column), str)}):
        plain = unicodedata.normalize("NFKC", text).casefold()
        spaced = re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", plain.rstrip("."))
        groups[re.sub(r"(?<!\d) | (?!\d)", "", spaced)].append(text)  # 1_12 is not 11_2.
    alike = [texts for texts in groups.values() if len(texts) > 1 and not known.issuperset(texts)]
    if alike:
        raise SourceError(
            f"These {column}s differ only in letter case, spacing or punctuation. Spell them "
            "alike in the table, or give them different names."
            + some_lines([" and ".join(map(repr, texts)) for texts in alike])
        )


class Correction:
    """What one table changes. A stored video's row is taken if its source is gone, or the same."""

    def __init__(self, manifest: Manifest, found: Found, stored: Collection[str]) -> None:
        self._stored, self._rows = stored, {**found.missing_rows, **found.rows}
        self._old = TableRows({}, found.classes)
        if manifest.rows:
            self._old = manifest.rows.only([*stored, *manifest.missing_rows])
        self._is_copy = bool(found.stores)
        self.failures: list[Failure] = []
        gone = []
        for name, cause in found.absent.items():
            old = self._old.videos[name] if name in stored else None
            if old and source_of(old) == source_of(self._rows[name]):
                self._rows[name] = {
                    **self._rows[name],
                    **{k: old[k] for k in SPAN_KEYS if k in old},
                }
                gone.append(cause)
            else:
                hint = " The store has this video from another path or span." if old else ""
                self.failures.append(Failure(name, cause + hint))
        if gone:
            heading = "Note: these videos are stored already, so only their rows are taken."
            note(heading + some_lines(gone))
        self._refused = {failure.what for failure in (*self.failures, *found.failures)}

    def rows_despite(self, failures: Iterable[Failure]) -> TableRows | None:
        """The store's new rows. A stored video that failed, now or before, keeps its old one."""
        if not self._rows:
            return None
        self._refused.update(failure.what for failure in failures)
        taken = {
            name: row
            for name, row in self._rows.items()
            if not (name in self._refused and name in self._stored)
        }
        try:
            rows = self._old.updated(taken)
        except ValueError as error:
            raise SourceError(
                f"With this table, {error}. Use the kind that it has, or list all its videos."
            ) from None
        if not self._is_copy:  # A copy keeps the labels that its source has.
            for column in ("label", "subject"):
                _refuse_alike(column, self._old, rows)
        return rows

    def count_changes(self, rows: TableRows | None) -> int:
        return sum(rows.videos[k] != self._old.videos[k] for k in self._stored) if rows else 0
