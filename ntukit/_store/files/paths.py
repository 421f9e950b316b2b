"""Where a file of a store lies: at a `Path`, or inside a zip or a server."""

from __future__ import annotations

import abc
import dataclasses
from pathlib import Path
from typing import Union

from ntukit._store.files.file import File, LocalFile


class Volume(abc.ABC):
    """Read-only files by key. Its `str` is free of secrets, and a pickle holds no connection."""

    @abc.abstractmethod
    def open(self, key: str) -> File: ...

    @abc.abstractmethod
    def read_bytes(self, key: str) -> bytes: ...

    @abc.abstractmethod
    def exists(self, key: str) -> bool: ...

    @abc.abstractmethod
    def close(self) -> None:
        """Let go of what is open. A later read opens it again."""


@dataclasses.dataclass(frozen=True)
class VolumePath:
    """A key of a volume, with the few methods of a `Path` that reading needs."""

    volume: Volume
    key: str = ""

    def __str__(self) -> str:
        return f"{self.volume}/{self.key}" if self.key else str(self.volume)

    __repr__ = __str__

    def joinpath(self, *steps: str) -> VolumePath:
        return VolumePath(self.volume, "/".join(filter(None, (self.key, *steps))))

    def __truediv__(self, step: str) -> VolumePath:
        return self.joinpath(step)

    def read_bytes(self) -> bytes:
        return self.volume.read_bytes(self.key)

    def exists(self) -> bool:
        return self.volume.exists(self.key)


StorePath = Union[Path, VolumePath]


def open_file(path: StorePath) -> File:
    return path.volume.open(path.key) if isinstance(path, VolumePath) else LocalFile(path)
