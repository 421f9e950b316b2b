"""The hot path: one kernel that runs every stage on a whole batch.

A stage that a config does not use gets None for its argument. Numba then drops the branch, so
the stage costs nothing, in running and in compiling.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.intrinsics import borrowed
from ntukit._core.jit import allocating_kernel
from ntukit._core.random import word
from ntukit._sampling.decode import (
    NOTHING,
    Depth,
    FrameCache,
    Source,
    decode_frame,
    nearest_with_points,
    read_frames,
    storage_order,
)
from ntukit._sampling.derive import TubeOutputs, derive_tubes
from ntukit._sampling.filter import Filter, frames_to_fit, keep_points, level_clip, spread_points
from ntukit._sampling.finish import FIRST_FRAME, Finish, Jitter, finish_clip
from ntukit._sampling.floor import POINTS_A_FRAME, fit_floor
from ntukit._sampling.pick import Scratch, pick_from_cloud, pick_from_depth, write_pixels
from ntukit._store.catalog import Tables
from ntukit._store.fetch import Fetcher
from ntukit._store.records import record_places
from ntukit._store.zstd import CHUNK_BYTES

DONE, DAMAGED, ALL_FILTERED = 0, 1, 2


class Rows(NamedTuple):
    """The clips of a batch, one per row."""

    video: Array  # its number in the store
    descriptor: Array  # of the video's file, or IN_MEMORY
    origin: Array  # in memory: the address that offset 0 of that file would have
    frames: Array  # (clips, T)
    keys: Array  # (clips, views)


class Outputs(NamedTuple):
    """What every batch has. The leading axes are the view and the clip."""

    points: Array  # (T, 3, N) each, which `finish_clip` turns into (T, N, 3) in place
    frames: Array
    affine: Array


@allocating_kernel
def _find_floor(
    source: Source, depth: Any, rule: Filter, fetcher: Fetcher, cache: FrameCache, floor: Array
) -> bool:
    """Fit `floor` to a few frames of the video. False if one is damaged."""
    frames = frames_to_fit(source.table[:, 0])
    cloud = np.empty((3, len(frames) * POINTS_A_FRAME), np.float32)
    if not read_frames(frames, source, fetcher, cache):
        return False
    for i, frame in enumerate(frames):
        at = decode_frame(frame, source, depth, None, fetcher, cache)
        if at == NOTHING:
            return False
        depths = cache.depths[at : at + source.table[frame, 0]]
        some = slice(i * POINTS_A_FRAME, (i + 1) * POINTS_A_FRAME)
        x, y, z = cloud[0][some], cloud[1][some], cloud[2][some]
        spread_points(rule.metric, cache.finders[at:], depths, x, y, z)
    fitted = fit_floor(cloud)
    for i in range(4):
        floor[i] = fitted[i]
    return True


@allocating_kernel
def _open_video(
    rows: Rows, row: int, tables: Tables, xyz: bool, fetcher: Fetcher, cache: FrameCache
) -> Source:
    """Make the cache ready for a clip's video."""
    video = rows.video[row]
    table = tables.frames[tables.first_frame[video] :][: tables.length[video]]
    # A clip between clips of other videos keeps nothing. It decodes each frame into the same few
    # kilobytes, which stay in the CPU's cache.
    same = video == cache.video[0] and cache.capacity > 0
    keep = same or (row + 1 < len(rows.video) and rows.video[row + 1] == video)
    if not same:
        fetcher.held[:] = 0
        start = tables.first_chunk[video] * CHUNK_BYTES + tables.first_byte[video]
        record_places(table, xyz, start, cache.places)
    if not same or cache.used[0] > cache.capacity // 2:
        cache.slots[: len(table)] = NOTHING
        cache.video[0], cache.used[0] = video, 0
    return Source(table, tables.chunks, rows.descriptor[row], rows.origin[row:], keep)


@allocating_kernel
def _write_affine(applied: Array, turn: Array | None, out: Array) -> None:
    """Fill (4, 4) with the map of `finish_clip`, after a turn."""
    for i in range(4):
        for j in range(4):
            out[i, j] = applied[i, j] if i < 3 else j == 3
    if turn is not None:
        for i in range(3):
            for j in range(3):
                x, y, z = applied[i, 0], applied[i, 1], applied[i, 2]
                out[i, j] = x * turn[0, j] + y * turn[1, j] + z * turn[2, j]


@allocating_kernel
def sample_clips(
    rows: Rows,
    first: int,
    stop: int,
    tables: Tables,
    depth: Depth | None,
    xyz_scale: float | None,
    rule: Filter | None,
    farthest: bool | None,
    finish: Finish,
    jitter: Jitter | None,
    fetcher: Fetcher,
    cache: FrameCache,
    scratch: Scratch,
    out: Outputs,
    pixels: Array | None,
    tubes: TubeOutputs | None,
) -> tuple[int, int]:
    """Fill the outputs of some rows. Return DONE, or what stopped it and at which clip."""
    # The caller holds every argument until the kernel returns.
    rows, tables, out = borrowed((rows, tables, out))
    fetcher, cache, scratch = borrowed((fetcher, cache, scratch))
    for row in range(first, stop):
        source = _open_video(rows, row, tables, xyz_scale is not None, fetcher, cache)
        counts, views = source.table[:, 0], rows.keys.shape[1]
        if rule is not None:
            floor, counts = rule.floors[rows.video[row]], source.table.copy()[:, 0]
            unknown = np.isnan(floor[0] + floor[1] + floor[2] + floor[3])
            if unknown and not _find_floor(source, depth, rule, fetcher, cache, floor):
                return DAMAGED, row

        # A frame that the filter empties counts as empty from then on, and its place in the clip
        # waits for another round. Without a filter there is one round.
        waiting = np.arange(rows.frames.shape[1])
        while len(waiting):
            frames, left = np.empty_like(waiting), 0
            for i in range(len(waiting)):
                frames[i] = nearest_with_points(counts, rows.frames[row, waiting[i]])
            if counts[frames[0]] == 0:
                return ALL_FILTERED, row
            if not read_frames(frames, source, fetcher, cache):
                return DAMAGED, row
            order = storage_order(frames, cache.places)
            for i in order:
                t, points = waiting[i], int(np.int64(source.table[frames[i], 0]))
                at = decode_frame(frames[i], source, depth, xyz_scale, fetcher, cache)
                if at == NOTHING:
                    return DAMAGED, row
                finder, depths, kept = cache.finders[at:], cache.depths[at : at + points], None
                if rule is not None:
                    kept = scratch.kept[: keep_points(rule, floor, finder, depths, scratch.kept)]
                    if len(kept) == 0:
                        counts[frames[i]], order[left], left = 0, t, left + 1
                        continue
                for view in range(views):
                    key = word(rows.keys[row, view], FIRST_FRAME + t)
                    axes, out.frames[view, row, t] = out.points[view, row, t], frames[i]
                    if depth is not None:
                        lens = depth.lens
                        pick_from_depth(key, lens, farthest, finder, depths, kept, scratch, axes)
                    if xyz_scale is not None:
                        cloud = cache.clouds[3 * at : 3 * (at + points)].reshape(3, points)
                        pick_from_cloud(key, farthest, cloud, scratch, axes)
                    if pixels is not None:
                        write_pixels(finder, scratch.picks, lens, pixels[view, row, t])
            waiting = order[:left]

        for view in range(views):
            clip, turn = out.points[view, row], None
            if rule is not None:
                turn = level_clip(rule, depth.lens, floor, clip)  # type: ignore[union-attr]
            applied = finish_clip(rows.keys[row, view], finish, jitter, clip)
            _write_affine(applied, turn, out.affine[view, row])
            if tubes is not None:
                derive_tubes(tubes, view, row, clip.reshape(len(clip), -1, 3))
    return DONE, 0
