"""The hot path: one kernel that reads, decodes, resamples and finishes a whole batch."""

from typing import NamedTuple

import numpy as np

from ntukit._camera import LEGACY_LOADER_SCALE, unproject
from ntukit._jit import Array, kernel
from ntukit._random import word
from ntukit._sampling.finish import FIRST_FRAME, Recipe, finish_clip
from ntukit._sampling.resample import resample_cloud, resample_depth
from ntukit._store.catalog import Tables
from ntukit._store.fetch import IN_MEMORY, Fetcher, inflate_record, read_chunks
from ntukit._store.records import decode_axis, decode_depth, record_offsets, record_size
from ntukit._store.shard import CHUNK_BYTES

NOTHING = -1


class Decoding(NamedTuple):
    """How a store's records become points."""

    xyz: bool
    area: int
    step_mm: int
    lens: Array


class FrameCache(NamedTuple):
    """Decoded frames of one video. Room for one more frame always remains past `capacity`."""

    capacity: int  # in points
    state: Array  # the video, and the points held
    places: Array  # where each of the video's frames lies below, or NOTHING
    offsets: Array  # where each frame's record starts within the video
    pixels: Array
    depths: Array
    clouds: Array  # for an xyz store, in place of the last two


class Scratch(NamedTuple):
    frames: Array  # (T,) the frames to read for one clip
    picks: Array  # (N,)
    deck: Array  # see draw_distinct
    cloud: Array  # all points of one depth frame, for farthest-point sampling
    clips: Array  # (views, 3, T, N)


@kernel
def nearest_with_points(counts: Array, frame: int) -> int:
    """The nearest frame that is not empty, the earlier one of two. The video must have one."""
    for distance in range(len(counts)):
        for other in (frame - distance, frame + distance):
            if 0 <= other < len(counts) and counts[other] > 0:
                return other
    return frame


@kernel
def _storage_order(frames: Array, offsets: Array) -> Array:
    """The clip's positions in the order of their records, which they mostly have already."""
    order = np.empty(len(frames), np.int64)
    for t in range(len(frames)):
        at = t
        while at and offsets[frames[order[at - 1]]] > offsets[frames[t]]:
            order[at] = order[at - 1]
            at -= 1
        order[at] = t
    return order


@kernel
def _decode(record: Array, decoding: Decoding, cache: FrameCache, at: int, points: int) -> bool:
    if len(record) == 0:
        return False
    if not decoding.xyz:
        pixels, depths = cache.pixels[at : at + points], cache.depths[at : at + points]
        return decode_depth(record, decoding.area, decoding.step_mm, pixels, depths)
    cloud = cache.clouds[3 * at : 3 * (at + points)].reshape(3, points)
    for axis in range(3):
        decode_axis(record, axis, float(LEGACY_LOADER_SCALE), cloud[axis])
    return True


@kernel
def _resample(
    keys: Array,
    t: int,
    decoding: Decoding,
    farthest: bool,
    cache: FrameCache,
    at: int,
    points: int,
    scratch: Scratch,
) -> None:
    """Fill frame `t` of every view from the decoded frame at `at`."""
    picks, deck = scratch.picks, scratch.deck
    pixels, depths = cache.pixels[at : at + points], cache.depths[at : at + points]
    for view in range(len(keys)):
        key, clip = word(keys[view], FIRST_FRAME + t), scratch.clips[view]
        if decoding.xyz:
            cloud = cache.clouds[3 * at : 3 * (at + points)].reshape(3, points)
        elif farthest:
            cloud = scratch.cloud[: 3 * points].reshape(3, points)
            for i in range(points):
                cloud[0, i], cloud[2, i] = pixels[i], depths[i]
            unproject(decoding.lens, cloud[0], cloud[1], cloud[2])
        else:
            resample_depth(key, decoding.lens, pixels, depths, picks, deck, clip, t)
            continue
        resample_cloud(key, farthest, cloud, picks, deck, clip, t)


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
    """Fill `out`, of shape (views, clips, T, N, 3). Return the first damaged clip, or NOTHING.

    A clip has a row in each of `sources` (video, descriptor, origin), `frames` and `keys` (one
    per view).
    """
    for row in range(len(sources)):
        video, descriptor, origin = sources[row, 0], sources[row, 1], sources[row, 2]
        first_frame, length, first_chunk, first_byte = tables.videos[video]
        table = tables.frames[first_frame : first_frame + length]
        base = first_chunk * CHUNK_BYTES + first_byte

        # A clip between clips of other videos keeps nothing. It decodes each frame into the
        # same few kilobytes, which stay in the CPU's cache.
        same = video == cache.state[0] and cache.capacity > 0
        keep = same or (row + 1 < len(sources) and sources[row + 1, 0] == video)
        if not same:
            fetcher.held[:] = 0
            record_offsets(table, decoding.xyz, cache.offsets)
        if not same or cache.state[1] > cache.capacity // 2:
            cache.places[:length] = NOTHING
            cache.state[0], cache.state[1] = video, 0

        start, stop = NOTHING, NOTHING
        for t in range(frames.shape[1]):
            frame = scratch.frames[t] = nearest_with_points(table[:, 0], frames[row, t])
            if cache.places[frame] == NOTHING:
                begin = base + cache.offsets[frame]
                start = begin if start == NOTHING else min(start, begin)
                stop = max(
                    stop, begin + record_size(table[frame, 0], table[frame, 1], decoding.xyz)
                )
        if start != NOTHING and descriptor != IN_MEMORY:
            sound, origin = read_chunks(fetcher, tables.chunks, descriptor, start, stop)
            if not sound:
                return row

        for t in _storage_order(scratch.frames, cache.offsets):
            frame = scratch.frames[t]
            points, at = int(np.int64(table[frame, 0])), cache.places[frame]
            if at == NOTHING:
                at, begin = cache.state[1], base + cache.offsets[frame]
                end = begin + record_size(table[frame, 0], table[frame, 1], decoding.xyz)
                record = inflate_record(fetcher, tables.chunks, origin, begin, end)
                if not _decode(record, decoding, cache, at, points):
                    return row
                if keep and at + points <= cache.capacity:
                    cache.places[frame], cache.state[1] = at, at + points
            _resample(keys[row], t, decoding, recipe.farthest, cache, at, points, scratch)
        for view in range(keys.shape[1]):
            finish_clip(keys[row, view], recipe, scratch.clips[view], out[view, row])
    return NOTHING
