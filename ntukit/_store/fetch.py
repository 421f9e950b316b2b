"""Kernels that bring records from a part's file, or from its bytes in memory, without the GIL."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.intrinsics import call_address
from ntukit._core.jit import allocating_kernel
from ntukit._store.catalog import Sizes
from ntukit._store.native import Decompressor, pread_address
from ntukit._store.zstd import CHUNK_BYTES

IN_MEMORY = -1  # In place of a descriptor: the bytes are at an address.


class Fetcher(NamedTuple):
    """One thread's means to read and inflate chunks."""

    pread: int
    decompress: int
    context: int
    stored: Array  # chunks as they lie in the file
    inflated: Array  # for heads and for tails: a few consecutive chunks, inflated
    held: Array  # for each: the first of those as a row of the chunk table, and the row after


def make_fetcher(sizes: Sizes, decompressor: Decompressor) -> Fetcher:
    return Fetcher(
        pread_address(),
        decompressor.address,
        decompressor.context,
        np.empty(sizes.span_bytes, np.uint8),
        np.empty((2, sizes.record_bytes + 2 * CHUNK_BYTES), np.uint8),
        np.zeros((2, 2), np.int64),
    )


@allocating_kernel
def _read_fully(pread: int, descriptor: int, offset: int, size: int, target: int) -> bool:
    while size > 0:
        count = call_address(pread, (descriptor, target, size, offset))
        if count <= 0:
            return False
        offset, size, target = offset + count, size - count, target + count
    return True


@allocating_kernel
def read_spans(pread: int, spans: Array) -> int:
    """Read rows of (descriptor, offset, size, target). Return the first that fails, or -1."""
    for row in range(len(spans)):
        if not _read_fully(pread, spans[row, 0], spans[row, 1], spans[row, 2], spans[row, 3]):
            return row
    return -1


@allocating_kernel
def read_chunks(
    fetcher: Fetcher, chunks: Array, descriptor: int, wanted: Array
) -> tuple[bool, int]:
    """Read, in one piece, the chunks for a (start, stop) range of heads and one of tails.

    Positions count through the streams of all parts. Return success and the `origin`: the
    address that offset 0 of the file would now have.
    """
    first, end = len(chunks), 0
    for piece in range(2):
        low, high = wanted[piece, 0] // CHUNK_BYTES, -(-wanted[piece, 1] // CHUNK_BYTES)
        if fetcher.held[piece, 0] <= low < fetcher.held[piece, 1]:
            low = fetcher.held[piece, 1]
        if low < high and wanted[piece, 0] < wanted[piece, 1]:
            first, end = min(first, low), max(end, high)
    if first >= end:
        return True, 0
    low, high = chunks[first, 0], 0
    for chunk in range(first, end):
        low, high = min(low, chunks[chunk, 0]), max(high, chunks[chunk, 0] + chunks[chunk, 1])
    target = int(np.int64(fetcher.stored.ctypes.data))
    return _read_fully(fetcher.pread, descriptor, low, high - low, target), target - low


@allocating_kernel
def inflate_piece(fetcher: Fetcher, chunks: Array, origin: int, piece: int, place: Array) -> Array:
    """The bytes of one head or tail. There are none if a chunk is damaged.

    Pieces of one kind must be asked for in ascending order after `read_chunks`. Neighbours share
    a chunk, which is kept from one call to the next.
    """
    inflated: Array = fetcher.inflated[piece]
    held, start, stop = fetcher.held[piece], place[0], place[1]
    if start == stop:
        return inflated[:0]
    first, end = start // CHUNK_BYTES, -(-stop // CHUNK_BYTES)
    if not held[0] <= first < held[1]:
        held[0], held[1] = first, first
    if end > held[1] and first > held[0]:  # Make room by moving what is still needed to the front.
        for chunk in range(first, held[1]):
            source = inflated[(chunk - held[0]) * CHUNK_BYTES :]
            target = inflated[(chunk - first) * CHUNK_BYTES :]
            for i in range(CHUNK_BYTES):
                target[i] = source[i]
        held[0] = first
    for chunk in range(held[1], end):
        address = inflated[(chunk - held[0]) * CHUNK_BYTES :].ctypes.data
        offset, size = chunks[chunk, 0], chunks[chunk, 1]
        arguments = (fetcher.context, address, CHUNK_BYTES, origin + offset, size)
        if call_address(fetcher.decompress, arguments) != CHUNK_BYTES:
            return inflated[:0]
        held[1] = chunk + 1
    return inflated[start - held[0] * CHUNK_BYTES : stop - held[0] * CHUNK_BYTES]
