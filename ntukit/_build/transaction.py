"""The store's folder while a build holds it: the lock, the finished parts, and publishing."""

from __future__ import annotations

import contextlib
import json
import shutil
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

import filelock

from ntukit._build.files import is_system_file
from ntukit._core.errors import StoreError, note
from ntukit._store.files.damage import DamageError
from ntukit._store.files.file import let_go_below
from ntukit._store.files.publish import publish_bytes, sync_folder
from ntukit._store.layout import METADATA
from ntukit._store.manifest import (
    BUILD_FOLDER,
    PARTS,
    PENDING,
    SKELETONS,
    Manifest,
    PartEntry,
    SkeletonEntry,
    group_metadata,
    read_manifest,
    write_manifest,
)

_FOREIGN = "is damaged or foreign. It is not used, nor removed."


def _part_folders(root: Path, group: str = PARTS) -> list[Path]:
    folders = (root / group).iterdir() if (root / group).is_dir() else ()
    return sorted(folder for folder in folders if folder.name.isdecimal())


def _try_manifest(group: Path) -> Manifest | None:
    try:
        return read_manifest(group)
    except DamageError:
        return None


def _check_ours(root: Path) -> None:
    if root.is_dir():
        manifest = _try_manifest(root)
        if (
            (root / BUILD_FOLDER).is_dir()
            or all(is_system_file(entry.name) for entry in root.iterdir())
            or (manifest and not manifest.is_of_a_part)
            or any(map(_try_manifest, _part_folders(root)))
        ):
            return
    elif not root.exists():
        return
    raise StoreError(
        f"--out {root} exists and is no ntukit store, so it is left alone. "
        "Give a new path or an empty folder."
    )


class Transaction:
    """A locked store. `manifest` has every finished part, whether published or not."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.scratch = root / BUILD_FOLDER / f"run-{uuid.uuid4().hex}"
        self.manifest = self._recover()
        self._first_free = {}
        for group in (PARTS, SKELETONS):
            taken = [*getattr(self.manifest, group, ()), *_part_folders(root, group)]
            self._first_free[group] = max((int(each.name) for each in taken), default=-1) + 1
        for leftover in (root / BUILD_FOLDER).glob("run-*"):
            shutil.rmtree(leftover, ignore_errors=True)
        self.scratch.mkdir()

    def _recover(self) -> Manifest | None:
        manifest = _try_manifest(self.root)
        unfinished = (self.root / BUILD_FOLDER / PENDING).exists()
        resuming = unfinished and not (self.root / METADATA).exists()
        if manifest is None and _part_folders(self.root) and not resuming:
            note(
                "The manifest is damaged or gone, and is written anew from the parts. Its record "
                "of missing videos is lost, so check the counts in `ntukit info`."
            )
        listed = {entry.name for entry in manifest.parts} if manifest else set()
        for folder in _part_folders(self.root):
            if folder.name in listed:
                continue
            own = _try_manifest(folder)
            manifest = manifest or (own and Manifest(own.spec, []))
            if own and manifest and own.spec == manifest.spec:
                own.parts[0].name = folder.name
                if own.rows:
                    manifest.rows = manifest.rows.with_part(own.rows) if manifest.rows else own.rows
                manifest.parts = sorted(manifest.parts + own.parts, key=lambda p: int(p.name))
            else:
                note(f"{folder} {_FOREIGN}")
        if manifest:
            self._recover_skeletons(manifest)
        return manifest

    def _recover_skeletons(self, manifest: Manifest) -> None:
        lengths = {pair for entry in manifest.parts for pair in zip(entry.videos, entry.frames)}
        entries = {entry.name: entry for entry in manifest.skeletons}
        for folder in _part_folders(self.root, SKELETONS):
            if folder.name in entries:
                continue
            own = _try_manifest(folder)
            entry = own.skeletons[0] if own and own.skeletons else None
            if entry and lengths.issuperset(zip(entry.videos, entry.frames)):
                entry.name, entries[folder.name] = folder.name, entry
            else:
                note(f"{folder} {_FOREIGN}")
        manifest.skeletons = [entries[name] for name in sorted(entries)]

    def pending(self) -> list[str]:
        """The videos that an interrupted build set out to add."""
        try:
            return list(json.loads((self.root / BUILD_FOLDER / PENDING).read_bytes()))
        except (FileNotFoundError, ValueError):
            return []

    def begin(self, names: Iterable[str]) -> None:
        """Mark the store as unfinished, until `finish`."""
        wanted = json.dumps(sorted({*names, *self.pending()})).encode()
        publish_bytes(wanted, self.root / BUILD_FOLDER / PENDING, self.scratch)

    def publish_part(self, folder: Path, entry: PartEntry | SkeletonEntry, place: int) -> None:
        """Move a synced part into place. It is named by its `place` among this run's parts."""
        group = PARTS if isinstance(entry, PartEntry) else SKELETONS
        entry.name = f"{self._first_free[group] + place:06d}"
        (self.root / group).mkdir(exist_ok=True)
        folder.rename(self.root / group / entry.name)
        sync_folder(self.root / group)

    def _correct_parts(self, manifest: Manifest) -> None:
        """Give each part its rows as they are now, or a lost manifest would bring old ones back."""
        if manifest.rows is None:
            return
        for entry in manifest.parts:
            folder, rows = self.root / PARTS / entry.name, manifest.rows.only(entry.videos)
            if (own := _try_manifest(folder)) and own.rows != rows:
                own.rows = rows
                write_manifest(own, folder, self.scratch)

    def finish(self, manifest: Manifest) -> None:
        """Publish the manifest, and then remove the parts that a repair has replaced."""
        replaced = []
        for group in (PARTS, SKELETONS):
            entries = getattr(manifest, group)
            last_part = {name: entry.name for entry in entries for name in entry.videos}
            live = set(last_part.values())
            replaced += [self.root / group / e.name for e in entries if e.name not in live]
            entries[:] = [entry for entry in entries if entry.name in live]
            if entries:
                (self.root / group).mkdir(exist_ok=True)
                publish_bytes(group_metadata(), self.root / group / METADATA, self.scratch)
        if manifest.parts:
            self._correct_parts(manifest)
            write_manifest(manifest, self.root, self.scratch)
            sync_folder(self.root.parent)
        for folder in filter(Path.exists, replaced):
            let_go_below(folder)
            try:
                folder.rename(self.scratch / uuid.uuid4().hex)
            except PermissionError:  # Another process reads it.
                shutil.rmtree(folder, ignore_errors=True)
        (self.root / BUILD_FOLDER / PENDING).unlink(missing_ok=True)


def _lock(build: Path) -> contextlib.AbstractContextManager[object]:
    lock: filelock.BaseFileLock = filelock.FileLock(build / "lock")
    try:
        held = lock.acquire(timeout=0)
        if not isinstance(lock, filelock.SoftFileLock):
            return held
        # The disk has no flock. On finding that out, filelock 3.32 deletes another's lock file.
        lock.release()
        lock = filelock.SoftFileLock(build / "soft-lock")
        return lock.acquire(timeout=0)
    except filelock.Timeout:
        raise StoreError(
            f"Another build is running on {build.parent}. Wait for it to end, or give another "
            f"--out. If none runs, delete {lock.lock_file} and run this again."
        ) from None
    except (NotImplementedError, OSError) as error:
        raise StoreError(
            f"--out {build.parent} cannot be locked ({error}). Build the store on a disk that "
            "has file locks, and then move it here."
        ) from error


@contextlib.contextmanager
def transaction(root: Path) -> Iterator[Transaction]:
    """Lock a store, or a place for one."""
    _check_ours(root)
    created, build = not root.exists(), root / BUILD_FOLDER
    build.mkdir(parents=True, exist_ok=True)
    try:
        with _lock(build):
            try:
                store = Transaction(root)
                try:
                    yield store
                finally:
                    shutil.rmtree(store.scratch, ignore_errors=True)
            finally:
                if not (build / PENDING).exists():  # While the lock holds, so no build slips in.
                    shutil.rmtree(build, ignore_errors=True)
    finally:
        # Windows and NFS kept the lock's file until now. Neither folder goes unless it is empty.
        for folder in (build, root) if created else (build,):
            with contextlib.suppress(OSError):
                folder.rmdir()
