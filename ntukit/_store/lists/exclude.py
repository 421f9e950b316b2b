"""The videos that an `exclude` option names."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable

from ntukit._core import options
from ntukit._core.errors import OptionError
from ntukit._core.text import count_text, some_lines
from ntukit._store.catalog import Catalog
from ntukit._store.lists.lines import read_lines
from ntukit._store.lists.select import read_text, select_videos


def excluded_videos(videos: Iterable[str] | str, catalog: Catalog) -> list[str]:
    """Those that are in the store, or that failed to build.

    A dataset's own names may be absent from the store, since its lists cover all of it. A name from
    a user's table must be there, because nothing else would show a typing mistake.
    """
    if isinstance(videos, str) and (videos in catalog or catalog.dataset.pattern.fullmatch(videos)):
        videos = videos if os.path.isfile(videos) else [videos]
    if catalog.manifest.rows:
        return select_videos(videos, catalog)
    if isinstance(videos, str):
        option, text = (
            f"exclude={videos!r}",
            read_text(options.local_path("exclude", videos), catalog),
        )
        text, item = _without_preamble(text, catalog), "line"
    else:
        option, text, item = "exclude", "\n".join(videos), "item"
    found = read_lines(text, catalog)
    if faults := [
        f"{item} {number}: {line[:60]!r}" for number, line, name, *_ in found if not name
    ]:
        raise OptionError(
            f"{option} has {count_text(len(faults), item)} that cannot be a video of "
            f"{catalog.dataset.title}, such as {catalog.dataset.example}:{some_lines(faults)}"
        )
    failed = catalog.manifest.missing
    if not found:
        raise OptionError(f"{option} lists no video")
    return [name for _, _, name, *_ in found if name and (name in catalog or name in failed)]


def _without_preamble(text: str, catalog: Catalog) -> str:
    """NTU's lists of missing skeletons begin with prose and a blank line. Line numbers stay."""
    lines = text.split("\n")
    first = list(itertools.takewhile(str.strip, lines))
    if all(len(line.split()) > 2 and not catalog.dataset.pattern.search(line) for line in first):
        lines[: len(first)] = [""] * len(first)
    return "\n".join(lines)
