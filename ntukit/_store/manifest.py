"""The description of a store, kept in the attributes of its root group.

Each part carries the same description of itself alone, so a build can carry on from the parts
that it finds, and a damaged root can be written anew.
"""

from __future__ import annotations

import dataclasses
import functools
import json
import zlib
from pathlib import Path
from typing import Any, NamedTuple

from ntukit._core.errors import StoreError
from ntukit._datasets.own import TableRows
from ntukit._store.files.damage import damaged, exists, retrying
from ntukit._store.files.paths import StorePath
from ntukit._store.files.publish import publish_bytes
from ntukit._store.layout import METADATA
from ntukit._store.spec import Geometry, Settings, Spec

NEWEST_FORMAT = 2
PARTS, SKELETONS = "parts", "skeletons"
BUILD_FOLDER = ".ntukit-build"
PENDING = "pending.json"  # Lies in BUILD_FOLDER from a build's first write until it is complete.
MASKED, UNMASKED = "masked", "unmasked"  # NTU's two kinds of depth maps
# A part's lists that earlier releases did not write, and the item that their videos have.
_OPTIONAL_LISTS = {"origins": "", "drops_markers": False}


class FileForm(NamedTuple):
    """The array in a legacy file of clouds, apart from its values."""

    dtype: str  # of the coordinates, such as "float64"
    is_dense: bool = False  # One (T, P, 3) array, and not an array of T clouds.
    of_objects: bool = True  # The array's own dtype is `object`. Only a dense one can be plain.

    def __str__(self) -> str:
        return self.dtype + " dense" * self.is_dense + " objects" * self.of_objects

    @classmethod
    def of_origin(cls, origin: str) -> FileForm | None:
        dtype, *words = origin.split(" ")
        return cls(dtype, "dense" in words, "objects" in words) if "float" in dtype else None


@dataclasses.dataclass
class PartEntry:
    """A part's videos, in the order of its stream. The lists have one item per video."""

    name: str = ""
    stream_bytes: int = 0
    stored_bytes: int = 0
    videos: list[str] = dataclasses.field(default_factory=list)
    frames: list[int] = dataclasses.field(default_factory=list)
    points: list[int] = dataclasses.field(default_factory=list)
    checksums: list[int] = dataclasses.field(default_factory=list)
    source_bytes: list[int] = dataclasses.field(default_factory=list)
    origins: list[str] = dataclasses.field(default_factory=list)  # a FileForm, (UN)MASKED or ""
    drops_markers: list[bool] = dataclasses.field(default_factory=list)  # see `NoPoint`
    unknown: dict[str, Any] = dataclasses.field(default_factory=dict)  # see Manifest


@dataclasses.dataclass
class SkeletonEntry:
    """The same for a part of skeletons."""

    name: str = ""
    stored_bytes: int = 0
    videos: list[str] = dataclasses.field(default_factory=list)
    frames: list[int] = dataclasses.field(default_factory=list)
    actors: list[int] = dataclasses.field(default_factory=list)
    checksums: list[int] = dataclasses.field(default_factory=list)
    unknown: dict[str, Any] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass
class Manifest:
    spec: Spec
    parts: list[PartEntry]  # A video that stands in several parts is read from the last.
    missing: dict[str, str] = dataclasses.field(default_factory=dict)  # video or file: cause
    stamps: dict[str, list[str]] = dataclasses.field(default_factory=dict)  # in a part: see Copy
    rows: TableRows | None = None  # of a table's videos; a part has those of its own
    keys: dict[str, str] = dataclasses.field(default_factory=dict)  # video: its --key
    # Entries of a later release. They change nothing that this one reads, or the version would
    # be higher, and an append keeps them.
    unknown: dict[str, Any] = dataclasses.field(default_factory=dict)
    skeletons: list[SkeletonEntry] = dataclasses.field(default_factory=list)  # like `parts`
    invalid: dict[str, float] = dataclasses.field(default_factory=dict)  # video: its --invalid

    @property
    def is_of_a_part(self) -> bool:
        return not all(each.name for entries in (self.parts, self.skeletons) for each in entries)

    @property
    def missing_rows(self) -> dict[str, dict[str, Any]]:
        """The table's rows of the videos that failed to build."""
        rows = self.rows.videos if self.rows else {}
        return {name: rows[name] for name in self.missing if name in rows}

    def file_form(self, name: str) -> FileForm | None:
        """None if the video came from no file of clouds, or if its build recorded no form."""
        return FileForm.of_origin(self._origins.get(name, ""))

    @functools.cached_property
    def _origins(self) -> dict[str, str]:
        return {name: x for part in self.parts for name, x in zip(part.videos, part.origins)}


def _keys(kind: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(kind) if field.name != "unknown"]


def _as_json(entries: list[Any]) -> list[dict[str, Any]]:
    """An optional list whose items are all the same is written as that one item."""
    items = [{**{key: getattr(e, key) for key in _keys(e)}, **e.unknown} for e in entries]
    for item in items:
        for key, default in _OPTIONAL_LISTS.items():
            values = item.pop(key, [])
            if set(values) - {default}:
                item[key] = values if len(set(values)) > 1 else values[0]
    return items


def _as_entries(kind: Any, items: list[dict[str, Any]]) -> list[Any]:
    for item in items if kind is PartEntry else ():
        for key, default in _OPTIONAL_LISTS.items():
            value = item.get(key, default)
            item[key] = value if isinstance(value, list) else [value] * len(item["videos"])
    return [kind(**{key: item.pop(key) for key in _keys(kind)}, unknown=item) for item in items]


def _checksum(body: Any) -> int:
    return zlib.crc32(json.dumps(body, sort_keys=True, separators=(",", ":")).encode())


def group_metadata(**attributes: Any) -> bytes:
    group = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    return json.dumps(group, separators=(",", ":")).encode()


def write_manifest(manifest: Manifest, group: Path, scratch: Path) -> None:
    spec = manifest.spec
    body: dict[str, Any] = {
        "format_version": spec.format_version,
        "settings": spec.settings._asdict(),
        "geometry": spec.geometry._asdict() if spec.geometry else None,
        "parts": _as_json(manifest.parts),
        "missing": manifest.missing,
        "stamps": manifest.stamps,
        **manifest.unknown,
    }
    if manifest.keys:
        body["keys"] = manifest.keys
    if manifest.invalid:
        body["invalid"] = manifest.invalid
    if manifest.skeletons:
        body["skeletons"] = _as_json(manifest.skeletons)
    if spec.format_version > 1:
        body.update(
            dataset=spec.dataset_key,
            intrinsics=spec.intrinsics,
            depth_unit_mm=spec.depth_unit_mm,
            table=manifest.rows and vars(manifest.rows),
        )
    publish_bytes(group_metadata(ntukit=body, crc32=_checksum(body)), group / METADATA, scratch)


def _damaged(path: StorePath, cause: object) -> StoreError:
    return damaged(path, cause, "`ntukit preprocess` with the store's sources writes it anew.")


def read_manifest(group: StorePath) -> Manifest:
    path = group / METADATA
    if not exists(path):
        raise _damaged(path, "there is no such file")
    try:
        metadata = json.loads(retrying(path, path.read_bytes))
        attributes = metadata["attributes"]
        body = attributes["ntukit"]
        if (metadata["zarr_format"], metadata["node_type"]) != (3, "group"):
            raise _damaged(path, "it describes no Zarr v3 group")
        if attributes["crc32"] != _checksum(body):  # First, since damage may hit the version.
            raise _damaged(path, "it fails its checksum")
        if body["format_version"] > NEWEST_FORMAT:
            raise StoreError(  # It is no damage, so nothing tries to repair it.
                f"{group} has format version {body['format_version']}, which is newer than the "
                f"version {NEWEST_FORMAT} that this ntukit reads. Upgrade ntukit."
            )
        manifest = _parse(body)
    except (ValueError, KeyError, TypeError) as error:
        raise _damaged(path, "it is no ntukit manifest") from error
    if unknown := manifest.spec.unknown_word():
        raise StoreError(f"{group} has {unknown}, which this ntukit does not know. Upgrade ntukit.")
    return manifest


def _parse(body: dict[str, Any]) -> Manifest:
    """Take out the entries that this release knows, and keep what is left."""
    geometry, rows = body.pop("geometry"), None
    spec = Spec(Settings(**body.pop("settings")), geometry and Geometry(**geometry))
    if body.pop("format_version") > 1:
        intrinsics, table = body.pop("intrinsics"), body.pop("table")
        spec = spec._replace(
            dataset_key=body.pop("dataset"),
            intrinsics=intrinsics and tuple(intrinsics),
            depth_unit_mm=body.pop("depth_unit_mm"),
        )
        rows = table and TableRows(**table)
    return Manifest(
        spec=spec,
        rows=rows,
        keys=body.pop("keys", {}),
        invalid=body.pop("invalid", {}),
        parts=_as_entries(PartEntry, body.pop("parts")),
        skeletons=_as_entries(SkeletonEntry, body.pop("skeletons", [])),
        missing=body.pop("missing"),
        stamps=body.pop("stamps"),
        unknown=body,
    )
