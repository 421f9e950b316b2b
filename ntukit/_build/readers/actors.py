"""Choosing a video's actors among the bodies that were tracked.

The Kinect also tracks furniture, and keeps bodies of the recording before for a frame. Nothing
here may know the video's action: how many people it has would leak the label into test clips.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ntukit._core.arrays import Array
from ntukit._datasets.body import ACTORS

# The first three follow CTR-GCN. In 88 files, chairs were 0.4-0.6 m high, and people 0.9 m or more.
_FLICKER_FRAMES, _WIDEST, _MOST_FRAMES_UNLIKE, _LOWEST_M = 11, 0.8, 0.7, 0.7
_SAME_BODY_M = 0.2
_GUESSES = 64


class Track(NamedTuple):
    """One body, in the frames in which it has a joint."""

    frames: Array
    joints: Array  # (frames, JOINTS, 4), as a skeleton has them
    places: Array  # (frames, JOINTS, 3) in metres, with NaN for an absent joint

    def is_like_a_person(self) -> bool:
        width, height, _ = (np.nanmax(self.places, axis=1) - np.nanmin(self.places, axis=1)).T
        is_unlike = (width > _WIDEST * height) | (height < _LOWEST_M)
        return bool(is_unlike.mean() < _MOST_FRAMES_UNLIKE)

    def middles(self, frames: Array) -> Array:
        middles: Array = np.nanmean(self.places[np.isin(self.frames, frames)], axis=1)
        return middles

    def until_replaced(self, others: Sequence[Track]) -> Track:
        """Without its last frames, if a later track has the same body in them."""
        for other in (each for each in others if self.frames[0] < each.frames[0]):
            both = np.intersect1d(self.frames, other.frames)
            if len(both) and self.frames[-1] < other.frames[-1]:
                gaps = np.linalg.norm(self.middles(both) - other.middles(both), axis=1)
                if gaps.max() < _SAME_BODY_M:
                    return Track(*(each[self.frames < both[0]] for each in self))
        return self

    def spread(self) -> float:
        """It grows with the body's size and with its motion."""
        return float(np.nanvar(self.places, axis=(0, 1)).sum())


def choose_actors(tracks: Sequence[Track], frames: int) -> list[list[Track]]:
    """The tracks of each actor. The actor with the largest spread comes first."""
    ranked = sorted((each for each in tracks if len(each.frames)), key=Track.spread, reverse=True)
    lasting = [each for each in ranked if len(each.frames) > min(_FLICKER_FRAMES, frames / 2)]
    people = [each for each in lasting if each.is_like_a_person()] or (lasting or ranked)[:1]
    crowd, chosen = np.zeros(frames, np.int64), []
    for track in (each.until_replaced(people) for each in people):
        if crowd[track.frames].max() < ACTORS:
            crowd[track.frames] += 1
            chosen.append(track)
    actors = _joined(sorted(chosen, key=lambda each: each.frames[0]), crowd.max(initial=0))
    return sorted(filter(None, actors), key=lambda actor: -max(map(Track.spread, actor)))


def _joined(tracks: Sequence[Track], count: int) -> list[list[Track]]:
    """A body that is lost gets a new id. So make the actors' jumps from track to track shortest."""
    guesses: list[tuple[float, list[list[Track]]]] = [(0, [[] for _ in range(count)])]
    for track in tracks:
        longer = [
            (jumps + _jump(actor, track), [*actors[:i], [*actor, track], *actors[i + 1 :]])
            for jumps, actors in guesses
            for i, actor in enumerate(actors)
            if not any(np.isin(each.frames, track.frames).any() for each in actor)
        ]
        guesses = sorted(longer, key=lambda guess: guess[0])[:_GUESSES] or guesses
    return guesses[0][1]


def _jump(actor: Sequence[Track], track: Track) -> float:
    if not actor:
        return 0
    last, first = actor[-1].middles(actor[-1].frames[-1:]), track.middles(track.frames[:1])
    return float(np.linalg.norm(last - first))
