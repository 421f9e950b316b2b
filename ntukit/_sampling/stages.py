"""The hot path: one kernel that reads, decodes, resamples and finishes a whole batch."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.camera import LEGACY_LOADER_SCALE, Lens, unproject
from ntukit._core.intrinsics import borrowed
from ntukit._core.jit import kernel
from ntukit._core.random import word
from ntukit._sampling.finish import FIRST_FRAME, Recipe, finish_clip
from ntukit._sampling.pick import resample_cloud, resample_depth
from ntukit._store.catalog import Tables
from ntukit._store.fetch import IN_MEMORY, Fetcher, inflate_piece, read_chunks
from ntukit._store.records import (
    HEAD,
    TAIL,
    Record,
    decode_axis,
    decode_depth,
    pixel_of,
    record_places,
    room_for,
)
from ntukit._store.zstd import CHUNK_BYTES

NOTHING = -1


class Decoding(NamedTuple):
    """How a store's records become points."""

    xyz: bool
    area: int
    step_mm: int
    lens: Lens


class FrameCache(NamedTuple):
    """Decoded frames of one video. Room for one more frame always remains past `capacity`."""

    capacity: int  # in points
    state: Array  # the video, and the points held
    places: Array  # where each of the video's frames lies in the store: see record_places
    slots: Array  # where each lies below, or NOTHING
    finders: Array  # see decode_depth
    depths: Array
    clouds: Array  # for an xyz store, in place of the last two


class Scratch(NamedTuple):
    frames: Array  # (T,) the frames to read for one clip
    picks: Array  # (N,)
    deck: Array  # see draw_distinct
    cloud: Array  # all points of one depth frame, for farthest-point sampling


@kernel
def nearest_with_points(counts: Array, frame: int) -> int:
    """The nearest frame that is not empty, the earlier one of two. The video must have one."""
    for distance in range(len(counts)):
        for other in (frame - distance, frame + distance):
            if 0 <= other < len(counts) and counts[other] > 0:
                return other
    return frame


@kernel
def _storage_order(frames: Array, places: Array) -> Array:
    """The clip's positions in the order of their records, which they mostly have already."""
    order = np.empty(len(frames), np.int64)
    for t in range(len(frames)):
        at = t
        while at and places[frames[order[at - 1]], HEAD, 0] > places[frames[t], HEAD, 0]:
            order[at] = order[at - 1]
            at -= 1
        order[at] = t
    return order


@kernel
def _uncached_ranges(frames: Array, cache: FrameCache) -> Array:
    """The (start, stop) of the heads, and of the tails, of the frames that must be read."""
    wanted = np.zeros((2, 2), np.int64)
    for frame in frames:
        for piece in range(2 if cache.slots[frame] == NOTHING else 0):
            start, stop = cache.places[frame, piece, 0], cache.places[frame, piece, 1]
            wanted[piece, 0] = min(wanted[piece, 0], start) if wanted[piece, 1] else start
            wanted[piece, 1] = max(wanted[piece, 1], stop)
    return wanted


@kernel
def _decode(record: Record, decoding: Decoding, cache: FrameCache, at: int) -> bool:
    if not decoding.xyz:
        finder, depths = cache.finders[at:], cache.depths[at:]
        return decode_depth(record, decoding.area, decoding.step_mm, finder, depths)
    cloud = cache.clouds[3 * at : 3 * (at + record.points)].reshape(3, record.points)
    for axis in range(3):
        decode_axis(record.head, axis, float(LEGACY_LOADER_SCALE), cloud[axis])
    return True


@kernel
def _resample(
    key: np.uint64,
    decoding: Decoding,
    farthest: bool,
    cache: FrameCache,
    at: int,
    points: int,
    scratch: Scratch,
    out: Array,
) -> None:
    """Fill a (3, N) frame from the decoded one at `at`."""
    finder, depths = cache.finders[at:], cache.depths[at : at + points]
    if decoding.xyz:
        cloud = cache.clouds[3 * at : 3 * (at + points)].reshape(3, points)
    elif farthest:
        cloud = scratch.cloud[: 3 * points].reshape(3, points)
        for i in range(points):
            cloud[0, i], cloud[2, i] = pixel_of(finder, i), depths[i]
        unproject(decoding.lens, cloud[0], cloud[1], cloud[2])
    else:
        resample_depth(key, decoding.lens, finder, depths, scratch.picks, scratch.deck, out)
        return
    resample_cloud(key, farthest, cloud, scratch.picks, scratch.deck, out)


@kernel
def sample_clips(
    sources: Array,
    frames: Array,
    keys: Array,
    tables: Tables,
    decoding: Decoding,
    recipe: Recipe,
    fetcher: Fetcher,
    cache: FrameCache,
    scratch: Scratch,
    out: Array,
) -> int:
    """Fill `out`, of shape (views, clips, T, 3, N). Return the first damaged clip, or NOTHING.

    A clip has a row in each of `sources` (video, descriptor, origin), `frames` and `keys` (one
    per view). Each ends up as (T, N, 3) in its own place: see `finish_clip`.
    """
    # The caller holds every argument until the kernel returns.
    keys, tables, decoding, out = borrowed((keys, tables, decoding, out))
    fetcher, cache, scratch = borrowed((fetcher, cache, scratch))
    for row in range(len(sources)):
        video, descriptor, origin = sources[row, 0], sources[row, 1], sources[row, 2]
        first_frame, length, first_chunk, first_byte = tables.videos[video]
        table = tables.frames[first_frame : first_frame + length]

        # A clip between clips of other videos keeps nothing. It decodes each frame into the
        # same few kilobytes, which stay in the CPU's cache.
        same = video == cache.state[0] and cache.capacity > 0
        keep = same or (row + 1 < len(sources) and sources[row + 1, 0] == video)
        if not same:
            fetcher.held[:] = 0
            record_places(table, decoding.xyz, first_chunk * CHUNK_BYTES + first_byte, cache.places)
        if not same or cache.state[1] > cache.capacity // 2:
            cache.slots[:length] = NOTHING
            cache.state[0], cache.state[1] = video, 0

        for t in range(frames.shape[1]):
            scratch.frames[t] = nearest_with_points(table[:, 0], frames[row, t])
        if descriptor != IN_MEMORY:
            wanted = _uncached_ranges(scratch.frames, cache)
            sound, origin = read_chunks(fetcher, tables.chunks, descriptor, wanted)
            if not sound:
                return row

        for t in _storage_order(scratch.frames, cache.places):
            frame = scratch.frames[t]
            points, detail = int(np.int64(table[frame, 0])), int(np.int64(table[frame, 1]))
            at = cache.slots[frame]
            if at == NOTHING:
                at, place = cache.state[1], cache.places[frame]
                head = inflate_piece(fetcher, tables.chunks, origin, HEAD, place[HEAD])
                tail = inflate_piece(fetcher, tables.chunks, origin, TAIL, place[TAIL])
                if len(head) == 0 or len(tail) != place[TAIL, 1] - place[TAIL, 0]:
                    return row
                if not _decode(Record(points, detail, head, tail), decoding, cache, at):
                    return row
                if keep and at + room_for(points) <= cache.capacity:
                    cache.slots[frame], cache.state[1] = at, at + room_for(points)
            for view in range(keys.shape[1]):
                key, target = word(keys[row, view], FIRST_FRAME + t), out[view, row, t]
                _resample(key, decoding, recipe.farthest, cache, at, points, scratch, target)
        for view in range(keys.shape[1]):
            finish_clip(keys[row, view], recipe, out[view, row])
    return NOTHING
