"""The second half of `compare`: how the points of the same clips are distributed."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from ntukit._core.arrays import Array, as_array
from ntukit.compat import _measures as tests
from ntukit.compat._dataset import LegacyDataset
from ntukit.compat._listing import change
from ntukit.compat._measures import Measures, map_from, measure, stacked

DRAWS = 16  # of each item
_TURNS = ("max_pitch_rad", "max_yaw_rad", "max_roll_rad")
_STILL: Any = {"scale_range": None, "max_shift": 0, "jitter_sd": 0, **dict.fromkeys(_TURNS, 0)}
_JITTERS = (1e-5, 1e-4, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05)
_ROOT_3 = 3**0.5  # A uniform value reaches so many standard deviations.


def clip_in(item: Any) -> Array | None:
    """The first array that may be a clip, as (T, N, 3)."""
    if isinstance(item, (np.ndarray, torch.Tensor)):
        is_clip = item.ndim >= 3 and item.shape[-1] == 3
        return as_array(item).reshape(-1, *item.shape[-2:]) if is_clip else None
    inner = (
        item.values() if isinstance(item, dict) else item if isinstance(item, (tuple, list)) else ()
    )
    return next((clip for clip in map(clip_in, inner) if clip is not None), None)


def draw(twin: LegacyDataset, items: Sequence[int], draws: int = DRAWS, **fields: Any) -> Measures:
    """Ours with some fields changed. Each seed gives other points, on the test side too."""
    change(twin := copy.copy(twin), **fields)
    found = []
    for seed in range(draws):
        twin._maker.plan.seed = seed
        found.append([measure(clip_in(twin[item])) for item in items])  # type: ignore[arg-type]
    return stacked(found)


def _size(clips: Measures) -> Array:
    return np.sqrt(np.einsum("...ii", clips.covariance))[..., None]  # type: ignore[no-any-return]


def _framing(clips: Measures) -> Array:
    """Where a usual clip's centre lies, and how large it is."""
    centre = np.linalg.norm(clips.mean, axis=-1, keepdims=True) / _size(clips)
    return np.median(np.concatenate([3 * np.log1p(centre), np.log(_size(clips))], -1), axis=1)  # type: ignore[no-any-return]


def _is_last_in_unit_ball(clips: Measures) -> bool:
    return bool(np.abs(clips.radius - 1).max() < 1e-3 and np.abs(clips.mean).max() < 1e-3)


def _normalising(theirs: Measures, twin: LegacyDataset, items: Sequence[int]) -> Iterator[str]:
    distances, now = {}, twin._maker.plan.config.normalize
    for kind in ("unit_ball", "height", "none"):
        apart = _framing(theirs) - _framing(draw(twin, items, 4, normalize=kind))
        apart[:, 1] -= apart[:, 1].mean() if kind == "none" else 0  # Any unit will do.
        distances[kind] = np.abs(apart).mean()
    best = min(distances, key=distances.__getitem__)
    if distances[best] + 0.1 < distances[now]:
        what = {"unit_ball": "to the unit ball", "height": "by their height"}
        how = f"normalised {what[best]}" if best in what else "not normalised"
        yield f"Their clips are {how}, unlike ours. Give {change(twin, normalize=best)}."


def _axes(theirs: Measures, ours: Measures) -> tuple[list[int], list[int]] | None:
    """The order and the signs that make their axes of ours, if those are not the same."""
    orders, signs = itertools.permutations(range(3)), itertools.product((1, -1), repeat=3)
    tried = [(list(order), list(sign)) for order, sign in itertools.product(orders, signs)]
    wanted = tests.bearing(theirs)
    apart = [np.abs(wanted - tests.bearing(tests.with_axes(ours, *each))).mean() for each in tried]
    return tried[int(np.argmin(apart))] if apart[0] > 0.02 + 2 * min(apart) else None


def _fixed_map(theirs: tests.Map, ours: tests.Map, is_turned: bool) -> Iterator[str]:
    """The unit, the proportions, the axes and the origin."""
    scales = tests.offset(theirs.log_scales, ours.log_scales).mean(axis=0)
    sizes = [each.log_scales.mean(axis=-1, keepdims=True) for each in (theirs, ours)]
    forms = [each.log_scales - size for each, size in zip((theirs, ours), sizes)]
    if tests.is_shifted(*forms, least=0.1 if is_turned else 0.02):  # type: ignore[call-arg,misc]
        factors = ", ".join(f"{factor:.3g}" for factor in np.exp(scales))
        yield (
            f"Their x, y and z are about {factors} times ours, as with another camera. "
            "Try config={'camera': ...}."
        )
    elif tests.is_shifted(*sizes, least=0.02):  # type: ignore[call-arg,misc]
        factor = f"{np.exp(scales.mean()):.3g}"
        yield (
            f"The unit differs: their coordinates are about {factor} times ours. "
            f"Give a transform that returns clip * {factor}."
        )
    elif not is_turned and tests.is_shifted(theirs.angles, ours.angles, least=0.03):
        yield "Their axes point another way: the clips are turned. Give a transform."
    elif not is_turned and tests.is_shifted(theirs.shifts, ours.shifts, least=0.05):
        yield "Their clips are centred on another point. Give a transform."


def _about(**fields: Any) -> str:
    return f"About config={fields} comes nearest."


def _reach(values: Array, still: Array) -> Array:
    """How far a uniform draw moves the values, beyond what the draw of points does."""
    return _ROOT_3 * np.sqrt(np.maximum(tests.spread(values) ** 2 - tests.spread(still) ** 2, 0))  # type: ignore[no-any-return]


def _random_map(theirs: tests.Map, ours: tests.Map, still: tests.Map, size: float) -> Iterator[str]:
    reach = [_reach(each.angles, still.angles) for each in (theirs, ours)]
    excess = np.abs(reach[0] ** 2 - reach[1] ** 2)
    turns = tests.varies_otherwise(theirs.angles, ours.angles, 0.015) & (excess > excess.max() / 9)
    if turns.any():
        axes = np.flatnonzero(turns).tolist()
        fields = {
            _TURNS[i]: round(float(reach[0][i]), 2) * (reach[0][i] > 0.03).item() for i in axes
        }
        about = " and ".join("xyz"[i] for i in axes).replace("x and y and", "x, y and")
        yield f"The random rotation about {about} differs. {_about(**fields)}"
    least = 0.02 + 0.2 * max(reach[0].max(), reach[1].max()) * turns.any()
    if tests.varies_otherwise(theirs.log_scales, ours.log_scales, least).any():
        half = round(float(np.median(_reach(theirs.log_scales, still.log_scales))), 2)
        bounds = (round(1 - half, 2), round(1 + half, 2)) if half > 0.02 else None
        yield f"The random scaling differs. {_about(scale_range=bounds)}"
        return
    same_for_all = [each.log_scales.mean(axis=-1, keepdims=True) for each in (theirs, ours)]
    if tests.varies_otherwise(*same_for_all, least=least).any():  # type: ignore[call-arg,misc]
        yield "The random scaling differs in whether the axes share a factor. Give a transform."
    elif tests.varies_otherwise(theirs.shifts, ours.shifts, 0.02).any():
        shift = float(f"{size * np.median(_reach(theirs.shifts, still.shifts)):.2g}")
        yield (
            f"The random shift differs. {_about(max_shift=shift)}"
            + (" A rotation about the camera shifts a clip too." if turns.any() else "")
        )


def _jitter(theirs: Measures, twin: LegacyDataset, items: Sequence[int]) -> str:
    tried = {sd: draw(twin, items, 3, jitter_sd=sd) for sd in (0, *_JITTERS)}
    apart = {sd: abs(tests.offset(theirs.grain, each.grain).mean()) for sd, each in tried.items()}
    if theirs.twins[..., 1].mean() < tried[0].twins[..., 1].mean() / 2:
        del apart[0]
    best = change(twin, jitter_sd=min(apart, key=apart.__getitem__))
    return f"The jitter, which is noise on each point, differs. About {best} comes nearest."


def differences_in_points(
    theirs: Measures, twin: LegacyDataset, items: Sequence[int]
) -> Iterator[str]:
    yield from _normalising(theirs, twin, items)
    ours = draw(twin, items)
    is_smooth = [each.twins[..., 1].mean() > 1e-3 for each in (theirs, ours)]
    is_rougher = not any(is_smooth) and tests.is_shifted(theirs.grain, ours.grain, least=0.005)
    if (is_rougher or is_smooth[0] != is_smooth[1]) and (
        is_rougher or tests.is_shifted(theirs.twins * 100, ours.twins * 100)
    ):
        yield _jitter(theirs, twin, items) if twin.train else "Their test clips have jitter."
        ours = draw(twin, items)
    elif tests.is_shifted(theirs.twins[..., :1], ours.twins[..., :1], least=0.01):
        yield "The points are drawn in another way: not as many of them come twice in a frame."

    is_same_scene = False
    if tests.is_shifted(theirs.shape, ours.shape, least=0.02):
        yield (
            "Their points are spread over the scene in another way, as with other videos, a "
            "filter or farthest points. Look at remove_floor, depth_range_mm and point_sampling."
        )
    elif tests.is_shifted(theirs.course, ours.course, least=0.004):
        yield "Their clips hold other frames, or the same in another order. Look at frame_step."
    else:
        is_same_scene = True

    if axes := _axes(theirs, ours):
        order, signs = axes
        yield f"Their axes differ. Give a transform that returns clip[..., {order}] * {signs}."
        back = np.argsort(order)
        theirs = tests.with_axes(theirs, back, np.take(signs, back))

    plain = draw(twin, items, **_STILL)
    maps, still = (map_from(plain, theirs), map_from(plain, ours)), map_from(plain, plain)
    is_ball = _is_last_in_unit_ball(theirs) and not _is_last_in_unit_ball(ours)
    if is_ball and any(_random_map(maps[0], still, still, 1)):
        yield (
            "Their class normalises after it augments, and ours before. Give a transform that "
            "normalises again."
        )
        maps = map_from(plain, _in_unit_ball(theirs)), map_from(plain, _in_unit_ball(ours))
    random = list(_random_map(*maps, still, size=float(np.median(_size(theirs)))))
    if is_same_scene:
        yield from _fixed_map(*maps, is_turned=any("rotation about" in each for each in random))
    yield from random


def _in_unit_ball(clips: Measures) -> Measures:
    covariance = clips.covariance / clips.radius[..., None] ** 2
    return clips._replace(mean=0 * clips.mean, covariance=covariance)
