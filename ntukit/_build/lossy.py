"""What `--depth-step-mm` and `--max-points` do to a frame."""

from __future__ import annotations

import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.frames import MAX_DEPTH, DepthFrame, Frame, count_points
from ntukit._core.random import draw_distinct, make_deck, make_keys, text_key
from ntukit._jit.jit import kernel
from ntukit._store.spec import Settings


@kernel
def _draw(key: np.uint64, total: int, kept: Array, deck: Array) -> None:
    draw_distinct(key, total, kept, deck, ())


def apply_loss(frame: Frame, name: str, t: int, settings: Settings) -> Frame:
    """The frame as a store keeps it. The points kept depend on the name and the frame alone."""
    total, step = count_points(frame), settings.depth_step_mm
    if settings.max_points is not None and total > settings.max_points:
        # A uniform subset keeps the sampler's draw uniform over the original points.
        kept = np.empty(settings.max_points, np.uint32)
        key = np.uint64(make_keys(text_key(name), t))
        _draw(key, total, kept, make_deck(total))
        kept.sort()
        if isinstance(frame, DepthFrame):
            frame = DepthFrame(frame.pixels[kept], frame.depths[kept])
        else:
            frame = frame[kept]
    if step > 1 and isinstance(frame, DepthFrame):
        rounded = (frame.depths.astype(np.int32) + step // 2) // step * step
        frame = frame._replace(depths=rounded.clip(step, MAX_DEPTH).astype(np.uint16))
    return frame
