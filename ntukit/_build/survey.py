"""A look at a few videos before a build: their geometry, and the space that all will need."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ntukit._build.convert import encode_video
from ntukit._build.copies import ONE_FILE, Copy, SourceFiles
from ntukit._build.readers.video import read_video
from ntukit._core.errors import SourceError
from ntukit._datasets.own import OWN
from ntukit._store.codec.records import in_stream_order
from ntukit._store.spec import Geometry, Spec
from ntukit._store.writer import stored_size

_VIDEOS_TO_READ = 7
_VIDEOS_TO_TRY = 200
_FILES_PER_VIDEO = 4


class Survey(NamedTuple):
    geometries: dict[Geometry, Copy]  # the most common first, each with a copy that has it
    needed_bytes: int
    errors: list[str]  # set when no video at all could be read


def survey(videos: Sequence[list[Copy]], spec: Spec) -> Survey:
    step = max(1, len(videos) // _VIDEOS_TO_READ)
    spread = sorted(range(len(videos)), key=lambda i: i % step)[:_VIDEOS_TO_TRY]
    votes: defaultdict[Geometry, list[Copy]] = defaultdict(list)
    samples = defaultdict(list)  # bytes stored per unit of weight, for each kind of copy
    errors, read = [], 0
    may_have_grid = not spec.xyz and (spec.dataset is not OWN or spec.intrinsics)
    with contextlib.closing(SourceFiles(in_worker=False)) as sources:
        for copy in (copy for i in spread for copy in videos[i]):
            try:
                files = sources.files(copy)
                video = read_video(sources, copy, files, spec, _FILES_PER_VIDEO)
            except SourceError as error:
                errors.append(str(error))
                continue
            records = encode_video(video.frames, copy.name, spec.settings)
            weight = copy.weight if copy.kind == ONE_FILE else len(records)
            stream = np.concatenate(in_stream_order(records)).tobytes()
            samples[copy.kind].append(stored_size(stream) / weight)
            if video.geometry:
                votes[video.geometry].append(copy)
            read += 1
            if read >= _VIDEOS_TO_READ and (votes or not may_have_grid):
                break
    rates = {kind: sum(values) / len(values) for kind, values in samples.items()}
    known = [rates[c.kind] * c.weight for c, *_ in videos if c.kind in rates]
    needed = int(sum(known) / max(len(known), 1) * len(videos))
    ranked = sorted(votes, key=lambda geometry: -len(votes[geometry]))
    return Survey({each: votes[each][0] for each in ranked}, needed, [] if read else errors)
