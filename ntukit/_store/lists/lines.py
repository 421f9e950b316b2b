"""Which video a line of a list names, and the numbers that stand beside the name."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ntukit._core.errors import OptionError
from ntukit._store.catalog import Catalog

NUMBER_AT_END = re.compile(r"[\s,;]+(\d{1,18})(?:\.0*)?$", re.ASCII)
_NUMBER_AT_START = re.compile(r"(\d{1,18})[\s,;]+(?=\S)", re.ASCII)
_HEADER = re.compile(r"(\W*(video|file|path|name|id|num|total|frame|label|class|action)s?_?)+\W*")
_LINE_END = re.compile(r"\r\n?|\n")  # `splitlines` would also break a comment at other bytes.


class Line(NamedTuple):
    number: int
    text: str
    name: str | None  # None if it cannot be a video's
    values: list[int]  # up to two: the frame count and the label
    rival: str | None = None  # a video that it may just as well mean


def _cuts(line: str) -> Iterator[tuple[str, list[int]]]:
    """The whole line, and then what is left as each of up to two numbers is taken off it."""
    yield line, []
    text = line.strip('",; ')
    values: list[int] = []
    yield text, values
    while len(values) < 2 and (match := NUMBER_AT_END.search(text)):
        text, values = text[: match.start()].strip('" '), [int(match[1]), *values]
        yield text, values
    if len(values) < 2 and (match := _NUMBER_AT_START.match(text)):
        yield text[match.end() :].strip('" '), [int(match[1]), *values]


def _dataset_name_in(path: str, catalog: Catalog) -> str | None:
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


def _own_name_in(path: str, catalog: Catalog) -> str:
    """A table's name, maybe with the ending of the file that the video came from."""
    assert catalog.manifest.rows
    stem, ending = os.path.splitext(path)
    if stem in catalog and ending:
        source = catalog.manifest.rows.videos[stem]["path"]
        if ending.lower() in (".npz", os.path.splitext(source)[1].lower()):  # .npz is an export.
            return stem
    return path


def _read_line(number: int, text: str, catalog: Catalog) -> Line:
    """The longest name wins. It has a rival if the rest of it is a shorter name's frame count."""
    cuts = list(_cuts(text))
    stored = [(name, values) for name, values in cuts if name in catalog]
    if not stored:
        path, values = cuts[-1][0].replace("\\", "/").rstrip("/"), cuts[-1][1]
        name_in = _own_name_in if catalog.manifest.rows else _dataset_name_in
        return Line(number, text, name_in(path, catalog), values)
    name, values = stored[0]
    if f'"{name}"' not in text:
        for other, numbers in stored[1:]:
            if other != name and numbers[:1] == [catalog.frames[catalog.number(other)]]:
                return Line(number, text, name, values, rival=other)
    return Line(number, text, name, values)


def _comment_pattern(catalog: Catalog) -> str:
    """Among a user's own names, `take#b` and `take #2` may be names."""
    if not catalog.manifest.rows:
        return "#"
    if any("#" in name for name in catalog.names):
        return r"^#|#(?=[\s#]|$)"
    return r"^#|#(?=[\s#]|$)|(?<=[\s,;])#(?!\d+\b[\s,;\d]*$)"


def read_lines(text: str, catalog: Catalog) -> list[Line]:
    """All lines but blank ones, comments and a header."""
    comment, lines = re.compile(_comment_pattern(catalog)), []
    for number, whole in enumerate(map(str.strip, _LINE_END.split(text)), 1):
        line = _read_line(number, whole, catalog) if catalog.manifest.rows else None
        if line is None or line.name not in catalog:  # Or else its `#` is a part of the name.
            bare = " ".join(comment.split(whole, 1)[0].split())
            if not bare.strip('",; ') or (number == 1 and _HEADER.fullmatch(bare.lower())):
                continue
            line = _read_line(number, bare, catalog)
        lines.append(line)
    return lines


def write_lines(names: Sequence[str], suffix: str, catalog: Catalog) -> str:
    """A list of `name frames`, with quotes only if it would be misread without them."""
    frames = [int(catalog.frames[catalog.number(name)]) for name in names]
    expected = [(name, [count], None) for name, count in zip(names, frames)]
    for spelling in ("{} {}\n", '"{}" {}\n'):
        text = "".join(spelling.format(name + suffix, count) for name, count in zip(names, frames))
        found = [(line.name, line.values, line.rival) for line in read_lines(text, catalog)]
        if found == expected:
            return text
    name = next(each[0] for each in expected if each not in found)
    raise OptionError(
        f"No line of a list can name the video {name!r}. Leave it out, with --videos."
    )
