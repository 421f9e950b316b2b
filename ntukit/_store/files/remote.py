"""Files behind a URL, through fsspec. A failure of the network is never called damage."""

from __future__ import annotations

import base64
import errno
import gc
import os
import sys
import time
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import parse_qsl, unquote, urlsplit

import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.errors import MissingExtraError, NtukitError, StoreError
from ntukit._core.urls import shown
from ntukit._store.files.credentials import Access, secrets_of
from ntukit._store.files.damage import PAUSES_S
from ntukit._store.files.file import File
from ntukit._store.files.paths import Volume

REQUESTS_AT_ONCE = 32
_SILENCE_S = 60
_Result = TypeVar("_Result")
_WEB = ("http://", "https://")
_NO_RANGES = (
    "the server ignores Range requests, or sent another page",
    "Use one that honours them, such as nginx.",
)
_CREDENTIALS = "Check the credentials, in storage_options or in the environment."
_NETWORK = "The store itself may be sound. Check the server and the network."


def _forget_the_parents_loop() -> None:
    """Its thread is gone. The fsspec for Python 3.8 would wait for it for ever."""
    if reset := getattr(sys.modules.get("fsspec.asyn"), "reset_lock", None):
        reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_the_parents_loop)


class _ShortReplyError(Exception):
    def __init__(self, got: int, wanted: int) -> None:
        super().__init__(f"the server's reply was short: {got:,} of {wanted:,} bytes")


class Remote(Volume):
    is_remote = True

    def __init__(self, url: str, access: str | None) -> None:
        self._url, self._access = url.rstrip("/"), access and Access(access)
        self._honours_range = not url.startswith(_WEB)  # as far as is known
        # A forked child must neither use its parent's connections, nor close them.
        self._by_process: dict[int, tuple[Any, str]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Remote, (self._url, self._access)

    def __str__(self) -> str:
        return self._url

    def close(self) -> None:
        if self._by_process.pop(os.getpid(), None):
            gc.collect()  # fsspec has no `close`. Its sessions end when it is collected.

    def _connect(self) -> tuple[Any, str]:
        import fsspec

        secrets = secrets_of(self._url, self._access)
        try:
            url, options = _for_web(*secrets) if self._url.startswith(_WEB) else secrets
            system, root = fsspec.core.url_to_fs(url, **{"skip_instance_cache": True, **options})
        except ImportError as error:
            module = getattr(error.__cause__ or error, "name", None) or "fsspec[full]"
            package = "fsspec[http]" if module in ("aiohttp", "requests", "yarl") else module
            raise MissingExtraError(
                f'{self} needs a back end for fsspec: pip install "{package}" ({error}).'
            ) from None
        except Exception as error:
            cause = secrets.scrub(f"{type(error).__name__}: {error}")
            raise StoreError(f"{self} cannot be opened: {cause}.") from None
        return system, root.rstrip("/")

    def _ask(self, key: str, request: Callable[[Any, str], _Result]) -> _Result:
        """It tries again, unless the back end has done so or the answer would be the same."""
        if (connection := self._by_process.get(os.getpid())) is None:
            connection = self._by_process.setdefault(os.getpid(), self._connect())
        system, root = connection
        for pause_s in (*PAUSES_S, None):
            try:
                return request(system, f"{root}/{key}".rstrip("/") if root else key)
            except NtukitError:
                raise
            except Exception as error:
                cause, way_out = self._explain(error)
                was_retried = hasattr(system, "retries") and not isinstance(error, _ShortReplyError)
            if pause_s is None or was_retried or way_out != _NETWORK:
                break
            time.sleep(pause_s)
        if not way_out:
            raise FileNotFoundError(errno.ENOENT, cause)
        raise StoreError(f"{f'{self}/{key}'.rstrip('/')} cannot be read: {cause}. {way_out}")

    def _explain(self, error: BaseException) -> tuple[str, str]:
        """The cause, and the way out. A file that does not exist has none."""
        if isinstance(error, FileNotFoundError) and any(each in self._url for each in _WEB):
            error = error.__cause__ or error  # fsspec calls any failed request for a size that.
        status, scrub = getattr(error, "status", None), secrets_of(self._url, self._access).scrub
        text = scrub(f"HTTP {status} {getattr(error, 'message', '')}" if status else str(error))
        if status in (404, 410) or isinstance(error, (FileNotFoundError, NotADirectoryError)):
            return "the server has no such file", ""
        is_refused = isinstance(error, PermissionError) or "Credential" in type(error).__name__
        if is_refused or status in (401, 403):
            return f"access was refused ({text})", _CREDENTIALS
        if isinstance(error, ValueError) and "range requests" in text:
            return _NO_RANGES
        if status or isinstance(error, _ShortReplyError):
            return text, _NETWORK
        return f"the request failed ({type(error).__name__}: {text})", _NETWORK

    def size(self, key: str) -> int | None:
        return self._ask(key, lambda system, path: system.size(path))  # type: ignore[no-any-return]

    def _range(self, system: Any, path: str, start: int, stop: int) -> bytes:
        if self._honours_range:
            try:
                return bytes(system.cat_file(path, start=start, end=stop))
            except Exception as error:
                if getattr(error, "status", None) == 416 or "InvalidRange" in str(error.__cause__):
                    return b""  # The file ends sooner.
                raise
        # This is slower, but does not download all of a file from a server that ignores Range.
        with system.open(path, size=stop, cache_type="none") as file:
            file.seek(start)
            data = bytes(file.read(stop - start))
        self._honours_range = start > 0
        return data

    def read(self, key: str, start: int, stop: int) -> bytes:
        """It is short only at the file's end."""

        def request(system: Any, path: str) -> bytes:
            data = self._range(system, path, start, stop)
            if len(data) > stop - start:
                raise ValueError("no range requests")
            if len(data) < stop - start and start + len(data) < (system.size(path) or 0):
                raise _ShortReplyError(len(data), stop - start)
            return data

        return self._ask(key, request) if start < stop else b""

    def read_bytes(self, key: str) -> bytes:
        size = self.size(key) or 0

        def request(system: Any, path: str) -> bytes:
            data = bytes(system.cat_file(path))
            if len(data) < size and len(data) < (now := system.size(path)):
                raise _ShortReplyError(len(data), now)
            if data.lstrip().startswith(b"<"):  # No file of a store begins so.
                raise PermissionError("the server sent a web page, perhaps to sign in")
            return data

        return self._ask(key, request)

    def exists(self, key: str) -> bool:
        """It asks for a byte, because the answer to a HEAD request gives no cause."""
        try:
            self._ask(key, lambda system, path: self._range(system, path, 0, 1))
        except FileNotFoundError:
            return False
        return True

    def open(self, key: str) -> File:
        return _RemoteFile(self, key)


def _for_web(url: str, options: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Move a URL's secrets into the options: fsspec logs URLs, and keys go before the query."""
    from aiohttp import ClientTimeout

    parts, options = urlsplit(url), dict(options)
    if "timeout" not in options.get("client_kwargs", ()):  # aiohttp's own limits a whole download.
        options.setdefault("timeout", ClientTimeout(sock_connect=_SILENCE_S, sock_read=_SILENCE_S))
    if parts.username or parts.password:
        login = unquote(f"{parts.username}:{parts.password or ''}").encode()
        header = {"Authorization": f"Basic {base64.b64encode(login).decode()}"}
        options["headers"] = {**options.get("headers", {}), **header}
    if parts.query:
        options["params"] = {**dict(parse_qsl(parts.query, True)), **options.get("params", {})}
    return shown(url), options


class _RemoteFile(File):
    def __init__(self, volume: Remote, key: str) -> None:
        self._volume, self._key = volume, key

    @property
    def size(self) -> int:  # type: ignore[override]
        if (size := self._volume.size(self._key)) is None:
            raise StoreError(f"{self._volume} cannot be read: the server tells no file's size.")
        return size

    def read_into(self, offset: int, out: Array) -> int:
        data = self._volume.read(self._key, offset, offset + len(out))
        out[: len(data)] = np.frombuffer(data, np.uint8)
        return len(data)

    def may_have_changed(self) -> bool:
        return True
