"""The hot path: one kernel that runs every stage on a whole batch.

A stage that a config does not use gets None for its argument. Numba then drops the branch, so
the stage costs nothing, in running and in compiling.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.intrinsics import borrowed
from ntukit._core.jit import kernel
from ntukit._core.random import word
from ntukit._sampling.decode import (
    NOTHING,
    Depth,
    FrameCache,
    decode_frame,
    nearest_with_points,
    storage_order,
    uncached_ranges,
)
from ntukit._sampling.finish import FIRST_FRAME, Finish, Jitter, finish_clip
from ntukit._sampling.pick import Scratch, pick_from_cloud, pick_from_depth
from ntukit._store.catalog import Tables
from ntukit._store.fetch import IN_MEMORY, Fetcher, inflate_piece, read_chunks
from ntukit._store.records import HEAD, TAIL, Record, record_places, room_for
from ntukit._store.zstd import CHUNK_BYTES


class Rows(NamedTuple):
    """The clips of a batch, one per row."""

    video: Array  # its number in the store
    descriptor: Array  # of the video's file, or IN_MEMORY
    origin: Array  # in memory: the address that offset 0 of that file would have
    frames: Array  # (clips, T)
    keys: Array  # (clips, views)


@kernel
def sample_clips(
    rows: Rows,
    tables: Tables,
    depth: Depth | None,
    xyz_scale: float | None,
    farthest: bool | None,
    finish: Finish,
    jitter: Jitter | None,
    fetcher: Fetcher,
    cache: FrameCache,
    scratch: Scratch,
    out: Array,
) -> int:
    """Fill `out`, of shape (views, clips, T, 3, N). Return the first damaged clip, or NOTHING.

    Each clip ends up as (T, N, 3) in its own place: see `finish_clip`.
    """
    # The caller holds every argument until the kernel returns.
    rows, tables, out = borrowed((rows, tables, out))
    fetcher, cache, scratch = borrowed((fetcher, cache, scratch))
    frames = np.empty(rows.frames.shape[1], np.int64)
    for row in range(len(rows.video)):
        video, origin = rows.video[row], rows.origin[row]
        table = tables.frames[tables.first_frame[video] :][: tables.length[video]]

        # A clip between clips of other videos keeps nothing. It decodes each frame into the
        # same few kilobytes, which stay in the CPU's cache.
        same = video == cache.video[0] and cache.capacity > 0
        keep = same or (row + 1 < len(rows.video) and rows.video[row + 1] == video)
        if not same:
            fetcher.held[:] = 0
            start = tables.first_chunk[video] * CHUNK_BYTES + tables.first_byte[video]
            record_places(table, xyz_scale is not None, start, cache.places)
        if not same or cache.used[0] > cache.capacity // 2:
            cache.slots[: len(table)] = NOTHING
            cache.video[0], cache.used[0] = video, 0

        for t in range(len(frames)):
            frames[t] = nearest_with_points(table[:, 0], rows.frames[row, t])
        if rows.descriptor[row] != IN_MEMORY:
            wanted = uncached_ranges(frames, cache)
            sound, origin = read_chunks(fetcher, tables.chunks, rows.descriptor[row], wanted)
            if not sound:
                return row

        for t in storage_order(frames, cache.places):
            frame = frames[t]
            points, detail = int(np.int64(table[frame, 0])), int(np.int64(table[frame, 1]))
            at = cache.slots[frame]
            if at == NOTHING:
                at, place = cache.used[0], cache.places[frame]
                head = inflate_piece(fetcher, tables.chunks, origin, HEAD, place[HEAD])
                tail = inflate_piece(fetcher, tables.chunks, origin, TAIL, place[TAIL])
                if len(head) == 0 or len(tail) != place[TAIL, 1] - place[TAIL, 0]:
                    return row
                record = Record(points, detail, head, tail)
                if not decode_frame(record, depth, xyz_scale, cache, at):
                    return row
                if keep and at + room_for(points) <= cache.capacity:
                    cache.slots[frame], cache.used[0] = at, at + room_for(points)
            for view in range(rows.keys.shape[1]):
                key, target = word(rows.keys[row, view], FIRST_FRAME + t), out[view, row, t]
                if depth is not None:
                    finder, depths = cache.finders[at:], cache.depths[at : at + points]
                    pick_from_depth(key, depth.lens, farthest, finder, depths, scratch, target)
                if xyz_scale is not None:
                    cloud = cache.clouds[3 * at : 3 * (at + points)].reshape(3, points)
                    pick_from_cloud(key, farthest, cloud, scratch, target)
        for view in range(rows.keys.shape[1]):
            finish_clip(rows.keys[row, view], finish, jitter, out[view, row])
    return NOTHING
