"""Telling a damaged file of a store from one that the system failed to read."""

from __future__ import annotations

import errno
from collections.abc import Callable
from typing import TypeVar

from ntukit._core.errors import StoreError
from ntukit._store.files.paths import StorePath
from ntukit._store.files.waiting import with_retries

_Result = TypeVar("_Result")
_REPAIR = (
    "`ntukit verify` names the videos affected, and `ntukit preprocess` with their source "
    "repairs them."
)


class DamageError(StoreError):
    """A file is not as it was written, as opposed to one that the system cannot read just now."""


def damaged(path: object, cause: object, way_out: str = _REPAIR) -> StoreError:
    return DamageError(f"{path} is damaged or missing: {cause}. {way_out}")


def _unreadable(path: StorePath, error: OSError) -> StoreError:
    name = errno.errorcode.get(error.errno or 0, "an I/O error")
    way_out = "Check the disk or the mount."
    if error.errno == errno.EMFILE:
        way_out = "Raise `ulimit -n`."
    elif error.errno == errno.EIO:
        way_out += f" If this file alone stays unreadable, delete it. Then {_REPAIR}"
    return StoreError(
        f"{path} cannot be read: {error.strerror or error} ({name}). The file itself may be sound. "
        + way_out
    )


def exists(path: StorePath) -> bool:
    return retrying(path, path.exists)


def retrying(path: StorePath, read: Callable[[], _Result]) -> _Result:
    """Read again after a failure, as a USB disk or a network file system may need."""
    try:
        return with_retries(read, passing=(OSError,), doubtful=(FileNotFoundError, DamageError))
    except FileNotFoundError as error:
        raise damaged(path, error.strerror) from error
    except OSError as error:
        raise _unreadable(path, error) from error
