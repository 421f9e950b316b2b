"""Limits on what a source may declare, checked before memory is set aside for it."""

from __future__ import annotations

from typing import NamedTuple

from ntukit._core.errors import SourceError


class Limit(NamedTuple):
    most: int
    what: str

    def check(self, value: int) -> None:
        if value > self.most:
            raise SourceError(
                f"{value:,} {self.what} are past the limit of {self.most:,}, which is far above "
                "real data. Replace the file with a sound copy, or leave it out."
            )


FRAME_SIDE = Limit(4096, "pixels along one side of a frame")  # `unproject` relies on this.
FRAME_POINTS = Limit(4096**2, "points in one frame")
VIDEO_FRAMES = Limit(10_000, "frames in one video")
VIDEO_POINTS = Limit(2**28, "points in one video")
PNG_BYTES = Limit(2**26, "bytes in one PNG")
CLOUD_BYTES = Limit(2**31, "bytes of inflated point clouds")
PICKLE_STEPS = Limit(2**26, "instructions in one pickle")
