"""What `compare` measures of a clip, and its tests of whether two sets of measures differ.

Measures come as (items, draws, values). The tests work on ranks within each item, so their rate of
false alarms does not depend on the data. It is about one in a million for each.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ntukit._core.arrays import Array

_SHIFTED_Z, _SPREAD_Z = 8, 5
_BLUR = 1e-3  # Hides rounding, which the ranks would see in a value that is always the same.
_PAIRS = [2, 0, 1], [1, 2, 0]  # of axes: those that a turn about x, y and z mixes


class Measures(NamedTuple):
    mean: Array
    covariance: Array
    radius: Array  # the largest distance from the mean
    skew: Array  # of each axis
    # No affine map changes the others.
    course: Array  # how the frames differ from each other
    shape: Array  # how the points are spread over the scene
    twins: Array  # the share of points that come twice in a frame, and in the clip
    grain: Array  # the distance to the nearest point of another frame


def _share_of_twins(keys: Array) -> float:
    return float((np.diff(np.sort(keys), prepend=np.nan) == 0).mean())


def measure(clip: Array) -> Measures:
    """Of (T, N, 3) points."""
    clip = clip.astype(np.float64)
    flat, keys = clip.reshape(-1, 3), clip @ [1, np.pi, np.e]
    mean = np.ones(len(flat)) @ flat / len(flat)
    flat = flat - mean
    covariance = flat.T @ flat / len(flat)
    covariance += np.eye(3) * (1e-9 * covariance.trace() + 1e-30)
    standard = flat / _deviations(covariance)
    white = (flat @ np.linalg.inv(np.linalg.cholesky(covariance)).T).reshape(clip.shape)
    squares = np.einsum("tni,tni->tn", white, white)
    centres = np.ones(clip.shape[1]) @ white / clip.shape[1]
    lean = np.minimum(squares, 9).ravel() @ white.reshape(-1, 3) / len(flat)
    course = [np.linalg.norm(centres, axis=1), centres @ lean, np.sqrt(squares).mean(axis=1)]

    some, others = white[0, :: max(1, clip.shape[1] // 96)], white[1:].reshape(-1, 3)[:4096]
    others = others if len(others) else white[0, :1]
    distances = np.einsum("ni,ni->n", others, others) - 2 * some @ others.T
    nearest = np.sqrt(np.abs(distances.min(axis=1) + np.einsum("ni,ni->n", some, some)))
    return Measures(
        mean,
        covariance,
        np.sqrt(np.einsum("ni,ni->n", flat, flat).max(keepdims=True)),
        np.ones(len(flat)) @ (standard * np.abs(standard)) / len(flat),
        np.concatenate([each - each.mean() for each in course]),
        np.array([np.sqrt(squares).mean(), np.linalg.norm(lean)]),
        np.array([_share_of_twins(keys), _share_of_twins(keys.ravel())]),
        np.sqrt(nearest).mean(keepdims=True),
    )


def stacked(draws: Sequence[Sequence[Measures]]) -> Measures:
    """From a list of all items for each draw."""
    columns = (
        [[each[i] for each in items] for items in draws] for i in range(len(Measures._fields))
    )
    return Measures(*(np.swapaxes(column, 0, 1) for column in columns))  # type: ignore[arg-type]


def _deviations(covariance: Array) -> Array:
    return np.sqrt(np.einsum("...ii->...i", covariance))  # type: ignore[no-any-return]


def _turned_back(covariance: Array, angles: Array) -> Array:
    for axis in (2, 0, 1):
        turn = np.broadcast_to(np.eye(3), covariance.shape).copy()
        i, j = np.transpose(_PAIRS)[axis]
        turn[..., i, i] = turn[..., j, j] = np.cos(angles[..., axis])
        turn[..., i, j], turn[..., j, i] = np.sin(angles[..., axis]), -np.sin(angles[..., axis])
        covariance = turn.swapaxes(-1, -2) @ covariance @ turn
    return covariance


def _correlations(covariance: Array) -> Array:
    deviations = _deviations(covariance)
    products = deviations[..., _PAIRS[0]] * deviations[..., _PAIRS[1]]
    return covariance[(..., *_PAIRS)] / products  # type: ignore[no-any-return]


def with_axes(clips: Measures, order: Any, signs: Any) -> Measures:
    """The measures of `clip[..., order] * signs`."""
    covariance = clips.covariance[..., order, :][..., order] * np.outer(signs, signs)
    mean, skew = (each[..., order] * signs for each in (clips.mean, clips.skew))
    return clips._replace(mean=mean, covariance=covariance, skew=skew)


def bearing(clips: Measures) -> Array:
    """What tells each item's axes apart, whatever its unit and its origin."""
    sizes = np.log(_deviations(clips.covariance))
    each = _correlations(clips.covariance), clips.skew, sizes - sizes.mean(axis=-1, keepdims=True)
    return np.concatenate(each, axis=-1).mean(axis=1)  # type: ignore[no-any-return]


class Map(NamedTuple):
    """How each clip lies beside its item's plain clips. Each has a value for x, y and z."""

    angles: Array
    log_scales: Array
    shifts: Array


def map_from(plain: Measures, moved: Measures) -> Map:
    """The angles bring back the correlations of the axes, which no scaling changes."""
    mean, covariance = (each.mean(axis=1, keepdims=True) for each in plain[:2])
    angles = np.zeros(moved.mean.shape)

    def errors(angles: Array) -> Any:
        return _correlations(_turned_back(moved.covariance, angles)) - _correlations(covariance)

    for _ in range(12):  # Gauss-Newton, damped where a cloud is round and shows no turn.
        now = errors(angles)
        slopes = np.stack([errors(angles + 1e-4 * axis) - now for axis in np.eye(3)], -2) / 1e-4
        normal = slopes @ slopes.swapaxes(-1, -2) + 0.01 * np.eye(3)
        angles -= np.linalg.solve(normal, slopes @ now[..., None])[..., 0].clip(-0.2, 0.2)
    scales = _deviations(_turned_back(moved.covariance, angles)) / _deviations(covariance)
    size = np.sqrt(np.einsum("...ii", moved.covariance))[..., None]
    return Map(angles, np.log(scales), (moved.mean - scales * mean) / size)


def _pooled(theirs: Array, ours: Array) -> Any:
    both = np.concatenate([theirs, ours], axis=1)
    return both + _BLUR * np.random.default_rng(0).normal(size=both.shape)


def _scores(values: Array) -> Array:
    """Ranks, scaled so that the sum of any few that are drawn by chance has a known variance."""
    ranks = values.argsort(axis=1).argsort(axis=1)
    return (ranks - ranks.mean(axis=1, keepdims=True)) / ranks.std(axis=1, keepdims=True)  # type: ignore[no-any-return]


def _z(scores: Array, count: int) -> Array:
    total = scores.shape[1]
    return scores[:, :count].sum(axis=1) / np.sqrt(count * (total - count) / (total - 1))  # type: ignore[no-any-return]


def offset(theirs: Array, ours: Array) -> Array:
    """The usual distance from ours to theirs, for each item and value."""
    return theirs.mean(axis=1) - ours.mean(axis=1)  # type: ignore[no-any-return]


def is_shifted(theirs: Array, ours: Array, least: float = 0) -> bool:
    """Whether the values lie elsewhere, in any direction for each item, and by at least so much."""
    scores, rng, count = _scores(_pooled(theirs, ours)), np.random.default_rng(0), theirs.shape[1]
    items, by_chance = np.arange(len(scores))[:, None], []
    for _ in range(300):  # The values of one clip are not independent.
        mixed = scores[items, rng.random(scores.shape[:2]).argsort(axis=1)]
        by_chance.append((_z(mixed, count) ** 2).sum())
    is_sure = (_z(scores, count) ** 2).sum() > np.mean(by_chance) + _SHIFTED_Z * np.std(by_chance)
    return bool(is_sure and np.abs(offset(theirs, ours)).mean(axis=0).max() >= least)


def spread(values: Array) -> Array:
    """The standard deviation of each value in a usual item."""
    return np.median(values.std(axis=1, ddof=1), axis=0)  # type: ignore[no-any-return]


def varies_otherwise(theirs: Array, ours: Array, least: float) -> Array:
    """For each value, whether one side varies more, by a standard deviation of at least so much."""
    both = _pooled(*(each - np.median(each, axis=1, keepdims=True) for each in (theirs, ours)))
    z = _z(_scores(np.abs(both)), theirs.shape[1]).sum(axis=0) / np.sqrt(len(both))
    ratios = spread(theirs) / (spread(ours) + 1e-12)
    excess = spread(theirs) ** 2 - spread(ours) ** 2
    is_large = (np.abs(excess) > least**2) & (np.abs(np.log(ratios + 1e-12)) > np.log(1.25))
    return (np.abs(z) > _SPREAD_Z) & is_large  # type: ignore[no-any-return]
