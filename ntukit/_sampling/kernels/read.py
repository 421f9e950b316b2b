"""The stage that turns a clip's records into decoded frames."""

from __future__ import annotations

from typing import NamedTuple

from ntukit._core.arrays import Array
from ntukit._core.camera import Lens
from ntukit._jit.jit import kernel, signed
from ntukit._sampling.kernels.frame_cache import ABSENT, find, publish, reserve
from ntukit._store.codec.decoded import decode_cloud, decode_depth, words_for
from ntukit._store.codec.records import HEAD, TAIL, Record
from ntukit._store.fetch import OUTSIDE_SPAN, START, STOP, Fetcher, Span, inflate_piece, read_chunks
from ntukit._store.files.file import NO_FILE

NO_FRAME = -1
DONE, DAMAGED, NOT_HELD, ALL_FILTERED = range(4)  # how a kernel has ended


class Depth(NamedTuple):
    """How the records of a depth store become points."""

    area: int
    step_mm: int
    lens: Lens


class OpenVideo(NamedTuple):
    """Where one clip's frames come from, and where they go."""

    table: Array  # its video's rows of the frame table
    gaps: Array  # and of the gaps: see nearest_with_points
    places: Array  # where each lies in the store: see record_places
    chunks: Array
    file: tuple[int, int]  # its descriptor, and where it starts for that
    span: Span  # what is read in place of the file, if there is NO_FILE
    cache: Array
    keep: bool  # whether new frames go into the cache
    spare: Array  # room for one frame that does not


@kernel
def _next_with_points(table: Array, gaps: Array, frame: int, side: int) -> int:
    end, step = frame, 2 * side - 1
    while 0 <= end < len(table) and (gaps[end, side] or table[end, 0] == 0):
        end += step * max(signed(gaps[end, side]), 1)
    while step * (end - frame) > 0:  # The next search from any of these takes one step.
        passed = max(signed(gaps[frame, side]), 1)
        gaps[frame, side] = step * (end - frame)
        frame += step * passed
    return end


@kernel
def nearest_with_points(table: Array, gaps: Array, frame: int) -> int:
    """The nearest frame that is not empty, the earlier one of two, or NO_FRAME.

    `gaps[frame]` says how many frames are known to be empty from that one on, backwards and
    forwards. Threads share it without a lock, since whatever any of them writes is true.
    """
    if table[frame, 0] and not gaps[frame, 0]:
        return frame
    before = after = frame
    for side in range(2):
        before, after = after, _next_with_points(table, gaps, frame, side)
    if after >= len(table) or (before >= 0 and frame - before <= after - frame):
        return max(before, NO_FRAME)
    return after


@kernel
def read_frames(frames: Array, opened: OpenVideo, fetcher: Fetcher) -> Span:
    """Read, in one piece, what the cache lacks of these frames."""
    if opened.file[0] == NO_FILE:
        return opened.span
    wanted = fetcher.numbers
    for piece in range(2):
        start = stop = 0
        for i in range(len(frames)):
            if find(opened.cache, frames[i]) == ABSENT:
                place = opened.places[frames[i], piece]
                start = min(start, place[START]) if stop else place[START]
                stop = max(stop, place[STOP])
        wanted[2 * piece + START], wanted[2 * piece + STOP] = start, stop
    return read_chunks(fetcher, opened.chunks, opened.file, wanted)


@kernel
def decode_frame(
    frame: int,
    opened: OpenVideo,
    span: Span,
    depth: Depth | None,
    xyz_scale: float | None,
    keep: bool,
    fetcher: Fetcher,
) -> tuple[int, Array]:
    """DONE and the decoded words of a frame that was read last, or what went wrong."""
    points, detail = signed(opened.table[frame, 0]), signed(opened.table[frame, 1])
    at, size = find(opened.cache, frame), words_for(points, detail, depth is None)
    if at != ABSENT:
        return DONE, opened.cache[at : at + size]
    place, starts = opened.places[frame], fetcher.numbers
    for piece in range(2):
        start, stop = place[piece, START], place[piece, STOP]
        starts[piece] = inflate_piece(fetcher, opened.chunks, span, piece, start, stop)
        if starts[piece] < 0:
            is_not_held = starts[piece] == OUTSIDE_SPAN and opened.file[0] == NO_FILE
            return NOT_HELD if is_not_held else DAMAGED, opened.spare
    head = fetcher.inflated[HEAD][starts[HEAD] :][: place[HEAD, STOP] - place[HEAD, START]]
    tail = fetcher.inflated[TAIL][starts[TAIL] :][: place[TAIL, STOP] - place[TAIL, START]]
    if keep:
        at = reserve(opened.cache, size)
    words = opened.spare[:size] if at == ABSENT else opened.cache[at : at + size]
    if depth is not None:  # noqa: SIM102
        if not decode_depth(Record(points, detail, head, tail), depth.area, words):
            return DAMAGED, words
    if xyz_scale is not None:
        decode_cloud(head, points, xyz_scale, words)
    if at != ABSENT:
        publish(opened.cache, frame, at)
    return DONE, words
