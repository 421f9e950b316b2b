"""The stage that turns a clip's records into frames in a thread's cache."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.camera import Lens
from ntukit._core.jit import allocating_kernel
from ntukit._store.fetch import IN_MEMORY, Fetcher, inflate_piece, read_chunks
from ntukit._store.records import HEAD, TAIL, Record, decode_axis, decode_depth, room_for

NOTHING = -1


class Depth(NamedTuple):
    """How the records of a depth store become points."""

    area: int
    step_mm: int
    lens: Lens


class FrameCache(NamedTuple):
    """Decoded frames of one video. Room for one more frame always remains past `capacity`."""

    capacity: int  # in points
    video: Array  # one number: whose frames these are
    used: Array  # one number: the points held
    places: Array  # where each of the video's frames lies in the store: see record_places
    slots: Array  # where each lies below, or NOTHING
    finders: Array  # see decode_depth
    depths: Array
    clouds: Array  # for an xyz store, in place of the last two


def make_cache(num_bytes: int, video_frames: int, frame_points: int, xyz: bool) -> FrameCache:
    """Pages that are never touched take no memory."""
    whole_video = 2 * video_frames * room_for(frame_points)  # It is emptied when half full.
    capacity = min(num_bytes // (12 if xyz else 6), whole_video)
    room = capacity + room_for(frame_points)
    return FrameCache(
        capacity=capacity,
        video=np.full(1, NOTHING, np.int64),
        used=np.zeros(1, np.int64),
        places=np.empty((video_frames, 2, 2), np.int64),
        slots=np.empty(video_frames, np.int64),
        finders=np.empty(0 if xyz else room, np.uint32),
        depths=np.empty(0 if xyz else room, np.uint16),
        clouds=np.empty(3 * room if xyz else 0, np.float32),
    )


@allocating_kernel
def nearest_with_points(counts: Array, frame: int) -> int:
    """The nearest frame that is not empty, the earlier one of two. The video must have one."""
    for distance in range(len(counts)):
        for other in (frame - distance, frame + distance):
            if 0 <= other < len(counts) and counts[other] > 0:
                return other
    return frame


@allocating_kernel
def storage_order(frames: Array, places: Array) -> Array:
    """The clip's positions in the order of their records, which they mostly have already."""
    order = np.empty(len(frames), np.int64)
    for t in range(len(frames)):
        at = t
        while at and places[frames[order[at - 1]], HEAD, 0] > places[frames[t], HEAD, 0]:
            order[at] = order[at - 1]
            at -= 1
        order[at] = t
    return order


@allocating_kernel
def _uncached_ranges(frames: Array, cache: FrameCache) -> Array:
    """The (start, stop) of the heads, and of the tails, of the frames that must be read."""
    wanted = np.zeros((2, 2), np.int64)
    for frame in frames:
        for piece in range(2 if cache.slots[frame] == NOTHING else 0):
            start, stop = cache.places[frame, piece, 0], cache.places[frame, piece, 1]
            wanted[piece, 0] = min(wanted[piece, 0], start) if wanted[piece, 1] else start
            wanted[piece, 1] = max(wanted[piece, 1], stop)
    return wanted


@allocating_kernel
def _decode_record(
    record: Record, depth: Depth | None, xyz_scale: float | None, cache: FrameCache, at: int
) -> bool:
    """Decode a record to place `at` of the cache. False if the record is invalid."""
    if depth is not None:
        finder, depths = cache.finders[at:], cache.depths[at:]
        return decode_depth(record, depth.area, depth.step_mm, finder, depths)
    if xyz_scale is not None:
        cloud = cache.clouds[3 * at : 3 * (at + record.points)].reshape(3, record.points)
        for axis in range(3):
            decode_axis(record.head, axis, xyz_scale, cloud[axis])
    return True


class Source(NamedTuple):
    """Where one clip's frames come from."""

    table: Array  # its video's rows of the frame table
    chunks: Array
    descriptor: int
    origin: Array  # one number: see `read_chunks`
    keep: bool  # whether decoded frames stay in the cache


@allocating_kernel
def read_frames(frames: Array, source: Source, fetcher: Fetcher, cache: FrameCache) -> bool:
    """Read, in one piece, what the cache lacks of these frames. False if that fails."""
    if source.descriptor == IN_MEMORY:
        return True
    wanted = _uncached_ranges(frames, cache)
    sound, source.origin[0] = read_chunks(fetcher, source.chunks, source.descriptor, wanted)
    return sound


@allocating_kernel
def decode_frame(
    frame: int,
    source: Source,
    depth: Depth | None,
    xyz_scale: float | None,
    fetcher: Fetcher,
    cache: FrameCache,
) -> int:
    """Where a frame that was read last lies in the cache, decoded. NOTHING if it is damaged."""
    if cache.slots[frame] != NOTHING:
        return int(cache.slots[frame])
    points, detail = int(np.int64(source.table[frame, 0])), int(np.int64(source.table[frame, 1]))
    at, place = int(cache.used[0]), cache.places[frame]
    head = inflate_piece(fetcher, source.chunks, source.origin[0], HEAD, place[HEAD])
    tail = inflate_piece(fetcher, source.chunks, source.origin[0], TAIL, place[TAIL])
    if len(head) == 0 or len(tail) != place[TAIL, 1] - place[TAIL, 0]:
        return NOTHING
    if not _decode_record(Record(points, detail, head, tail), depth, xyz_scale, cache, at):
        return NOTHING
    if source.keep and at + room_for(points) <= cache.capacity:
        cache.slots[frame], cache.used[0] = at, at + room_for(points)
    return at
