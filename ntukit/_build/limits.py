"""Limits on what a source may declare, checked before memory is set aside for it."""

from __future__ import annotations

from typing import NamedTuple

from ntukit._core.errors import SourceError
from ntukit._core.frames import MAX_SIDE


class Limit(NamedTuple):
    most: int
    what: str

    def check(self, value: int) -> None:
        if value > self.most:
            raise SourceError(
                f"{value:,} {self.what} are past the limit of {self.most:,}, which is far above "
                "the datasets' videos. Cut a long recording into pieces, or leave the file out."
            )


FRAME_SIDE = Limit(MAX_SIDE, "pixels along one side of a frame")
FRAME_POINTS = Limit(MAX_SIDE**2, "points in one frame")
VIDEO_FRAMES = Limit(10_000, "frames in one video")
VIDEO_POINTS = Limit(2**28, "points in one video")
PNG_BYTES = Limit(2**26, "bytes in one PNG")
SKELETON_BYTES = Limit(2**26, "bytes in one skeleton file")
ARRAY_BYTES = Limit(2**31, "bytes of inflated arrays")
PICKLE_STEPS = Limit(2**26, "instructions in one pickle")
