"""The one holder of compressed videos. It says where a kernel finds each clip's bytes.

A kernel reads a local file by itself. A video is in memory if it is preloaded, if a pass's order
and budget say that it stays there for several clips, or if it lies on a server.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import itertools
import math
from collections.abc import Callable, Generator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.errors import NtukitError, StoreError
from ntukit._core.machine import available_memory, check_fits
from ntukit._core.text import progress_bar, size_text
from ntukit._core.threads import map_on_threads, run_ahead
from ntukit._store import memory_file
from ntukit._store.catalog import Catalog
from ntukit._store.fetch import SOURCE, read_spans
from ntukit._store.files.file import NO_FILE, File, most_kept
from ntukit._store.files.native import pread_address, safe_from_ctrl_c
from ntukit._store.files.roots import is_remote

PRELOADABLE_SHARE = 0.9  # of the available memory; training needs some too
_VIDEOS_A_TASK = 16  # from a disk. One wait for the GIL serves them all.
_RECENT_BYTES, _RECENT_VIDEOS = 64 * 10**6, 256
_EVEN_FRAMES, _WHOLE = 1, 2  # how much of a video is preloaded


class Needs(NamedTuple):
    """Some videos, and what is wanted of each."""

    videos: Array
    whole: Array  # false where the even frames are enough
    skeletons: bool = False

    def take(self, rows: Array | slice) -> Needs:
        return Needs(self.videos[rows], self.whole[rows], self.skeletons)


class Budget(NamedTuple):
    """The bytes that a pass may keep between its batches."""

    videos: float = 0  # compressed
    frames: float = 0  # decoded or drawn


class HeldVideo(NamedTuple):
    """The piece of a part's file that holds a video, or its even frames."""

    offset: int
    data: Array


class Sources(NamedTuple):
    """Where some clips' bytes are. The addresses in `table` hold while this object lives."""

    table: Array  # a SOURCE for each clip
    held: dict[int, HeldVideo]  # by video
    others: list[Any]  # files and caches of frames


class _Stay(NamedTuple):
    """A video while a pass holds it."""

    video: int
    held: HeldVideo
    cache: Array | None
    source: tuple[int, ...]


# The videos that this process has fetched or received outside a pass, newest first, by their
# store's fingerprint and their number. Threads read it, so it is replaced and never changed.
_recent: dict[tuple[str, int], HeldVideo] = {}


def remember(fingerprint: str, held: Mapping[int, HeldVideo]) -> None:
    """Keep these videos of a store at hand, and as many earlier ones as fit beside them."""
    global _recent
    kept = {(fingerprint, video): piece for video, piece in held.items()}
    room = _RECENT_BYTES - sum(len(piece.data) for piece in held.values())
    for key, piece in itertools.islice(_recent.items(), _RECENT_VIDEOS):
        if key not in kept and len(piece.data) <= room:
            kept[key], room = piece, room - len(piece.data)
    _recent = kept


def source_in_memory(held: HeldVideo | None, cache: Array | None = None) -> tuple[int, ...]:
    span = (held.offset, len(held.data), held.data.ctypes.data) if held else (0, 0, 0)
    frames = (0, 0) if cache is None else (cache.ctypes.data, len(cache))
    return (NO_FILE, 0, *span, *frames)


def most_open(videos: Array) -> int:
    """The most videos that are begun and not finished at once, given each clip's video."""
    _, firsts, lasts = _stays_of(videos)
    ended_before = np.sort(lasts).searchsorted(firsts)
    return int((np.arange(1, len(firsts) + 1) - ended_before).max(initial=0))


def _stays_of(keys: Array) -> tuple[Array, Array, Array]:
    """Clips with one key share a stay. Gives each clip's stay, and each stay's first and last clip.

    Stays are numbered in the order in which they begin.
    """
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    stays = firsts.argsort().argsort()[groups]
    lasts = np.empty_like(firsts)
    lasts[stays] = np.arange(len(keys))
    return stays, np.sort(firsts), lasts


class VideoBytes:
    """Of one store. Any number of threads and passes may use it at once."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog, self._is_remote = catalog, is_remote(catalog.path)
        self._preloaded: dict[int, HeldVideo] = {}
        self._preloaded_share = np.zeros(len(catalog.names), np.int8)
        self._preloads: list[Needs] = []

    def __getstate__(self) -> tuple[Catalog, list[Needs]]:
        return self.catalog, self._preloads

    def __setstate__(self, state: tuple[Catalog, list[Needs]]) -> None:
        VideoBytes.__init__(self, state[0])
        for needs in state[1]:
            self.preload(needs)

    def sources(self, needs: Needs) -> Sources:
        """For clips that no order has announced, or for as many as may have their files open."""
        held, videos = self.in_memory(needs), needs.videos.tolist()
        files: dict[int, File] = {}
        rows, most_files = [], most_kept() // 4
        for video, part in zip(videos, self.catalog.part_of[needs.videos].tolist()):
            if video in held:
                rows.append(source_in_memory(held[video]))
                continue
            if part not in files:
                if len(files) >= most_files:
                    break
                files[part] = self.catalog.file(video)
            rows.append((files[part].descriptor, files[part].start, 0, 0, 0, 0, 0))
        return Sources(np.array(rows, SOURCE), held, list(files.values()))

    def in_memory(self, needs: Needs) -> dict[int, HeldVideo]:
        """Those of these videos that are at hand. What a server has is fetched first."""
        held, absent = {}, {}
        for row, video in enumerate(needs.videos.tolist()):
            piece = self._preloaded.get(video) or self._recent(video)
            if piece:
                held[video] = piece
            elif self._is_remote:
                absent[video] = row
        if absent:
            held.update(self._fetch(needs.take(np.array(list(absent.values())))))
        return held

    def along(
        self,
        order: Callable[[], Needs],
        batch_size: int,
        budget: Budget,
        make_cache: Callable[[int, bool, int, float], Array | None] = lambda *_: None,
    ) -> Generator[Sources | None]:
        """The sources of each batch of a pass, read ahead. None leaves a batch to `sources`.

        Args:
            order: Gives the needs of each clip of the pass. That may load parts, so it is called
                only if the pass holds anything.
            budget: If it has room for the videos that are begun and not finished, each is read once
                and stays until its last clip. Otherwise a video stays for one batch.
            make_cache: Gives a stay its cache of frames, or None. It gets the video, whether that
                is whole, the stay's clips and the bytes that are free.
        """
        if not budget.videos and (not self._is_remote or self._preloaded):
            yield from itertools.repeat(None)
        needs = order()
        batch_of = np.arange(len(needs.videos)) // batch_size
        stays_long = self._fit_at_once(needs, budget)
        keys = needs.videos if stays_long else needs.videos + batch_of * len(self.catalog.names)
        stays, firsts, lasts = _stays_of(keys)
        entering, clips, last_batch = needs.take(firsts), np.bincount(stays), batch_of[lasts]
        staying: dict[int, _Stay] = {}
        entered, free = 0, budget.frames
        with contextlib.closing(self._arrivals(entering, batch_size)) as arrivals:
            for batch, first in enumerate(range(0, len(stays), batch_size)):
                numbers = stays[first : first + batch_size].tolist()
                while entered <= max(numbers):
                    video, held = int(entering.videos[entered]), next(arrivals)
                    cache = make_cache(video, entering.whole[entered], clips[entered], free)
                    free -= 0 if cache is None else cache.nbytes
                    staying[entered] = _Stay(video, held, cache, source_in_memory(held, cache))
                    entered += 1
                used = [staying[number] for number in numbers]
                for number in set(numbers):
                    if last_batch[number] == batch:
                        cache = staying.pop(number).cache
                        free += 0 if cache is None else cache.nbytes
                table = np.array([stay.source for stay in used], SOURCE)
                yield Sources(table, {stay.video: stay.held for stay in used}, used)

    def to_send(self, sources: Sources | None) -> dict[int, HeldVideo]:
        """What a worker process needs of these. It finds local files in the system's cache."""
        return sources.held if sources and self._is_remote and not self._preloaded else {}

    def whole(self, video: int) -> HeldVideo:
        """For a clip that asks for more than the even frames after all."""
        needs = Needs(np.array([video]), np.array([True]))
        piece = self._recent(video)
        if piece and len(piece.data) == self._spans(needs)[0][1]:
            return piece
        return self._fetch(needs)[video]

    def read_again(self, video: int) -> HeldVideo:
        """A kernel cannot say why it failed. This raises the cause, unless that has passed."""
        part, slot = self.catalog.locate(video)
        with self.catalog.reading(video):
            for _ in part.frames(slot):
                pass
        return self._fetch(Needs(np.array([video]), np.array([True])))[video]

    def unsteady(self, video: int, tries: int) -> StoreError:
        """The error for a video that is sound, and that a kernel still fails to read."""
        means = "server and the network" if self._is_remote else "disk or mount"
        return StoreError(
            f"{self.catalog.locate(video)[0].stream.path} is not damaged, but {tries} reads of "
            f"{self.catalog.names[video]} failed or gave wrong bytes. Check the {means}."
        )

    def why_shuffling_is_slow(self, size: int, subject: str) -> str | None:
        """The start of a sentence that advises a window, if no file cache can hold so much."""
        if self._preloads:
            return None
        if self._is_remote:
            return f"A full shuffle asks {self.catalog.path} for each clip, which is slow. So"
        ram = available_memory()
        sizes = f"{subject} takes {size_text(size)}, and {size_text(ram)} of RAM is available"
        return f"{sizes}. If the disk is slow," if size > ram else None

    def preload(self, needs: Needs) -> None:
        """Keep these videos for good, once for each machine.

        Without memory files, local videos are read through, which leaves them in the system's file
        cache, and each process holds its own copy of remote ones.
        """
        if needs.skeletons:
            self.catalog.skeletons.preload(self.catalog.names[video] for video in needs.videos)
        share = self._preloaded_share.copy()
        np.maximum.at(share, needs.videos, _share_of(needs))
        videos = np.flatnonzero(share > self._preloaded_share)
        if not len(videos):
            return
        self.catalog.load(videos)
        places = self.catalog.tables.first_byte[videos], self.catalog.part_of[videos]
        videos = videos[np.lexsort(places)]
        absent = Needs(videos, share[videos] == _WHOLE)
        self._preloaded.update(self._preload_block(absent))
        self._preloaded_share = share
        self._preloads.append(absent)

    def _preload_block(self, needs: Needs) -> dict[int, HeldVideo]:
        spans = self._spans(needs)
        starts = np.cumsum([0, *(size for _, size in spans)]).tolist()

        def pieces_of(block: Array) -> list[HeldVideo]:
            return [HeldVideo(at, block[start:][:size]) for (at, size), start in zip(spans, starts)]

        def fill(block: Array | None) -> None:
            _check_room_to_preload(starts[-1])
            room = None if block is None else pieces_of(block)
            with progress_bar("preloading", starts[-1], "B") as bar:
                for piece in self.read(needs, _VIDEOS_A_TASK, room):
                    bar.update(len(piece.data))

        block: Array | None
        if memory_file.AVAILABLE and starts[-1]:
            content = self.catalog.fingerprint, needs.videos.tolist(), spans
            name = hashlib.blake2b(ascii(content).encode(), digest_size=12).hexdigest()
            block = memory_file.shared(f"ntukit-{name}", starts[-1], fill)
        else:
            _check_room_to_preload(starts[-1])
            block = np.empty(starts[-1], np.uint8) if self._is_remote else None
            fill(block)
        return {} if block is None else dict(zip(needs.videos.tolist(), pieces_of(block)))

    def read(
        self, needs: Needs, ahead: int, room: list[HeldVideo] | None = None
    ) -> Generator[HeldVideo]:
        """Each video with one read, in order, and at least `ahead` of them in advance."""
        catalog, count = self.catalog, len(needs.videos)
        catalog.load(needs.videos)
        files: dict[int, File] = {}
        if self._is_remote:  # It takes a request to see that a file is still the same.
            of_part = dict(zip(catalog.part_of[needs.videos].tolist(), needs.videos.tolist()))
            opened = map_on_threads(catalog.file, list(of_part.values()), catalog.readers)
            files = dict(zip(of_part, opened))
        group = 1 if self._is_remote else min(_VIDEOS_A_TASK, ahead)

        def task(rows: slice) -> Callable[[], list[HeldVideo]]:
            some = needs.take(rows)
            pieces = room[rows] if room else self._room_for(some)
            return functools.partial(self._read_into, some, pieces, files)

        tasks = (task(slice(first, first + group)) for first in range(0, count, group))
        threads = catalog.readers if count > group else 0
        under_way = max(2 * ahead // group, catalog.readers) + 1
        with contextlib.closing(run_ahead(tasks, threads, under_way, "ntukit-read")) as groups:
            for pieces in groups:
                yield from pieces

    def _read_into(
        self, needs: Needs, pieces: list[HeldVideo], on_server: dict[int, File]
    ) -> list[HeldVideo]:
        """From local files this needs no GIL, unless a read fails."""
        catalog, videos, done = self.catalog, needs.videos.tolist(), 0
        if not on_server:
            step = max(most_kept() // 4, 1)
            while done < len(videos):
                files = [catalog.file(video) for video in videos[done : done + step]]
                spans = [
                    (file.descriptor, file.start + offset, len(data), data.ctypes.data)
                    for file, (offset, data) in zip(files, pieces[done:])
                ]
                with safe_from_ctrl_c():
                    count = read_spans(pread_address(), np.array(spans, np.int64))
                done += count
                if count < len(spans):
                    break
        for video, piece in zip(videos[done:], pieces[done:]):  # This way tries again.
            stream = catalog.locate(video)[0].stream
            with catalog.reading(video):
                stream.read_stored(*piece, on_server.get(catalog.part_of[video]))
        for video in videos if needs.skeletons else ():
            catalog.skeleton(video)
        return pieces

    def _arrivals(self, needs: Needs, ahead: int) -> Generator[HeldVideo]:
        is_absent = np.ones(len(needs.videos), bool)
        if self._preloaded:
            is_absent = self._preloaded_share[needs.videos] < _share_of(needs)
        with contextlib.closing(self.read(needs.take(is_absent), ahead)) as read:
            for video, absent in zip(needs.videos.tolist(), is_absent.tolist()):
                yield next(read) if absent else self._preloaded[video]

    def _fit_at_once(self, order: Needs, budget: Budget) -> bool:
        videos, firsts = np.unique(order.videos, return_index=True)
        if not budget.videos or not len(videos):
            return False
        mean_bytes = self.catalog.estimate_stored_bytes(videos, order.whole[firsts]) // len(videos)
        needed = 0 if self._preloaded else mean_bytes * most_open(order.videos)
        if math.isinf(budget.videos):
            check_fits(needed, "The window that window_videos asks for")
        return needed <= budget.videos

    def _fetch(self, needs: Needs) -> dict[int, HeldVideo]:
        held = dict(zip(needs.videos.tolist(), list(self.read(needs, len(needs.videos)))))
        remember(self.catalog.fingerprint, held)
        return held

    def _recent(self, video: int) -> HeldVideo | None:
        return _recent.get((self.catalog.fingerprint, video)) if _recent else None

    def _spans(self, needs: Needs) -> list[tuple[int, int]]:
        """The offset and the size of each in its part's file."""
        places = map(self.catalog.locate, needs.videos.tolist())
        return [part.span(slot, whole) for (part, slot), whole in zip(places, needs.whole.tolist())]

    def _room_for(self, needs: Needs) -> list[HeldVideo]:
        return [HeldVideo(offset, np.empty(size, np.uint8)) for offset, size in self._spans(needs)]


def _share_of(needs: Needs) -> Array:
    return np.where(needs.whole, _WHOLE, _EVEN_FRAMES).astype(np.int8)


def _check_room_to_preload(needed: int) -> None:
    available = available_memory()
    if needed > PRELOADABLE_SHARE * available:
        raise NtukitError(
            f"preload=True needs {size_text(needed)} of RAM, but {size_text(available)} is "
            f"available, of which it takes {PRELOADABLE_SHARE:.0%} at most. Use a window instead "
            "(shuffle='windowed' on the DataModule, window_videos=256 on a DataLoader), or "
            "build a smaller store with --depth-step-mm and --max-points."
        )
