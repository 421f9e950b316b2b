"""A counter-based generator: every random number is a pure function of a key and a position.

It is SplitMix64. Nothing has state, so threads, workers and call order cannot change a result,
and neither can a new NumPy release.
"""

from __future__ import annotations

import hashlib

import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.jit import allocating_kernel

_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_LOW_HALF = np.uint64(0xFFFFFFFF)
_HALF = np.uint64(32)


@allocating_kernel
def word(key: np.uint64, position: int) -> np.uint64:
    """The 64 random bits at `position` of the stream `key`; also the key of a sub-stream."""
    z = np.uint64(key) + (np.uint64(position) + np.uint64(1)) * _GAMMA
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@allocating_kernel
def uniform(key: np.uint64, position: int, low: float, high: float) -> float:
    return low + (high - low) * float(word(key, position) >> np.uint64(11)) * 2.0**-53


@allocating_kernel
def _fold_rows(fields: Array) -> Array:
    keys = np.zeros(fields.shape[1], np.uint64)
    for field in fields:
        for i in range(len(keys)):
            keys[i] = word(keys[i], field[i])
    return keys


def make_keys(*fields: int | Array) -> Array:
    """One key per element of the broadcast fields. Unlike a sum, it tells (1, 2) from (2, 1)."""
    shape = np.broadcast(*fields).shape
    table = np.empty((len(fields), *shape), np.uint64)
    for row, field in enumerate(fields):
        table[row] = field
    return _fold_rows(table.reshape(len(fields), -1)).reshape(shape)


def text_key(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


@allocating_kernel
def _swap_targets(key: np.uint64, total: int, count: int, targets: Array) -> None:
    """Set each ``targets[i]`` exactly uniformly in ``[i, total)``, by Lemire's method."""
    suspect = False
    for i in range(count):  # Rejection is left to a second loop, so that this one vectorises.
        choices = np.uint64(np.uint32(total - i))
        product = (word(key, i) >> _HALF) * choices
        targets[i] = np.uint64(i) + (product >> _HALF)
        suspect |= bool((product & _LOW_HALF) < choices)
    if not suspect:
        return
    for i in range(count):
        choices = np.uint64(total - i)
        bits = word(key, i)
        while ((bits >> _HALF) * choices) & _LOW_HALF < np.uint64(2**32) % choices:
            bits = word(bits, 0)
        targets[i] = np.uint64(i) + (((bits >> _HALF) * choices) >> _HALF)


@allocating_kernel
def draw_distinct(key: np.uint64, total: int, picks: Array, deck: Array) -> None:
    """Fill `picks` with distinct numbers below `total`, uniformly and in random order.

    These are the first steps of a Fisher-Yates shuffle. `deck` must hold 0, 1, 2, ... up to at
    least `total`, and does so again on return.
    """
    count = len(picks)
    _swap_targets(key, total, count, picks)
    for i in range(count):
        target = picks[i]
        picks[i] = deck[target]
        deck[target] = deck[i]
    for i in range(total):
        deck[i] = i


@allocating_kernel
def _log(x: np.float32) -> np.float32:
    """The natural logarithm to float32 precision. Unlike libm's, it vectorises."""
    bits = np.float32(x).view(np.int32)
    exponent = np.int32(bits - 0x3F3504F3) >> 23  # Leaves a mantissa within sqrt(2) of 1.
    mantissa = np.int32(bits - (exponent << 23)).view(np.float32)
    s = (mantissa - np.float32(1)) / (mantissa + np.float32(1))
    series = np.float32(0)
    for odd in (9, 7, 5, 3, 1):
        series = series * s * s + np.float32(2 / odd)
    return np.float32(exponent) * np.float32(np.log(2.0)) + s * series


@allocating_kernel
def _sine(angle: np.float32) -> np.float32:
    """The sine to float32 precision, for angles within a quarter turn of zero."""
    series = np.float32(1)
    for even in (12, 10, 8, 6, 4, 2):
        series = np.float32(1) - series * angle * angle * np.float32(1 / (even * (even + 1)))
    return angle * series


@allocating_kernel
def add_noise(key: np.uint64, values: Array, sd: float, cap: float) -> None:
    """Add independent normal noise, clipped to `cap`, by the Box-Muller transform."""
    limit = np.float32(cap)
    for i in range(len(values)):
        bits = word(key, i)
        fraction = (np.float32(np.int32(bits >> np.uint64(33))) + np.float32(0.5)) / np.float32(
            2**31
        )
        angle = np.float32(np.int32(bits & _LOW_HALF)) * np.float32(np.pi / 2**32)
        noise = np.float32(sd) * np.sqrt(np.float32(-2) * _log(fraction)) * _sine(angle)
        values[i] += min(max(noise, -limit), limit)
