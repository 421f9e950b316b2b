"""Which video each line of a list means.

A user's own names may end in a number, or hold a `#` or a dot. So a line may look like another
video with a frame count, a comment or a file's ending. The other names and lines decide.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ntukit._core.errors import OptionError
from ntukit._store.catalog import Catalog

_NUMBER_AT_END = re.compile(r"[\s,;]+(\d{1,18})(?:\.0*)?$", re.ASCII)
_NUMBER_AT_START = re.compile(r"(\d{1,18})[\s,;]+(?=\S)", re.ASCII)
_HEADER = re.compile(r"(\W*(video|file|path|name|id|num|total|frame|label|class|action)s?_?)+\W*")
_COMMENTS = (r"^#", r"#(?=[\s#]|$)", r"(?<=[\s,;])#(?=[^\s#\d])")
_NUMBERED_COMMENT = r"(?<=[\s,;])#(?=\d+\s+[^\W\d])"
_SPELLINGS = ("{} {}\n", "{}\t{}\n", '"{}" {}\n')


class Line(NamedTuple):
    number: int
    text: str
    name: str | None  # None if it cannot be a video's
    values: list[int]  # up to two: the frame count and the label
    rival: str | None = None  # a video that it may just as well mean


def _cuts(text: str, values: list[int]) -> Iterator[tuple[str, list[int]]]:
    """The text, and then what is left as each of up to two numbers is taken off it."""
    yield text, values
    while len(values) < 2 and (match := _NUMBER_AT_END.search(text)):
        text, values = text[: match.start()].strip('" '), [int(match[1]), *values]
        yield text, values
    if len(values) < 2 and (match := _NUMBER_AT_START.match(text)):
        yield text[match.end() :].strip('" '), [int(match[1]), *values]


def _name_in(path: str, catalog: Catalog) -> str | None:
    """A dataset's name, with any folders before it, and a suffix or its class's name after it."""
    dataset = catalog.dataset
    matches = list(dataset.pattern.finditer(path))
    names = {dataset.spell(match.group()) for match in matches}
    if len(names) != 1 or path[: matches[-1].start()][-1:] not in ("", "/"):
        return None
    name, rest = names.pop(), path[matches[-1].end() :]
    suffix = re.match(r"([_./-][\w./+-]*)?", rest)
    words = rest[suffix.end() if suffix else 0 :].strip('\t ,;"').lower().replace("_", " ")
    if not words:
        return name
    label = int(dataset.tabulate([name])["label"][0])
    return name if words == dict(enumerate(catalog.class_names)).get(label, "").lower() else None


class _Reader:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        own = catalog.names if catalog.manifest.rows else []
        hashed = [name for name in own if "#" in name]
        comments = [each for each in _COMMENTS if not any(re.search(each, name) for name in hashed)]
        comments += [] if hashed else [_NUMBERED_COMMENT]
        self._comment = re.compile("|".join(comments or ["(?!)"]) if own else "#")
        self._endings = {os.path.splitext(name)[1] for name in own}
        self._stems = {name.rstrip("0123456789") for name in own if _NUMBER_AT_END.search(name)}

    def _parse(self, line: str) -> tuple[str | None, list[int]]:
        catalog = self._catalog
        for text, values in [(line, []), *_cuts(line.strip('",; '), [])]:
            if text in catalog:
                return text, values
        path = text.replace("\\", "/").rstrip("/")
        if not catalog.manifest.rows:
            return _name_in(path, catalog), values
        stem, ending = os.path.splitext(path)
        is_ending = any(map(str.isalpha, ending)) and ending not in self._endings
        return stem if is_ending and stem in catalog else path, values

    def _fits(self, line: Line) -> bool:
        number = self._catalog.number(line.name or "")
        label = self._catalog.table["label"][number]
        return set(line.values) <= {self._catalog.frames[number], label, label + 1}

    def form(self, line: Line) -> tuple[bool, ...]:
        """Whether each of its numbers may be the frame count."""
        is_known = line.name is not None and line.name in self._catalog
        frames = self._catalog.frames[self._catalog.number(str(line.name))] if is_known else None
        return tuple(frames in (None, value) for value in line.values)

    def readings(self, number: int, text: str) -> list[Line]:
        """None for a blank, a comment or a header. The usual one comes first."""
        line = Line(number, text, *self._parse(text.strip()))
        if line.name not in self._catalog:
            text = " ".join(self._comment.split(text.strip(), 1)[0].split())
            bare = text.replace('"', "")
            if not bare.strip(",; ") or (number == 1 and _HEADER.fullmatch(bare.lower())):
                return []
            line = Line(number, bare, *self._parse(bare))
        is_own = self._catalog.manifest.rows and line.name in self._catalog
        if line.name is None or not is_own or f'"{line.name}"' in text:
            return [line]
        cuts = (Line(number, text, *cut) for cut in _cuts(line.name, line.values))
        found = [each for each in cuts if each.name in self._catalog]
        found = (len(found) > 1 and list(filter(self._fits, found))) or [line]
        for longer, values in _cuts(text.strip().strip('",; '), []):  # Its like are in the store.
            if len(values) < len(line.values) and longer.rstrip("0123456789") in self._stems:
                found.append(Line(number, text, longer, values))
        return found


def read_lines(text: str, catalog: Catalog) -> list[Line]:
    """Of several readings, the one wins that has the form of the lines with one reading."""
    reader, lines = _Reader(catalog), []
    readings = [reader.readings(*each) for each in enumerate(text.splitlines(), 1)]
    in_doubt = any(len(each) > 1 for each in readings)
    forms = {reader.form(each[0]) for each in readings if in_doubt and len(each) == 1}
    for each in filter(None, readings):
        if forms:  # A label alone fits by chance too often.
            likely = [each[0], *(one for one in each[1:] if any(reader.form(one)))]
            each = [one for one in each if reader.form(one) in forms] or likely
        line, *others = each
        rivals = (other.name for other in others if other.name in catalog)
        lines.append(line._replace(rival=next(rivals, None)))
    return lines


def write_lines(names: Sequence[str], suffix: str, catalog: Catalog) -> str:
    """A list of `name frames`, in the plainest spelling that reads back as these videos."""
    frames = [int(catalog.frames[catalog.number(name)]) for name in names]
    expected = [(name, [count], None) for name, count in zip(names, frames)]
    for spelling in _SPELLINGS:
        text = "".join(spelling.format(name + suffix, count) for name, count in zip(names, frames))
        found = [line[2:] for line in read_lines(text, catalog)]
        if found == expected:
            return text
    name = next(each[0] for each in expected if each not in found)
    raise OptionError(
        f"No line of a list can name the video {name!r}. Leave it out, with --videos."
    )
