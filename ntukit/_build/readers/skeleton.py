"""NTU's `.skeleton` files."""

from __future__ import annotations

import itertools
from collections import defaultdict

import numpy as np

from ntukit._build import limits
from ntukit._build.readers.actors import Track, choose_actors
from ntukit._core.arrays import Array
from ntukit._core.errors import SourceError
from ntukit._datasets.body import JOINTS, empty_skeleton

_BODY_FIELDS, _JOINT_FIELDS = 10, 12
_BODY_WORDS = _BODY_FIELDS + 1 + JOINTS * _JOINT_FIELDS
_X, _Y, _Z, _COLUMN, _ROW, _STATE = 0, 1, 2, 3, 4, 11
_LARGEST = 1e6  # of a joint's numbers. Past that, it is no measurement.


def read_skeleton(data: bytes) -> Array:
    """The actors in a file: see `_datasets/body.py`."""
    try:
        frames, tracks = parse_tracks(data.decode("utf-8-sig").split())
    except ValueError as error:
        raise SourceError(f"this is no sound skeleton file: {error}. Extract it again.") from None
    actors = choose_actors(tracks, frames)
    skeleton = empty_skeleton(len(actors), frames)
    for slot, actor in enumerate(actors):
        for track in actor:
            skeleton[slot, track.frames] = track.joints
    return skeleton


def parse_tracks(words: list[str]) -> tuple[int, list[Track]]:
    """The count of frames, and each body through the frames that have it."""
    if not words:
        raise ValueError("it is empty")
    frames, at = _count(words[0]), 1
    limits.VIDEO_FRAMES.check(frames)
    starts: defaultdict[str, dict[int, int]] = defaultdict(dict)  # A float would merge the ids.
    for t in range(frames):
        bodies = _count(words[at]) if at < len(words) else 0
        first, at = at + 1, at + 1 + bodies * _BODY_WORDS
        if at > len(words):
            raise ValueError(f"it is cut short, after {t:,} of its {frames:,} frames")
        for start in range(first, at, _BODY_WORDS):
            if words[start + _BODY_FIELDS] != str(JOINTS):
                raise ValueError(f"a body of frame {t} does not have {JOINTS} joints")
            body = words[start]
            while t in starts[body]:  # Tools that rewrite these files may round the ids.
                body += "+"
            starts[body][t] = start + _BODY_FIELDS + 1
    if at < len(words):
        raise ValueError(f"it goes on after its {frames:,} frames")
    return frames, [_track(words, each) for each in starts.values()]


def _count(word: str) -> int:
    if not word.isdecimal():
        raise ValueError(f"it has {word[:20]!r} in place of a count")
    return int(word)


def _track(words: list[str], starts: dict[int, int]) -> Track:
    def field(number: int) -> Array:
        size = JOINTS * _JOINT_FIELDS
        rows = (words[at + number : at + size : _JOINT_FIELDS] for at in starts.values())
        return np.fromiter(map(float, itertools.chain(*rows)), np.float64).reshape(-1, JOINTS)

    values = np.stack([field(each) for each in (_X, _Y, _Z, _COLUMN, _ROW, _STATE)], axis=2)
    if not np.isin(values[..., -1], (0, 1, 2)).all():
        raise ValueError("a joint's state is not 0, 1 or 2")
    is_seen = (np.abs(values) < _LARGEST).all(axis=2) & (values[..., [_Z, -1]] > 0).all(axis=2)
    values[~is_seen] = 0
    joints = values[..., [_COLUMN, _ROW, _Z, -1]] * (1, 1, 1000, 1)
    places = np.where(is_seen[..., None], values[..., :3], np.nan)
    used = is_seen.any(axis=1)
    return Track(np.array(list(starts))[used], joints[used], places[used])
