"""Choosing a video's actors among the bodies that were tracked.

The Kinect also tracks furniture, and keeps bodies of the recording before for a frame. Nothing
here may know the video's action: how many people it has would leak the label into test clips.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ntukit._core.arrays import Array
from ntukit._datasets.body import ACTORS

# The first three follow CTR-GCN. In 88 files, chairs were 0.4-0.6 m high, and people 0.9 m or more.
_FLICKER_FRAMES, _WIDEST, _MOST_FRAMES_UNLIKE, _LOWEST_M = 11, 0.8, 0.7, 0.7
_STRANGER_M = 1.0  # A body that appears this far from a lost actor may be the other one.


class Track(NamedTuple):
    """One body, in the frames in which it has a joint."""

    frames: Array
    joints: Array  # (frames, JOINTS, 4), as a skeleton has them
    places: Array  # (frames, JOINTS, 3) in metres, with NaN for an absent joint

    def is_like_a_person(self) -> bool:
        width, height, _ = (np.nanmax(self.places, axis=1) - np.nanmin(self.places, axis=1)).T
        is_unlike = (width > _WIDEST * height) | (height < _LOWEST_M)
        return bool(is_unlike.mean() < _MOST_FRAMES_UNLIKE)

    def spread(self) -> float:
        """It grows with the body's size and with its motion."""
        return float(np.nanvar(self.places, axis=(0, 1)).sum())


def choose_actors(tracks: Sequence[Track], frames: int) -> list[list[Track]]:
    """The tracks of each actor. The actor with the largest spread comes first."""
    ranked = sorted((each for each in tracks if len(each.frames)), key=Track.spread, reverse=True)
    lasting = [each for each in ranked if len(each.frames) > min(_FLICKER_FRAMES, frames / 2)]
    people = [each for each in lasting if each.is_like_a_person()] or (lasting or ranked)[:1]
    crowd, chosen = np.zeros(frames, np.int64), []
    for track in people:
        if crowd[track.frames].max() < ACTORS:
            crowd[track.frames] += 1
            chosen.append(track)
    actors: list[list[Track]] = [[] for _ in range(crowd.max(initial=0))]
    for track in sorted(chosen, key=lambda each: each.frames[0]):
        distances = [_distance(actor, track) for actor in actors]
        if min(distances) < math.inf:
            actors[distances.index(min(distances))].append(track)
    return sorted(filter(None, actors), key=lambda actor: -max(map(Track.spread, actor)))


def _distance(actor: Sequence[Track], track: Track) -> float:
    """From where an actor was lost to where a later track begins, perhaps under a new id."""
    if not actor:
        return _STRANGER_M
    if any(np.isin(each.frames, track.frames).any() for each in actor):
        return math.inf
    last, first = (np.nanmean(each, axis=0) for each in (actor[-1].places[-1], track.places[0]))
    return float(np.linalg.norm(last - first))
