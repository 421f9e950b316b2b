"""How each kind of server is asked for a file's size and for some of its bytes, once.

A client belongs to one process, serves any number of threads, and connects at its first request.
"""

from __future__ import annotations

import abc
import asyncio
import base64
import concurrent.futures
import contextlib
import email.utils
import ftplib
import gc
import os
import re
import sys
import threading
import time
import urllib.request
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from typing import Any, TypeVar
from urllib.parse import quote, unquote, urlsplit

from ntukit._store.files.credentials import Secrets
from ntukit._store.files.file import most_kept
from ntukit._store.files.waiting import on_daemon_thread, result_of

_Result = TypeVar("_Result")
_MOST_REQUESTS = 32
_SILENCE_S = 60
_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+)")
_FTP_ABSENT = re.compile(r"550(?!.*(denied|permission|privilege))", re.IGNORECASE)


class RequestError(Exception):
    """Its text is the cause, and may hold secrets."""

    way_out = "Check the URL and storage_options."


class AbsentError(RequestError):
    """The server has no such file."""


class RefusedError(RequestError):
    way_out = "Check the credentials, in storage_options or in the environment."


class RangeError(RequestError):
    way_out = "Use a server that sends a range of a file as it is, such as nginx."


class PassingError(RequestError):
    """Another try may succeed. The server may have asked for a pause before that."""

    way_out = "The store itself may be sound. Check the server and the network."

    def __init__(self, cause: str, pause_s: float | None = None) -> None:
        super().__init__(cause)
        self.pause_s = pause_s


WEB_PAGE = "the server sent a web page, perhaps to sign in"
NO_RANGES = "the server ignores Range requests"
_NO_SIZE = "the server tells no file's size"


def is_web_page(beginning: bytes) -> bool:
    return beginning.lstrip().startswith(b"<")  # No file of a store begins so.


def _error_for_status(status: int, reason: str, headers: Mapping[str, str]) -> RequestError:
    cause, asked = f"HTTP {status} {reason}".strip(), headers.get("Retry-After", "").strip()
    if status in (404, 410):
        return AbsentError(cause)
    if status in (401, 403, 407):
        return RefusedError(f"access was refused ({cause})")
    if asked.isdecimal():
        pause_s = float(asked)
    elif date := email.utils.parsedate_tz(asked):
        pause_s = email.utils.mktime_tz(date) - time.time()
    else:
        return PassingError(cause)
    pause_s = max(pause_s, 1)
    return PassingError(f"the server asks for a pause of {pause_s:,.0f} s ({cause})", pause_s)


def as_request_error(error: Exception) -> RequestError:
    """What an error of any library means."""
    if isinstance(error, RequestError):
        return error
    # Hugging Face's back end calls a 401 "not found", so its reply comes first.
    reply: Any = getattr(error.__cause__ or error, "response", None)
    if hasattr(reply, "status_code"):
        return _error_for_status(reply.status_code, "", reply.headers)
    if isinstance(error, (FileNotFoundError, NotADirectoryError)):
        return AbsentError(error)
    kind, text = type(error).__name__, str(error)
    if isinstance(error, ftplib.error_perm) and _FTP_ABSENT.match(text):
        return AbsentError(text)
    is_refusal = isinstance(error, (PermissionError, ftplib.error_perm))
    if is_refusal or "Credential" in kind or "Authentication" in kind:
        return RefusedError(f"access was refused ({text})")
    if isinstance(error, (TypeError, ValueError)):
        return RequestError(f"{kind}: {text}")
    return PassingError(f"the request failed ({kind}: {text})")


class Client(abc.ABC):
    """A key is a file's path below the store's URL, or empty for the URL itself."""

    readers: int  # how many of its requests can be under way at once

    @abc.abstractmethod
    def size(self, key: str) -> int: ...

    @abc.abstractmethod
    def read(self, key: str, start: int, stop: int) -> bytes: ...

    @abc.abstractmethod
    def is_file(self) -> bool:
        """Whether the URL itself is that of a file, and not of a folder."""

    @abc.abstractmethod
    def close(self) -> None: ...


def _most_requests() -> int:
    """Each takes a socket, which counts as an open file."""
    return min(_MOST_REQUESTS, most_kept() // 4)


def _forget_the_parents_loop() -> None:
    """Its thread is gone. The fsspec for Python 3.8 would wait for it for ever."""
    if reset := getattr(sys.modules.get("fsspec.asyn"), "reset_lock", None):
        reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_the_parents_loop)


class _Web(Client):
    """fsspec sorts the options and runs the event loop, but makes no request.

    Its own requests log their URLs, take any failure for an absent file, and download all of a file
    from a server that ignores Range.
    """

    def __init__(self, kind: Any, secrets: Secrets) -> None:
        self.readers, self._url = _most_requests(), urlsplit(secrets.url)
        self._system = kind(**{**secrets.options, "skip_instance_cache": True})
        self._options = dict(self._system.kwargs)
        self._headers = {"Accept-Encoding": "identity", **self._options.pop("headers", {})}
        if self._url.username or self._url.password:
            login = unquote(f"{self._url.username}:{self._url.password or ''}").encode()
            self._headers["Authorization"] = f"Basic {base64.b64encode(login).decode()}"
        self._session: asyncio.Future[Any] | None = None
        self._urls: dict[str, Any] = {}  # by key

    async def _connect(self) -> Any:
        import aiohttp

        options = {
            "connector": aiohttp.TCPConnector(limit=self.readers),
            # aiohttp's own would limit the time of a whole download.
            "timeout": aiohttp.ClientTimeout(sock_connect=_SILENCE_S, sock_read=_SILENCE_S),
            "requote_redirect_url": False,  # It may be signed.
            # With this, each request searches the environment and the home folder.
            "trust_env": not urllib.request.getproxies().keys().isdisjoint({"http", "https"}),
        }
        return await self._system.get_client(**{**options, **self._system.client_kwargs})

    def _url_of(self, key: str) -> Any:
        """A signature is of the very characters, so only what no URL may hold is encoded."""
        from yarl import URL

        url = self._url
        server = URL(f"{url.scheme}://{url.netloc.rpartition('@')[2]}")
        path = f"{url.path.rstrip('/')}/{key}" if key else url.path
        rest = quote(f"{path}?{url.query}" if url.query else path, "%/?:@!$&'()*+,;=~[]|^{}")
        return URL(f"{server}{rest}", encoded=True)

    @contextlib.asynccontextmanager
    async def _reply(self, method: str, key: str, **more: str) -> AsyncIterator[Any]:
        self._session = self._session or asyncio.ensure_future(self._connect())
        session = await asyncio.shield(self._session)
        if key not in self._urls:
            self._urls[key] = self._url_of(key)
        options = {**self._options, "headers": {**self._headers, **more}}
        async with session.request(method, self._urls[key], **options) as reply:
            if reply.status >= 300 and reply.status != 416:  # That means: the file ends sooner.
                raise _error_for_status(reply.status, reply.reason or "", reply.headers)
            yield reply

    async def _range(self, key: str, start: int, stop: int) -> tuple[bytes, int | None]:
        """Those bytes, and the file's size if the server tells it."""
        async with self._reply("GET", key, Range=f"bytes={start}-{stop - 1}") as reply:
            if reply.status == 416:
                return b"", 0 if start == 0 else None
            if reply.status == 206:
                told = _CONTENT_RANGE.fullmatch(reply.headers.get("Content-Range", ""))
                first, size = map(int, told.groups()) if told else (start, None)
                is_ours = first == start
            else:  # All of the file will do, if it is no more than what was asked for.
                size = reply.content_length
                is_ours = start == 0 and size is not None and size <= stop
            if not is_ours:
                is_page = is_web_page(await reply.content.read(100))
                raise RefusedError(WEB_PAGE) if is_page else RangeError(NO_RANGES)
            if reply.headers.get("Content-Encoding", "identity") != "identity":
                raise RangeError("the server compresses its replies, though it is asked not to")
            return await reply.read(), size

    async def _size(self, key: str) -> int:
        """HEAD comes second, because a URL that is signed for GET refuses it."""
        _, size = await self._range(key, 0, 1)
        if size is None:
            async with self._reply("HEAD", key) as reply:
                size = reply.content_length
        if size is None:
            raise RangeError(_NO_SIZE)
        return int(size)

    async def _begins_as_a_zip(self) -> bool:
        async with self._reply("GET", "", Range="bytes=0-1") as reply:
            return bool(await reply.content.read(2) == b"PK")

    def _run(self, request: Coroutine[Any, Any, _Result]) -> _Result:
        return result_of(asyncio.run_coroutine_threadsafe(request, self._system.loop))

    def size(self, key: str) -> int:
        return self._run(self._size(key))

    def read(self, key: str, start: int, stop: int) -> bytes:
        return self._run(self._range(key, start, stop))[0]

    def is_file(self) -> bool:
        """A web server may answer for a folder too, with a list of its files."""
        return self._run(self._begins_as_a_zip())

    def close(self) -> None:
        async def end(session: Any) -> None:
            await (await session).close()

        if self._session is None:
            return
        ended = asyncio.run_coroutine_threadsafe(end(self._session), self._system.loop)
        try:
            asyncio.get_running_loop()  # A finaliser may run on the loop, and must not block it.
        except RuntimeError:
            concurrent.futures.wait([ended], timeout=2)


class _BackEnd(Client):
    """Any back end of fsspec."""

    def __init__(self, kind: Any, secrets: Secrets) -> None:
        self._secrets, self._is_async = secrets, kind.async_impl
        # Many of the others have one connection, which threads must not share.
        self.readers = _most_requests() if self._is_async or kind.protocol == "hf" else 1
        self._turns, self._lock = threading.Semaphore(self.readers), threading.Lock()
        self._connection: tuple[Any, str] | None = None

    def _connect(self, url: str, options: dict[str, Any]) -> tuple[Any, str]:
        """The file system, and the store's path in it."""
        from fsspec.core import url_to_fs

        parts = urlsplit(url)
        if parts.password:  # fsspec would not decode it, and may log a URL.
            login = {"username": unquote(parts.username or ""), "password": unquote(parts.password)}
            url = url.replace(parts.netloc, parts.netloc.rpartition("@")[2], 1)
            options = {**login, **options}
        system, root = url_to_fs(url, **{**options, "skip_instance_cache": True})
        return system, root

    def _run(self, key: str, request: Callable[[Any, str], _Result]) -> _Result:
        def in_turn() -> _Result:
            with self._turns:
                with self._lock:
                    self._connection = self._connection or self._connect(*self._secrets)
                    system, root = self._connection
                try:
                    return request(system, f"{root.rstrip('/')}/{key}" if key else root)
                except Exception as error:
                    if self.readers == 1 and isinstance(as_request_error(error), PassingError):
                        self.close()  # The next try needs a new connection.
                    raise

        return on_daemon_thread(in_turn)

    def size(self, key: str) -> int:
        size = self._run(key, lambda system, path: system.size(path))
        if size is None:
            raise RangeError(_NO_SIZE)
        return int(size)

    def read(self, key: str, start: int, stop: int) -> bytes:
        options: dict[str, Any] = {"start": start, "end": stop}
        if not self._is_async:
            options["cache_type"] = "none"  # Or it reads 5 MB ahead.
        return bytes(self._run(key, lambda system, path: system.cat_file(path, **options)))

    def is_file(self) -> bool:
        return bool(self._run("", lambda system, path: system.info(path)["type"] != "directory"))

    def close(self) -> None:
        if self._connection:
            self._connection = None
            gc.collect()  # fsspec has no `close`. Its sessions end when it is collected.


class _S3(_BackEnd):
    def _connect(self, url: str, options: dict[str, Any]) -> tuple[Any, str]:
        # botocore has ten connections, and its tries would multiply those of s3fs and ours.
        ours = {"max_pool_connections": self.readers, "retries": {"total_max_attempts": 1}}
        config = {**ours, **options.get("config_kwargs", {})}
        return super()._connect(url, {**options, "config_kwargs": config})

    def read(self, key: str, start: int, stop: int) -> bytes:
        try:
            return super().read(key, start, stop)
        except OSError as error:
            if "InvalidRange" in str(error.__cause__):
                return b""  # The file ends sooner.
            raise


class _Sftp(_BackEnd):
    def _connect(self, url: str, options: dict[str, Any]) -> tuple[Any, str]:
        system, root = super()._connect(url, {"timeout": _SILENCE_S, **options})
        system.ftp.get_channel().settimeout(_SILENCE_S)  # paramiko would wait for ever.
        return system, root

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection[0].client.close()


class _Ftp(_BackEnd):
    """fsspec only signs in. Its own reads go ahead, and take any failure for an absent file."""

    def _connect(self, url: str, options: dict[str, Any]) -> tuple[Any, str]:
        system, root = super()._connect(url, options)
        system.ftp.voidcmd("TYPE I")
        return system, root

    def size(self, key: str) -> int:
        return int(self._run(key, lambda system, path: system.ftp.size(path)))

    def read(self, key: str, start: int, stop: int) -> bytes:
        def retrieve(system: Any, path: str) -> bytes:
            if start >= system.ftp.size(path):
                return b""
            transfer = system.ftp.transfercmd(f"RETR {path}", start or None)
            with transfer, transfer.makefile("rb") as stream:
                data = stream.read(stop - start)
            with contextlib.suppress(ftplib.error_temp):  # It says that the transfer was cut off.
                system.ftp.voidresp()
            return bytes(data)

        return self._run(key, retrieve)

    def is_file(self) -> bool:
        return self.size("") > 0  # A folder has no size, and counts as absent.

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection[0].ftp.close()


_CLIENTS: dict[str, Callable[[Any, Secrets], Client]] = {
    "http": _Web,
    "https": _Web,
    "s3": _S3,
    "s3a": _S3,
    "sftp": _Sftp,
    "ssh": _Sftp,
    "ftp": _Ftp,
}


def client_for(secrets: Secrets) -> Client:
    from fsspec import get_filesystem_class

    scheme = urlsplit(secrets.url).scheme
    return _CLIENTS.get(scheme, _BackEnd)(get_filesystem_class(scheme), secrets)
