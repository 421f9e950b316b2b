"""The hot path: one kernel that runs every stage on a whole batch.

A stage that a config does not use gets None for its argument. Numba then drops the branch, so
the stage costs nothing, in running and in compiling.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.random import word
from ntukit._jit.intrinsics import array_at
from ntukit._jit.jit import kernel, signed
from ntukit._sampling.cache import clear, is_half_full
from ntukit._sampling.derive import TubeOutputs, derive_tubes
from ntukit._sampling.filter import (
    Filter,
    find_floor,
    find_turn,
    keep_points,
    put_turn_first,
    renumber_picks,
    turn_draft,
)
from ntukit._sampling.finish import FIRST_FRAME, Finish, Jitter, add_jitter, finish_clip
from ntukit._sampling.pick import (
    farthest_of_cloud,
    farthest_of_depth,
    pick_random,
    write_from_cloud,
    write_from_depth,
    write_pixels,
)
from ntukit._sampling.plan import ClipRows
from ntukit._sampling.read import (
    NO_FRAME,
    OpenVideo,
    decode_frame,
    nearest_with_points,
    read_frames,
)
from ntukit._store.catalog import Tables
from ntukit._store.codec.decoded import Decoded
from ntukit._store.codec.records import HEAD, TAIL, record_places
from ntukit._store.codec.zstd import CHUNK_BYTES
from ntukit._store.fetch import START, STOP, Fetcher, Span

DONE, DAMAGED, ALL_FILTERED = 0, 1, 2


class Scratch(NamedTuple):
    """One thread's working arrays."""

    video: Array  # one number: the video that the next two are for, or -1
    places: Array
    cache: Array
    spare: Array
    waiting: Array  # the places in a clip that have no points yet
    frames: Array  # the frame for each of those
    picks: Array  # (N,) the points chosen last
    found: Array  # see look_up
    deck: Array  # see draw_distinct
    kept: Array  # the points of a frame that pass a filter
    turn: Array  # see find_turn
    gaps: Array  # of all frames, shared with the other threads


class Outputs(NamedTuple):
    """What every batch has. The leading axes are the view and the clip."""

    points: Array
    frames: Array
    affine: Array


@kernel
def _open_video(
    rows: ClipRows,
    row: int,
    origin: Any,
    tables: Tables,
    xyz: bool,
    fetcher: Fetcher,
    scratch: Scratch,
) -> OpenVideo:
    video, stretches, cache = rows.video[row], fetcher.stretches, scratch.cache
    table = tables.frames[tables.first_frame[video] :][: tables.length[video]]
    gaps = scratch.gaps[tables.first_frame[video] :][: len(table)]
    places = scratch.places[: len(table)]  # The rest is what a longer video left there.
    is_same = video == scratch.video[0]
    if not is_same:
        scratch.video[0] = video
        stretches[HEAD, STOP] = stretches[TAIL, STOP] = 0
        start = tables.first_chunk[video] * CHUNK_BYTES + tables.first_byte[video]
        record_places(table, xyz, start, places)
    if not is_same or is_half_full(cache):
        clear(cache, len(table))
    # A clip between clips of other videos keeps nothing. It decodes each frame into the same few
    # kilobytes, which stay in the CPU's cache.
    keep = is_same or (row + 1 < len(rows.video) and rows.video[row + 1] == video)
    if origin.words:
        cache, keep = array_at(origin.cache, origin.words, np.uint32), True
    span = Span(origin.offset, origin.size, origin.address)
    file = origin.descriptor, origin.start
    return OpenVideo(table, gaps, places, tables.chunks, file, span, cache, keep, scratch.spare)


@kernel
def _choose_frames(asked: Array, opened: OpenVideo, waiting: Array, frames: Array) -> bool:
    """Give each waiting place a frame with points, and sort both as the frames lie in the store."""
    places = opened.places
    for i in range(len(waiting)):
        t, at = waiting[i], i
        frame = nearest_with_points(opened.table, opened.gaps, asked[t])
        if frame == NO_FRAME:
            return False
        while at and places[frames[at - 1], HEAD, START] > places[frame, HEAD, START]:
            waiting[at], frames[at] = waiting[at - 1], frames[at - 1]
            at -= 1
        waiting[at], frames[at] = t, frame
    return True


@kernel
def sample_clips(
    rows: ClipRows,
    origins: Array,
    first: int,
    stop: int,
    tables: Tables,
    depth: Any,  # a Depth, or None for clouds
    xyz_scale: float | None,
    rule: Filter | None,
    farthest: bool | None,
    finish: Finish,
    jitter: Jitter | None,
    fetcher: Fetcher,
    scratch: Scratch,
    out: Outputs,
    pixels: Array | None,
    tubes: TubeOutputs | None,
) -> tuple[int, int]:
    """Fill the outputs of some rows. Return DONE, or what stopped it and at which clip."""
    waiting, frames, picks = scratch.waiting, scratch.frames, scratch.picks
    views, step_mm = rows.keys.shape[1], 1 if depth is None else depth.step_mm
    for row in range(first, stop):
        opened = _open_video(rows, row, origins[row], tables, depth is None, fetcher, scratch)
        if rule is not None:
            floor = rule.floors[rows.video[row]]
            is_unknown = np.isnan(floor[0] + floor[1] + floor[2] + floor[3])
            if is_unknown and not find_floor(opened, depth, rule, fetcher, floor):
                return DAMAGED, row

        # A frame that the filter empties counts as empty from then on, and its place in the clip
        # waits for another round. Without a filter there is one round.
        left = len(waiting)
        for t in range(left):
            waiting[t] = t
        while left:
            if not _choose_frames(rows.frames[row], opened, waiting[:left], frames):
                return ALL_FILTERED, row
            span, todo, left = read_frames(frames[:left], opened, fetcher), left, 0
            for i in range(todo):
                t, total = waiting[i], signed(opened.table[frames[i], 0])
                is_sound, words = decode_frame(frames[i], opened, span, depth, xyz_scale, fetcher)
                if not is_sound:
                    return DAMAGED, row
                frame = Decoded(words, total, step_mm)
                if rule is not None:
                    total = keep_points(rule, floor, frame, scratch.kept)
                    if total == 0:
                        for side in range(2):
                            opened.gaps[frames[i], side] = max(opened.gaps[frames[i], side], 1)
                        waiting[left], left = t, left + 1
                        continue
                for view in range(views):
                    key = word(rows.keys[row, view], FIRST_FRAME + t)
                    draft = out.points[view, row, t]
                    if farthest is None or total <= len(picks):
                        pick_random(key, total, picks, scratch.deck, (words, draft))
                    elif farthest is not None:  # Numba drops a branch only for such a test.
                        if depth is not None:
                            kept = None if rule is None else scratch.kept
                            farthest_of_depth(key, depth.lens, frame, kept, total, picks)
                        if xyz_scale is not None:
                            farthest_of_cloud(key, frame, picks)
                    if rule is not None:
                        renumber_picks(scratch.kept, picks)
                    out.frames[view, row, t] = frames[i]
                    if depth is not None:
                        write_from_depth(depth.lens, frame, picks, scratch.found, draft)
                    if xyz_scale is not None:
                        write_from_cloud(frame, picks, draft)
                    if pixels is not None:
                        write_pixels(depth.lens, frame, picks, scratch.found, pixels[view, row, t])

        for view in range(views):
            key, clip, affine = rows.keys[row, view], out.points[view, row], out.affine[view, row]
            if rule is not None:
                is_turned = find_turn(rule, depth.lens, floor, scratch.turn)
                if is_turned:
                    turn_draft(scratch.turn, clip)
            finish_clip(key, finish, clip, affine)
            if rule is not None:  # noqa: SIM102
                if is_turned:
                    put_turn_first(scratch.turn, affine)
            if jitter is not None:
                add_jitter(key, jitter, clip)
            if tubes is not None:
                derive_tubes(tubes, view, row, clip)
    return DONE, 0
