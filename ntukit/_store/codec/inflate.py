"""A decoder for the two forms of zstd frame that nearly all chunks have: uncoded, or Huffman alone.

It takes about two thirds of zstd's time. What it does not know, and what fails its checksum,
is left to zstd, which has the last word.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ntukit._jit.intrinsics import array_at
from ntukit._jit.jit import kernel
from ntukit._jit.lanes import Lanes, constant
from ntukit._jit.traced import Buffer, Variable, index, local_buffer, only_if, steps, traced
from ntukit._store.codec.huffman import (
    MARGIN,
    OVERRUN,
    SYMBOLS,
    TABLE_WORDS,
    decode_streams,
    fill_tables,
    read_weights,
    sort_symbols,
)
from ntukit._store.codec.zstd import CHUNK_BYTES, HEADER

_FRAME = int.from_bytes(HEADER, "little")
_BLOCK_AT, _BODY_AT, _TREE_AT = 7, 10, 15
_UNCODED, _CODED = 1, 5  # A block's header, for the last block of a frame. Its size follows.
_ALL_LITERALS = 0b1110 | CHUNK_BYTES << 4  # A whole chunk as four Huffman streams
_CHECKSUM_BYTES, _SMALLEST = 4, 160  # A smaller frame could end within the code's description.
_STREAMS, _QUARTER = 4, CHUNK_BYTES // 4

# The work area holds the tables, a copy of the frame after its margin, and the decoded quarters.
_DATA_AT = 8 * TABLE_WORDS
_QUARTERS_AT = _DATA_AT + MARGIN + CHUNK_BYTES
WORK_BYTES = _QUARTERS_AT + _STREAMS * (_QUARTER + OVERRUN)

_PRIMES = (0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9, 0x85EBCA77C2B2AE63)


def _turn(word: Lanes, bits: int) -> Lanes:
    return word << bits | word >> 64 - bits


def _copy_with_checksum(quarters: Buffer, stride: int, out: Buffer) -> Lanes:
    """Copy a chunk whose quarters lie `stride` apart. Return the low half of its XXH64."""
    one, two, three, four = _PRIMES

    def mix(state: Lanes | int, word: Lanes) -> Lanes:
        return _turn(word * two + state, 31) * one

    states = [Variable(constant(seed % 2**64, np.uint64)) for seed in (one + two, two, 0, -one)]
    for quarter in steps(0, _STREAMS):
        source, target = quarters.after(quarter * stride), out.after(quarter * _QUARTER)
        for at in steps(0, _QUARTER, 64):
            for i, state in enumerate(2 * states):
                state.value = mix(state.value, source.load(at + 8 * i, 8).view(np.uint64))
            target.store(at, source.load(at, 64))
    total: Any = sum(_turn(state.value, bits) for state, bits in zip(states, (1, 7, 12, 18)))
    for state in states:
        total = (mix(0, state.value) ^ total) * one + four
    total += CHUNK_BYTES
    total = (total ^ total >> 33) * two
    total = (total ^ total >> 29) * three
    return index((total ^ total >> 32).astype(np.uint32))


def _number(data: Buffer, at: Lanes | int, size: int) -> Lanes:
    """Of 2, 4 or 8 bytes, the lowest first."""
    return index(data.load(at, size).view(f"u{size}"))


def _decode_literals(frame: Buffer, work: Buffer) -> Lanes:
    """Into the work area. False if the block is not Huffman alone, or if its code is invalid."""
    end, tree = frame.size - _CHECKSUM_BYTES - 1, index(frame.load(_TREE_AT))
    sizes_at = _TREE_AT + 1 + tree
    ends: list[Lanes] = []
    is_done = Variable(constant(False, bool))
    # After the literals comes one byte, which says that no repeats follow.
    header = _number(frame, _BODY_AT, 8) & 2**40 - 1
    is_plain = (header == (end - _TREE_AT << 22 | _ALL_LITERALS)) & (frame.load(end) == 0)
    with only_if(is_plain & (tree > 0) & (tree < 128) & (end < CHUNK_BYTES)):
        for stream in range(_STREAMS - 1):
            start = ends[-1] if ends else sizes_at + 2 * (_STREAMS - 1)
            ends.append(start + _number(frame, sizes_at + 2 * stream, 2))
        weights = local_buffer(SYMBOLS, np.uint8)
        count = read_weights(frame.after(_TREE_AT + 1), tree, weights)
        symbols, weight_ends, longest = sort_symbols(weights, count)
        with only_if((longest > 0) & (ends[-1] <= end)):
            tables, data = work.view(np.uint64), work.after(_DATA_AT)
            fill_tables(symbols, weight_ends, longest, tables)
            data.after(MARGIN).copy_from(frame, end)
            ends, quarters = [MARGIN + at for at in (*ends, end)], work.after(_QUARTERS_AT)
            decode_streams(data, ends, tables, longest, _QUARTER, quarters)
            is_done.value = True
    return is_done.value  # type: ignore[no-any-return]


@traced(np.int64)
def _inflate(frame: Buffer, work: Buffer, out: Buffer) -> Lanes:
    is_done, end = Variable(constant(False, bool)), frame.size - _CHECKSUM_BYTES
    with only_if(frame.size >= _SMALLEST):
        block = _number(frame, _BLOCK_AT, 4) & 2**24 - 1
        is_ours = (_number(frame, 0, 8) & 2**56 - 1 == _FRAME) & (block >> 3 == end - _BODY_AT)

        def finish(quarters: Buffer, stride: int) -> None:
            found = _copy_with_checksum(quarters, stride, out)
            is_done.value = found == _number(frame, end, _CHECKSUM_BYTES)

        with only_if(is_ours & (block == _UNCODED | CHUNK_BYTES << 3)):
            finish(frame.after(_BODY_AT), _QUARTER)
        with only_if(is_ours & (block & 7 == _CODED)), only_if(_decode_literals(frame, work)):
            finish(work.after(_QUARTERS_AT), _QUARTER + OVERRUN)
    return index(is_done.value)


@kernel
def inflate_plain(work: int, target: int, source: int, size: int) -> int:
    """Write the chunk of the frame at `source` to `target`. Return 1 if it passes its checksum.

    `work` is the address of WORK_BYTES that no other thread uses.
    """
    frame, out = array_at(source, size, np.uint8), array_at(target, CHUNK_BYTES, np.uint8)
    return _inflate(frame, array_at(work, WORK_BYTES, np.uint8), out)  # type: ignore[no-any-return]
