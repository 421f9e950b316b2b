"""zstd's Huffman code, as RFC 8878 defines it in its section 4.2.

These functions stay inside their arrays whatever the bytes are. They do not notice all damage:
the chunk's checksum does that.

The table is looked up by a stream's next 11 bits or so, and gives all symbols whose codes lie
whole in those bits: about two. An entry's lowest byte is the length of those codes, the next byte
is their count, and the symbols follow from the highest byte down.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

import numpy as np

from ntukit._jit.lanes import (
    Lanes,
    as_lanes,
    highest_bit,
    maximum,
    minimum,
    reverse_bytes,
    running_sum,
    trailing_zeros,
    where,
)
from ntukit._jit.traced import Buffer, Variable, as_long_as, index, local_buffer, only_if, steps

LONGEST_CODE, SYMBOLS = 11, 256
_KINDS = LONGEST_CODE + 1  # of weight
_MOST_STATES = 64
_MOST_IN_ENTRY = 6
_LOOK_UPS = 5  # in a round. Their codes fit into the 56 bits of a full word.
_ROUNDS = 8  # between two looks at how far the streams have come
TABLE_WORDS = 2 * 2**LONGEST_CODE + 4
OVERRUN = 256  # bytes: more than those rounds write
MARGIN = 6000  # bytes: more than a stream reads for a quarter of a chunk and those rounds


def sort_symbols(weights: Buffer, count: Lanes) -> tuple[Buffer, Buffer, Lanes]:
    """The symbols by rising weight, where each weight's end, and the length of the longest code.

    `weights` lacks that of the last symbol. The length is 0 if they make no complete code.
    """
    ends, symbols = local_buffer(16, np.int64), local_buffer(SYMBOLS, np.uint8)
    ends.store(0, as_lanes(0, np.int64, 16))
    total = Variable(index(0))
    for symbol in steps(0, count):
        weight = weights.load(symbol)
        ends.store(weight, ends.load(weight) + 1)
        total.value += index(1) << index(weight) >> 1
    longest = highest_bit(total.value) + 1
    rest = (index(1) << longest) - total.value  # The last symbol makes the total a power of two.
    longest = where((longest <= LONGEST_CODE) & (rest & rest - 1 == 0), longest, 0)
    with only_if(longest > 0):
        last = highest_bit(rest) + 1
        weights.store(count, last.astype(np.uint8))
        ends.store(last, ends.load(last) + 1)
        ends.store(0, running_sum(ends.load(0, 16)) - ends.load(0, 16))
        for symbol in steps(0, count + 1):
            weight = weights.load(symbol)
            symbols.store(ends.load(weight), symbol.astype(np.uint8))
            ends.store(weight, ends.load(weight) + 1)
    return symbols, ends, longest


def fill_tables(symbols: Buffer, ends: Buffer, longest: Lanes, tables: Buffer) -> None:
    """Put a table for b bits at ``tables[2**b:]``, for each b up to `longest`.

    A code's entries are its symbol before the entries of the table for the bits that it leaves.
    Codes are given out from the longest to the shortest, so those that do not fit come first.
    """
    fitting = Variable(index(0))
    for bits in steps(0, longest + 1):
        first_weight = longest + 1 - bits
        just_fitting = ends.load(first_weight) - ends.load(first_weight - 1)
        fitting.value = 2 * fitting.value + just_fitting
        at = Variable((index(2) << bits) - fitting.value)
        for entry in steps(index(1) << bits, at.value, 4):
            tables.store(entry, as_lanes(0, np.uint64, 4))
        for weight in steps(first_weight, longest + 1):
            length = longest + 1 - weight
            size = index(1) << bits - length
            for rank in steps(ends.load(weight - 1), ends.load(weight)):
                symbol = symbols.load(rank).astype(np.uint64)
                alone = symbol << 56 | (length + 256).astype(np.uint64)
                for i in steps(0, size, 4):  # What this writes too much is written over later.
                    rest = tables.load(size + i, 4)
                    rest = where(rest & 0xFF00 == _MOST_IN_ENTRY << 8, 0, rest)
                    tables.store(at.value + i, alone + (rest >> 16 << 8) + (rest & 0xFFFF))
                at.value += size


def decode_streams(
    data: Buffer, ends: Sequence[Lanes], tables: Buffer, longest: Lanes, count: int, out: Buffer
) -> None:
    """Decode `count` symbols of each stream, to `out` at steps of ``count + OVERRUN``.

    A stream is read from its end. Its next bits lie at the top of a word, above a single 1, and
    the zeros below that count the bits used. The streams take turns, so that the CPU works on all
    at once. One that is finished runs on past its start, so `data` begins with MARGIN bytes.
    """

    def word_at(place: Lanes) -> Lanes:
        return data.load(place, 8).view(np.uint64) | 1

    table, shift = tables.after(index(1) << longest), (64 - longest).astype(np.uint64)
    stops = [count + i * (count + OVERRUN) for i in range(len(ends))]
    writes = [Variable(index(stop - count)) for stop in stops]
    reads = [Variable(end - 8) for end in ends]
    # The highest 1 of the last byte, and the zeros above it, are padding.
    paddings = [8 - highest_bit(index(data.load(end - 1) | 1)) for end in ends]
    words = [Variable(word_at(end - 8) << n.astype(np.uint64)) for end, n in zip(ends, paddings)]

    def is_any_unfinished() -> Lanes:
        return functools.reduce(operator.or_, (at.value < stop for at, stop in zip(writes, stops)))

    with as_long_as(is_any_unfinished):
        for _ in steps(0, _ROUNDS):
            for word, at in _LOOK_UPS * list(zip(words, writes)):
                entry = table.load(word.value >> shift)
                word.value <<= entry & 63
                out.store(at.value, reverse_bytes(entry).view(np.uint8))
                at.value += index(entry >> 8 & 255)
            for word, place in zip(words, reads):
                used = trailing_zeros(word.value)
                place.value -= index(used >> 3)
                word.value = word_at(place.value) << (used & 7)
        for at, stop in zip(writes, stops):
            at.value = minimum(at.value, stop)


# A code is described by a weight for each symbol, in zstd's FSE code: sections 4.1 and 4.2.1.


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
