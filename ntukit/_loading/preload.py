"""Compressed videos in RAM, once per machine.

On Linux they lie in an anonymous memory file. Other processes find it through /proc by a name
made from its content, and the system frees it with its last user, so nothing goes stale after a
crash. Elsewhere local videos are read through once, which leaves them in the system's file cache,
and each process holds its own copy of remote ones.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
from pathlib import Path

import filelock
import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.errors import NtukitError
from ntukit._core.machine import available_memory
from ntukit._core.pickled import Unnamed
from ntukit._core.pools import run_all
from ntukit._core.text import progress_bar, size_text
from ntukit._loading import memory_file
from ntukit._store.catalog import Catalog
from ntukit._store.held import CheckedFiles, HeldVideo, Needs, read_videos

CAN_SHARE = memory_file.AVAILABLE
USABLE_SHARE = 0.9  # of the available memory; training needs some too


class Preloaded(Unnamed):
    """Holds some videos of a store, or their even frames. `held` gives them to an engine."""

    def __init__(self, catalog: Catalog, needs: Needs) -> None:
        if isinstance(needs, np.ndarray):  # In a pickle of release 1.0, which nothing uses.
            return
        self._catalog, self._videos = catalog, np.unique(needs.videos).astype(np.int64)
        self._whole = np.isin(self._videos, np.compress(needs.whole, needs.videos))
        self._needs = Needs(self._videos, self._whole)
        spans = self._needs.spans(catalog)
        self._offsets, self._sizes = np.array(spans, np.int64).reshape(-1, 2).T
        self._starts = np.concatenate([[0], self._sizes.cumsum()])
        self._block: Array | None = None
        if CAN_SHARE and self._starts[-1]:
            self._share()
        elif not CAN_SHARE:
            self._check_room()
            self._block = np.empty(self._starts[-1], np.uint8) if catalog.is_remote else None
            self._fill()

    def covers(self, needs: Needs) -> bool:
        places = self._videos.searchsorted(needs.videos)
        if (places == len(self._videos)).any():
            return False
        is_enough = self._whole[places] | ~needs.whole
        return bool(((self._videos[places] == needs.videos) & is_enough).all())

    def held(self, videos: Array) -> dict[int, HeldVideo] | None:
        if self._block is None:
            return None
        places = self._videos.searchsorted(videos).tolist()
        return dict(zip(videos.tolist(), map(self._held_video, places)))

    def _held_video(self, place: int) -> HeldVideo:
        start, stop = self._starts[place : place + 2]
        data = np.empty(stop - start, np.uint8) if self._block is None else self._block[start:stop]
        return HeldVideo(int(self._offsets[place]), data)

    def _check_room(self) -> None:
        needed, available = int(self._starts[-1]), available_memory()
        if needed > USABLE_SHARE * available:
            raise NtukitError(
                f"preload=True needs {size_text(needed)} of RAM, but {size_text(available)} is "
                f"available, of which it takes {USABLE_SHARE:.0%} at most. Use a window instead "
                "(shuffle='windowed' on the DataModule, window_videos=256 on a DataLoader), or "
                "build a smaller store with --depth-step-mm and --max-points."
            )

    def _fill(self) -> None:
        catalog, checked = self._catalog, CheckedFiles()
        in_disk_order = np.lexsort((self._offsets, catalog.part_of[self._videos])).tolist()

        def read(place: int) -> None:
            read_videos(catalog, [self._videos[place]], [self._held_video(place)], checked)
            bar.update(int(self._sizes[place]))

        with progress_bar("preloading", int(self._starts[-1]), "B") as bar:
            run_all(read, in_disk_order, catalog.readers)

    def _name(self) -> str:
        catalog, videos = self._catalog, self._videos
        path = catalog.path.resolve() if isinstance(catalog.path, Path) else catalog.path
        parts = [entry.name for entry in catalog.manifest.parts]
        digest = hashlib.blake2b(ascii((path, parts)).encode(), digest_size=12)
        places = catalog.part_of[videos], catalog.tables.first_byte[videos]
        for column in (catalog.checksums[videos], *places, self._offsets, self._sizes):
            digest.update(column.tobytes())
        return f"ntukit-{digest.hexdigest()}"

    def _share(self) -> None:
        name, size = self._name(), int(self._starts[-1])
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):  # Without the lock, two ranks may each read a copy.
                stack.enter_context(filelock.FileLock(f"/dev/shm/ntukit-{os.getuid()}.lock"))
            if (found := memory_file.find(name, size)) is not None:
                self._block = np.frombuffer(found, np.uint8)
                return
            self._check_room()
            with memory_file.create(name, size) as memory:
                self._block = np.frombuffer(memory, np.uint8)
                self._fill()
