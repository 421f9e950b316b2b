"""A real web server on loopback, for the benchmark and the tests."""

from __future__ import annotations

import asyncio
import contextlib
import multiprocessing
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Awaitable, Callable

from aiohttp import web

Middleware = Callable[[Any, Any], Awaitable[Any]]


@contextlib.contextmanager
def serving(folder: Path, middleware: Middleware) -> Iterator[str]:
    """The folder's URL. The server lists no folder, and each request goes through `middleware`."""

    async def start() -> int:
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        return int(runner.addresses[0][1])

    @web.middleware
    async def through(request: Any, handler: Any) -> Any:
        return await middleware(request, handler)

    loop, app = asyncio.new_event_loop(), web.Application(middlewares=[through])
    app.router.add_static("/", folder)
    runner, thread = web.AppRunner(app, access_log=None), threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield f"http://127.0.0.1:{asyncio.run_coroutine_threadsafe(start(), loop).result()}"
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def _serve_late(folder: Path, delay_s: float, count: Any, pipe: Any) -> None:
    async def late(request: Any, handler: Any) -> Any:
        count.value += 1
        await asyncio.sleep(delay_s)
        path, wanted = folder / request.path[1:], request.http_range
        if wanted.start is None or not path.exists():
            return await handler(request)
        # The server shares the loader's cores, and aiohttp's own handler would take more of them.
        with path.open("rb", buffering=0) as file:
            file.seek(wanted.start)
            body = file.read(wanted.stop - wanted.start)
            sent = (
                f"bytes {wanted.start}-{wanted.start + len(body) - 1}/{file.seek(0, os.SEEK_END)}"
            )
        return web.Response(status=206, body=body, headers={"Content-Range": sent})

    with serving(folder, late) as url:
        pipe.send(url)
        pipe.recv()


@contextlib.contextmanager
def distant(folder: Path, delay_s: float) -> Iterator[tuple[str, Any]]:
    """The same in another process, with a delay. It also gives the count of requests."""
    context = multiprocessing.get_context("spawn")
    count, (ours, theirs) = context.Value("q", 0), context.Pipe()
    server = context.Process(target=_serve_late, args=(folder, delay_s, count, theirs))
    server.start()
    try:
        yield ours.recv(), count
    finally:
        ours.send(None)
        server.join()
