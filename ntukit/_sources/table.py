"""A user's table of recordings, as people and spreadsheets save it."""

from __future__ import annotations

import csv
import io
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ntukit._core.errors import SourceError, note
from ntukit._core.text import count_text, decode_text, some_lines
from ntukit._sources.read import READERS

_COLUMNS = ("path", "label", "name", "subject", "split")
_SIDES = {"": "", "train": "train", "val": "val", "test": "test"}
_SIDES.update(training="train", valid="val", validation="val", testing="test")
_WHOLE = re.compile(r"([+-]?\d{1,18})(?:[.,]0{1,2})?", re.ASCII)
_MOST_CLASSES = 100_000


class TableRow(NamedTuple):
    number: int  # as a spreadsheet counts
    name: str
    values: dict[str, Any]  # as `TableRows` keeps them


def read_table(path: Path) -> list[TableRow]:
    try:
        return parse_table(path.read_bytes())
    except OSError as error:
        raise SourceError(f"--table {path}: cannot be read ({error.strerror}).") from error
    except ValueError as error:
        raise SourceError(f"--table {path}: {error}") from error


def parse_table(data: bytes) -> list[TableRow]:
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise ValueError('this is a workbook. Save it as "CSV UTF-8".')
    try:
        text, encoding = decode_text(data)
    except ValueError:
        raise ValueError(
            'its encoding is not UTF-8, UTF-16 or GBK. Save it as "CSV UTF-8".'
        ) from None
    if encoding == "gb18030" and (word := re.search(r"\w*[^\0-\x7f]+\w*", text)):
        note(f'Note: the table reads as GBK. If {word[0]!r} is garbled, save it as "CSV UTF-8".')
    try:
        records = list(_records(text))
    except csv.Error as error:
        raise ValueError(f"it is no CSV file ({error}).") from None
    rows, faults = [], []
    for number, cells in records:
        try:
            rows.append(_as_row(number, cells))
        except ValueError as error:
            faults.append(f"row {number}: {error}")
    faults += _conflicts(rows)
    if faults:
        raise ValueError(f"it has {count_text(len(faults), 'fault')}." + some_lines(faults))
    if not rows:
        raise ValueError("it has no row below its header.")
    return rows


def _records(text: str) -> Iterator[tuple[int, dict[str | None, str]]]:
    """The rows below the header, by column. What lies past the header's end is under None."""
    for delimiter in ",;\t|":
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        rows = [[cell.strip() for cell in row] for row in reader]
        lowered = [[cell.lower() for cell in row] for row in rows]
        header = next((row for row in lowered if "path" in row and "label" in row), None)
        if header is None:
            continue
        if twice := [column for column in _COLUMNS if header.count(column) > 1]:
            raise ValueError(f"its header has the column {twice[0]!r} twice. Remove one.")
        for at in range(lowered.index(header) + 1, len(rows)):
            padded = rows[at] + [""] * len(header)
            cells: dict[str | None, str] = {c: v for c, v in zip(header, padded) if c in _COLUMNS}
            if any(cells.values()) and lowered[at] != header:  # Tables may have been joined.
                yield at + 1, {**cells, None: "".join(padded[len(header) :])}
        return
    first = next((line for line in text.splitlines() if line.strip()), "")
    raise ValueError(f"no row has both of the columns path and label. It begins {first[:60]!r}.")


def _whole_or_text(cell: str) -> int | str:
    match = _WHOLE.fullmatch(cell)
    return int(match[1]) if match else cell


def _as_row(number: int, cells: dict[str | None, str]) -> TableRow:
    if cells[None]:
        raise ValueError("it has more cells than the header. Quote a cell that holds a separator")
    for column in ("path", "label"):
        if not cells[column]:
            raise ValueError(f"its {column} is empty")
    if any(re.search(r"[\0-\x1f]", cell) for cell in cells.values()):
        raise ValueError("a cell holds a line break or a tab. Is a quotation mark left open?")
    path = posixpath.normpath(cells["path"].replace("\\", "/"))
    label = _whole_or_text(cells["label"])
    if isinstance(label, int) and not 0 <= label < _MOST_CLASSES:
        raise ValueError(f"its label {label} is not from 0 to {_MOST_CLASSES - 1:,}")
    values: dict[str, Any] = {"path": path, "label": label}
    if "subject" in cells:
        values["subject"] = _whole_or_text(cells["subject"])
    if "split" in cells:
        if cells["split"].lower() not in _SIDES:
            raise ValueError(f"its split {cells['split']!r} is not train, val or test")
        values["split"] = _SIDES[cells["split"].lower()]
    stem, ending = posixpath.splitext(path)
    name = cells.get("name") or (stem if ending.lower() in READERS else path)
    return TableRow(number, name, values)


def _conflicts(rows: list[TableRow]) -> Iterator[str]:
    first_use: dict[str, int] = {}
    for row in rows:
        if (first := first_use.setdefault(row.name, row.number)) != row.number:
            yield f"row {row.number}: the name {row.name!r} is given twice, in row {first} too"
    kinds = {type(row.values["label"]): row for row in reversed(rows)}
    if len(kinds) > 1:
        number, text = kinds[int], kinds[str]
        yield (
            f"row {text.number}: its label {text.values['label']!r} is a class name, but that of "
            f"row {number.number} is the number {number.values['label']}. Use one kind for all"
        )
