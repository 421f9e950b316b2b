"""A counter-based generator: every random number is a pure function of a key and a position.

It is SplitMix64. Nothing has state, so threads, workers and call order cannot change a result,
and neither can a new NumPy release.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

import numpy as np

from ntukit._core.arrays import Array
from ntukit._jit.jit import kernel
from ntukit._jit.lanes import Lanes, as_lanes, constant, minimum, reduce, stack
from ntukit._jit.traced import Buffer, Variable, as_long_as, blocks, index, only_if, steps, traced

_GAMMA = 0x9E3779B97F4A7C15
_LAST_BASE = 2**31  # See `draw_distinct`.
_LOW_HALF = np.uint64(0xFFFFFFFF)


def _words(key: Lanes, first: Lanes, count: int) -> Lanes:
    z = key.astype(np.uint64) + first.astype(np.uint64) * _GAMMA
    z += constant(range(1, count + 1), np.uint64) * _GAMMA
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9
    z = (z ^ z >> 27) * 0x94D049BB133111EB
    return z ^ z >> 31


@traced(np.uint64)
def word(key: Lanes, position: Lanes | int) -> Lanes:
    """The 64 random bits at `position` of the stream `key`; also the key of a sub-stream."""
    return _words(key, index(position), 1)


def uniform(key: Lanes, position: int, low: Lanes, high: Lanes) -> Lanes:
    bits = _words(key, index(position), 1) >> 11
    return low + (high - low) * bits.astype(np.float64) * 2.0**-53


@kernel
def _fold_rows(fields: Array, keys: Array) -> None:
    for row in range(len(fields)):
        for i in range(len(keys)):
            keys[i] = word(keys[i], fields[row, i])


def make_keys(*fields: int | Array) -> Array:
    """One key per element of the broadcast fields. Unlike a sum, it tells (1, 2) from (2, 1)."""
    shape = np.broadcast(*fields).shape
    table = np.empty((len(fields), *shape), np.uint64)
    for row, field in enumerate(fields):
        table[row] = field
    keys = np.zeros(shape, np.uint64)
    _fold_rows(table.reshape(len(fields), -1), keys.reshape(-1))
    return keys


def text_key(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def _scaled(bits: Lanes, choices: Lanes) -> tuple[Lanes, Lanes]:
    """Lemire's method: a number below `choices`, and a fraction that is small if that is biased."""
    product = (bits >> 32) * choices.astype(np.uint64)
    return (product >> 32).astype(np.uint32), product.astype(np.uint32)


def _swap_targets(key: Lanes, total: Lanes, targets: Buffer, soon: Sequence[Buffer]) -> None:
    """Set each ``targets[i]`` exactly uniformly in ``[i, total)``."""
    total, least = total.astype(np.uint32), Variable(as_lanes(2**32 - 1, np.uint32, 16))
    for at, count in blocks(targets.size, 16):
        places = at.astype(np.uint32) + constant(range(count), np.uint32)
        offsets, fractions = _scaled(_words(key, at, count), total - places)
        targets.store(at, places + offsets)
        least.value = minimum(least.value, fractions)
        for array in soon[:1] if count > 1 else ():
            array.prefetch(minimum(4 * at, array.size), lines=4)
    with only_if(reduce(least.value, minimum) < total):  # For one frame in 200, draw with care.
        for at in steps(0, targets.size):
            bits, choices = Variable(word(key, at)), total - at.astype(np.uint32)
            with as_long_as(lambda: _scaled(bits.value, choices)[1] < -choices % choices):  # noqa: B023
                bits.value = word(bits.value, 0)
            targets.store(at, at.astype(np.uint32) + _scaled(bits.value, choices)[0])


def make_deck(total: int) -> Array:
    """Room for `draw_distinct`, to be used again and again."""
    return np.zeros(total + 1, np.uint32)


@traced()
def draw_distinct(
    key: Lanes, total: Lanes, picks: Buffer, deck: Buffer, soon: Sequence[Buffer]
) -> None:
    """Fill `picks` with distinct numbers below `total`, uniformly and in random order.

    These are the first steps of a Fisher-Yates shuffle, in which only the first few cards ever
    move to another place. So the deck is never put back in order. Each draw numbers those cards
    from a higher base, and a place with a lower number counts as holding its own card.

    The arithmetic leaves the memory idle, so meanwhile `soon` is brought into the CPU's cache: it
    is empty, or the frame that the picks are for and the array that their points go to.
    """
    _swap_targets(key, total, picks, soon)
    base, cards = Variable(deck.load(0)), deck.after(1)
    with only_if((base.value == 0) | (base.value > _LAST_BASE)):
        for at in steps(0, cards.size):
            cards.store(at, 0)
        base.value = 1
    deck.store(0, base.value + picks.size.astype(np.uint32))
    for at, count in blocks(picks.size, 32):
        cards.store(at, base.value + at.astype(np.uint32) + constant(range(count), np.uint32))
    for at, count in blocks(picks.size, 8):
        for array in soon[1:] if count > 1 else ():
            array.prefetch(3 * at, lines=2)
        found = []
        for i in range(count):
            target = picks.load(at + i)
            found.append(cards.load(target))
            cards.store(target, cards.load(at + i))
        # A card that was moved is below its target. One of an earlier draw wraps around.
        picks.store(at, minimum(stack(found) - base.value, picks.load(at, count)))


@kernel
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


@kernel
def _sine(angle: np.float32) -> np.float32:
    """The sine to float32 precision, for angles within a quarter turn of zero."""
    series = np.float32(1)
    for even in (12, 10, 8, 6, 4, 2):
        series = np.float32(1) - series * angle * angle * np.float32(1 / (even * (even + 1)))
    return angle * series


@kernel
def add_noise(key: np.uint64, values: Array, sd: float, cap: float) -> None:
    """Add independent normal noise, clipped to `cap`, by the Box-Muller transform."""
    limit = np.float32(cap)
    for i in range(len(values)):
        bits = word(key, i)
        high_bits = np.float32(np.int32(bits >> np.uint64(33)))
        fraction = (high_bits + np.float32(0.5)) / np.float32(2**31)
        angle = np.float32(np.int32(bits & _LOW_HALF)) * np.float32(np.pi / 2**32)
        noise = np.float32(sd) * np.sqrt(np.float32(-2) * _log(fraction)) * _sine(angle)
        values[i] += min(max(noise, -limit), limit)
