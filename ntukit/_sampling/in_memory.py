"""`sample_clip`: one clip from frames in memory, through the same kernels as a store's."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ntukit._core import options
from ntukit._core.arrays import Array
from ntukit._core.errors import OptionError
from ntukit._core.random import make_keys, word
from ntukit._sampling.config import ClipConfig, as_config
from ntukit._sampling.decode import nearest_with_points
from ntukit._sampling.finish import FIRST_FRAME, finish_clip, finish_of, jitter_of
from ntukit._sampling.pick import make_scratch, pick_from_cloud
from ntukit._sampling.plan import clip_frames, clip_span, count_starts


def sample_clip(
    frames: Sequence[ArrayLike] | Array,
    config: ClipConfig | None = None,
    start: int = 0,
    train: bool = False,
    seed: int = 0,
) -> Array:
    """The (T, N, 3) float32 clip that begins at frame `start` of a video of (P, 3) arrays.

    The points are taken in their own unit. `camera`, `clip_stride`, `clips_per_video` and
    `num_views` have no part in a single clip of given points.

    >>> frames = [np.random.rand(5000, 3) for _ in range(60)]
    >>> sample_clip(frames, ClipConfig(), start=4, train=True, seed=1).shape
    (23, 2048, 3)
    """
    config, train = as_config(config), options.flag("train", train)
    lengths, span = np.array([len(frames)]), clip_span(config)
    if not count_starts(lengths, config)[0]:
        raise OptionError(
            f"frames: {len(frames)} are too few for a clip that spans {span}. "
            "Set short_videos to 'repeat_last' or 'loop' to pad a short video."
        )
    last_start = max(len(frames) - span, 0) if config.frame_sampling == "step" else 0
    starts = np.array([options.integer("start", start, 0, last_start)])
    keys = make_keys(options.counter("seed", seed), train, starts)
    counts = np.array([np.size(frame) for frame in frames])
    if not counts.any():
        raise OptionError("frames: none of them has a point")

    farthest = config.point_sampling == "farthest" or None
    clip = np.empty((config.frames_per_clip, 3, config.num_points), np.float32)
    scratch = make_scratch(config.num_points, counts.max())
    for t, wanted in enumerate(clip_frames(starts, lengths, keys if train else None, config)[0]):
        number = nearest_with_points(counts, wanted)
        key = np.uint64(word(keys[0], FIRST_FRAME + t))
        pick_from_cloud(key, farthest, _axes(frames[number], number), scratch, clip[t])
    finish_clip(keys[0], finish_of(config, train), jitter_of(config, train), clip)
    return clip.reshape(config.frames_per_clip, config.num_points, 3)


def _axes(frame: ArrayLike, number: int) -> Array:
    points = np.asarray(frame)
    if points.ndim != 2 or points.shape[1] != 3:
        raise OptionError(f"frames[{number}] has shape {points.shape}: must be (P, 3)")
    axes = np.array(points.T, np.float32, order="C")
    if not np.isfinite(axes).all():
        raise OptionError(f"frames[{number}] holds NaN or infinity: must be finite")
    return axes
