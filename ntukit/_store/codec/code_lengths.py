"""The description of a Huffman code in zstd: a weight for each symbol, in zstd's FSE code.

RFC 8878 defines it in its sections 4.1 and 4.2.1. Like `huffman.py`, this stays inside its arrays
whatever the bytes are.
"""

from __future__ import annotations

import numpy as np

from ntukit._jit.lanes import Lanes, as_lanes, highest_bit, maximum, where
from ntukit._jit.traced import Buffer, Variable, as_long_as, index, local_buffer, only_if, steps

LONGEST_CODE, SYMBOLS = 11, 256
_KINDS = LONGEST_CODE + 1  # of weight
_MOST_STATES = 64


def _bits(data: Buffer, at: Lanes, count: Lanes | int) -> Lanes:
    """A few bits, from bit `at` on."""
    word = data.load(at >> 3, 8).view(np.int64)
    return word >> (at & 7) & (index(1) << index(count)) - 1


def _read_shares(data: Buffer, at: Variable, states: Lanes, shares: Buffer) -> Lanes:
    """How many states stand for each weight; -1 is one of the last. False if they do not add up."""
    shares.store(0, as_lanes(0, np.int64, _KINDS))
    weight, left = Variable(index(0)), Variable(states)
    with as_long_as(lambda: (left.value > 0) & (weight.value < _KINDS)):
        width = highest_bit(left.value + 1)
        unused = (index(2) << width) - left.value - 2
        short, long = _bits(data, at.value, width), _bits(data, at.value, width + 1)
        share = where(short < unused, short, long - unused * (long >> width)) - 1
        at.value += width + index(short >= unused)
        shares.store(weight.value, share)
        weight.value += 1
        left.value -= maximum(share, -share)
        more = Variable(3 * index(share == 0))  # A share of 0 says how many more of those follow.
        with as_long_as(lambda: (more.value == 3) & (weight.value < _KINDS)):
            more.value = _bits(data, at.value, 2)
            weight.value += more.value
            at.value += 2
    return left.value == 0  # type: ignore[no-any-return]


def _spread(shares: Buffer, states: Lanes, meanings: Buffer) -> None:
    """Give each state the weight that it stands for. `shares` is left without negative ones."""
    free, state = Variable(states), Variable(index(0))
    for weight in steps(0, _KINDS):
        with only_if(shares.load(weight) < 0):
            free.value -= 1
            meanings.store(free.value, weight)
    stride = (states >> 1) + (states >> 3) + 3
    for weight in steps(0, _KINDS):
        share = shares.load(weight)
        for _ in steps(0, share):
            meanings.store(state.value, weight)
            state.value = state.value + stride & states - 1
            with as_long_as(lambda: state.value >= free.value):
                state.value = state.value + stride & states - 1
        shares.store(weight, maximum(share, -share))


def read_weights(data: Buffer, size: Lanes, weights: Buffer) -> Lanes:
    """Decode the first `size` bytes of `data`, which has 32 at least, and 8 after those.

    Return the number of weights, or 0 if they are invalid.
    """
    shares = local_buffer(_KINDS, np.int64)
    meanings, widths, bases = (local_buffer(_MOST_STATES, np.int64) for _ in range(3))
    accuracy = _bits(data, index(0), 1) + 5
    states, at, count = index(1) << accuracy, Variable(index(4)), Variable(index(0))
    is_valid = (_bits(data, index(0), 4) < 2) & _read_shares(data, at, states, shares)
    # The bits are read from their end backwards, by two states that take turns.
    first = at.value + 7 & -8
    at.value = 8 * size - 8 + highest_bit(index(data.load(size - 1))) - 2 * accuracy
    with only_if(is_valid & (at.value >= first)):
        _spread(shares, states, meanings)
        for each in steps(0, states):
            rank = shares.load(meanings.load(each))
            shares.store(meanings.load(each), rank + 1)
            widths.store(each, accuracy - highest_bit(rank))
            bases.store(each, (rank << widths.load(each)) - states)
        state, other = (Variable(_bits(data, at.value + n, accuracy)) for n in (accuracy, 0))
        with as_long_as(lambda: (at.value >= first) & (count.value < SYMBOLS - 2)):
            now, width = state.value, widths.load(state.value)
            weights.store(count.value, meanings.load(now).astype(np.uint8))
            count.value += 1
            at.value -= width
            state.value = other.value
            other.value = bases.load(now) + _bits(data, maximum(at.value, 0), width)
        weights.store(count.value, meanings.load(state.value).astype(np.uint8))
        count.value += 1
    return count.value  # type: ignore[no-any-return]
