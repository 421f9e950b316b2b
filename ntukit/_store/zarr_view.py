"""A store as ordinary Zarr arrays: a Zarr store that decodes each frame when it is asked for."""

from __future__ import annotations

import asyncio
import dataclasses
import functools
import hashlib
import json
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

import zarr
from zarr.abc.store import OffsetByteRequest, RangeByteRequest, Store

from ntukit._core.arrays import Array
from ntukit._core.errors import StoreError
from ntukit._datasets.body import ACTORS, JOINTS
from ntukit._store.catalog import Catalog
from ntukit._store.files.roots import root_of
from ntukit._store.layout import METADATA
from ntukit._store.manifest import read_manifest
from ntukit._store.video import Video

_OF_SKELETONS = ("joints", "joint_state")


def _content_of(catalog: Catalog) -> str:
    """It changes with the depth, with the labels, and when a repair moves videos."""
    parts, labels = [part.name for part in catalog.manifest.parts], catalog.table["label"]
    parts += [f"skeletons {part.name}" for part in catalog.manifest.skeletons]
    facts = ascii((catalog.names, catalog.spec, catalog.class_names, parts)).encode()
    numbers = b"".join(each.tobytes() for each in (catalog.checksums, catalog.frames, labels))
    return hashlib.blake2b(facts + numbers, digest_size=12).hexdigest()


@functools.lru_cache(maxsize=4)
def _opened_again(path: str, content: str, access: str | None) -> Catalog:
    """Once for each process, however many of Dask's tasks it gets."""
    root = root_of(path, access)
    catalog = Catalog(root, read_manifest(root), access)
    if _content_of(catalog) != content:
        raise StoreError(f"{path} has changed since as_zarr() was called. Open the store again.")
    return catalog


class _Kind(NamedTuple):
    """Of an array with a row for each frame."""

    dtype: str
    axes: dict[str, int]
    chunk: int  # in frames
    read: Callable[[int], Array]  # one chunk


class DepthStore(Store):
    """Has an array for each video, with one uncompressed chunk a frame, and two for its joints.

    A name with slashes lies in groups, as Zarr expects. A pickle holds only the store's path.
    """

    supports_writes = supports_deletes = supports_partial_writes = False
    supports_listing = True

    def __init__(
        self, path: object, content: str, access: str | None = None, catalog: Catalog | None = None
    ) -> None:
        super().__init__(read_only=True)
        self._path, self._content, self._access, self._given = str(path), content, access, catalog

    def __reduce__(self) -> tuple[Any, ...]:
        return DepthStore, (self._path, self._content, self._access)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DepthStore) and self.__reduce__() == other.__reduce__()

    def __hash__(self) -> int:
        return hash(self.__reduce__())

    def __repr__(self) -> str:
        return f"ntukit://{self._path}"

    @property
    def _catalog(self) -> Catalog:
        return self._given or _opened_again(self._path, self._content, self._access)

    @functools.cached_property
    def _arrays(self) -> dict[str, tuple[str, str]]:
        """Each one's video, and what it has of that."""
        names = self._catalog.names
        more = _OF_SKELETONS if self._catalog.manifest.skeletons else ()
        return {
            **{name: (name, "") for name in names},
            **{f"{group}/{name}": (name, group) for group in more for name in names},
        }

    def _array(self, node: str) -> tuple[Video, _Kind]:
        name, group = self._arrays[node]
        video = Video(self._catalog, name)
        if not group:
            axes = dict(zip(("row", "column"), self._catalog.spec.grid.shape))
            return video, _Kind("uint16", axes, 1, video.depth)
        axes, frames = {"actor": ACTORS, "joint": JOINTS}, video.num_frames
        if group == "joints":
            return video, _Kind("float32", {**axes, "axis": 3}, frames, lambda _: video.joints()[0])
        return video, _Kind("int64", axes, frames, lambda _: video.joints()[1])

    @functools.cached_property
    def _groups(self) -> dict[str, dict[str, None]]:
        """The members of each group, in order."""
        groups: dict[str, dict[str, None]] = {}
        for steps in (name.split("/") for name in self._arrays):
            for depth, step in enumerate(steps):
                groups.setdefault("/".join(steps[:depth]), {})[step] = None
        return groups

    def _metadata(self, node: str) -> dict[str, Any] | None:
        catalog = self._catalog
        if node in self._arrays:
            video, kind = self._array(node)
            shape = kind.axes.values()
            grid = {"chunk_shape": [kind.chunk, *shape]}
            return {
                "node_type": "array",
                "shape": [video.num_frames, *shape],
                "data_type": kind.dtype,
                "chunk_grid": {"name": "regular", "configuration": grid},
                "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
                "fill_value": 0,
                "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}],
                "dimension_names": ["frame", *kind.axes],
                "attributes": {"label": video.label},
            }
        if node:
            return {"node_type": "group"} if node in self._groups else None
        camera = dataclasses.asdict(catalog.spec.source_camera())
        facts = {"classes": catalog.class_names, "camera": camera, "unit_mm": catalog.spec.unit_mm}
        return {"node_type": "group", "attributes": facts}

    def _chunks(self, node: str) -> Sequence[str]:
        if node not in self._arrays:
            return []
        video, kind = self._array(node)
        return [f"c.{at}" + ".0" * len(kind.axes) for at in range(video.num_frames // kind.chunk)]

    def _read(self, key: str) -> bytes | None:
        """Damage raises an error. Zarr would take None for a frame of zeros."""
        node, _, leaf = key.rpartition("/")
        if leaf == METADATA and (metadata := self._metadata(node)):
            return json.dumps({"zarr_format": 3, **metadata}).encode()
        if leaf not in self._chunks(node):
            return None
        return self._array(node)[1].read(int(leaf.split(".")[1])).tobytes()

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        data = await asyncio.get_running_loop().run_in_executor(None, self._read, key)
        if data is None:
            return None
        if isinstance(byte_range, RangeByteRequest):
            data = data[byte_range.start : byte_range.end]
        elif isinstance(byte_range, OffsetByteRequest):
            data = data[byte_range.offset :]
        elif byte_range is not None:
            data = data[max(len(data) - byte_range.suffix, 0) :]
        return prototype.buffer.from_bytes(data)

    async def get_partial_values(self, prototype: Any, key_ranges: Iterable[Any]) -> Any:
        return [await self.get(key, prototype, byte_range) for key, byte_range in key_ranges]

    async def exists(self, key: str) -> bool:
        node, _, leaf = key.rpartition("/")
        return bool(self._metadata(node)) if leaf == METADATA else leaf in self._chunks(node)

    async def set(self, key: str, value: Any) -> NoReturn:
        await self.delete(key)

    async def set_partial_values(self, key_start_values: Any) -> NoReturn:
        """Older zarr asks for this method."""
        await self.delete("")

    async def delete(self, key: str) -> NoReturn:
        raise StoreError(f"{self._path} is read-only through as_zarr().")

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        node = prefix.strip("/")
        if node in self._arrays or node in self._groups:
            for leaf in (METADATA, *self._chunks(node), *self._groups.get(node, ())):
                yield leaf

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for node in dict.fromkeys([*self._groups, *self._arrays]):
            folder = node + "/" if node else ""
            if folder.startswith(prefix) or prefix.startswith(folder):
                for leaf in (METADATA, *self._chunks(node)):
                    if (folder + leaf).startswith(prefix):
                        yield folder + leaf

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")


def open_view(catalog: Catalog) -> zarr.Group:
    if catalog.spec.xyz:
        raise StoreError(f"{catalog.path} is an xyz store, and as_zarr() needs depth.")
    for name in catalog.names:
        if "\\" in name or {"", ".", "..", METADATA} & set(name.split("/")):
            raise StoreError(f"{catalog.path} has the video {name!r}. Zarr allows no such name.")
    store = DepthStore(catalog.path, _content_of(catalog), catalog.access, catalog)
    if both := [group for group in store._groups if group in catalog]:
        raise StoreError(
            f"{catalog.path} has the video {both[0]!r}, and videos whose names begin with "
            f"'{both[0]}/'. In Zarr, an array cannot also be a group."
        )
    return zarr.open_group(store, mode="r", zarr_format=3, use_consolidated=False)
