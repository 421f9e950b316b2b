"""What each kind of server is asked, and what that costs the program."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
import urllib.parse
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import ntukit
from ntukit._store.files import clients

from helpers import digest, zip_folder
from servers import web_server

aiohttp = pytest.importorskip("aiohttp.web")
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX's limits and signals")


def epoch(store, config):
    return digest(ntukit.DataLoader(ntukit.ClipDataset(ntukit.ClipSampler(store, config)), 16))


def depth_on_threads(store, count):
    names = (store.names * count)[:count]
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda name: store[name].depth(0).tobytes(), names))


def test_no_compression_is_asked_for(web, store, config):
    async def record(request, handler):
        asked.add(request.headers.get("Accept-Encoding"))
        return await handler(request)

    asked, web.fault = set(), record
    assert (epoch(web.store_url, config), asked) == (epoch(store, config), {"identity"})


@pytest.mark.parametrize("redirected", [False, True])
def test_a_signed_url_is_sent_as_it_was_given(web, store, config, tmp_path, redirected):
    archive = zip_folder(store.path, tmp_path / "ntu.zip")
    signed = "/o/a%2Fb%7E?Date=20%3A30&key=a%2Fb+c%20d%3d&flag&x=1&x=2"

    async def guard(request, handler):
        if request.path == "/link":
            return aiohttp.Response(status=302, headers={"Location": signed})
        is_signed = (request.method, request.raw_path) == ("GET", signed)
        return aiohttp.FileResponse(archive) if is_signed else aiohttp.Response(status=403)

    web.fault = guard
    assert epoch(web.url + ("/link" if redirected else signed), config) == epoch(store, config)


def test_a_url_may_hold_spaces_and_any_letters(web, own_store):
    own_store.path.rename(own_store.path.with_name("my 数据"))
    for name in ("my 数据", urllib.parse.quote("my 数据")):
        assert ntukit.open_store(f"{web.url}/{name}").names == own_store.names


@pytest.mark.parametrize("exempt", ["", "127.0.0.1"])
def test_the_environments_proxy_is_used(web, own_store, monkeypatch, exempt):
    with web_server(own_store.path.parent) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", exempt)
        monkeypatch.delenv("NO_PROXY", raising=False)
        assert ntukit.open_store(web.store_url).names == own_store.names
    assert (bool(proxy.requests), bool(web.requests)) == (not exempt, bool(exempt))


@pytest.mark.parametrize("kind", ["sftp", "hub"])
def test_nothing_is_read_ahead(request, store, config, kind):
    server = request.getfixturevalue(kind)
    epoch(ntukit.open_store(*server.place), config)
    assert server.sent < sum(
        path.stat().st_size for path in store.path.rglob("*") if path.is_file()
    )


@pytest.mark.parametrize("kind", ["ftp", "sftp"])
def test_threads_take_turns_on_a_single_connection(request, store, kind):
    other = ntukit.open_store(*request.getfixturevalue(kind).place)
    assert depth_on_threads(other, 8) == depth_on_threads(store, 8)


def test_a_fault_of_ftp_is_no_damage(ftp, store, config, pauses):
    other, ftp.is_busy = ntukit.open_store(*ftp.place), True
    with pytest.raises(ntukit.StoreError, match=r"425 No connection.*may be sound"):
        epoch(other, config)
    ftp.is_busy = False
    assert epoch(other, config) == epoch(store, config)


def test_sftp_connects_again_and_gives_up_a_silent_server(sftp, store, pauses, monkeypatch):
    video = ntukit.open_store(*sftp.place)[store.names[0]]
    sftp.sessions[0].close()
    assert (video.depth(0) == store[video.name].depth(0)).all()
    monkeypatch.setattr(clients, "_SILENCE_S", 0.1)
    sftp.sessions[-1].close()
    sftp.is_awake.clear()
    with pytest.raises(ntukit.StoreError, match="may be sound"):
        video.depth(0)


def test_a_private_dataset_of_hugging_face_asks_for_credentials(hub):
    with pytest.raises(ntukit.StoreError, match="access was refused"):
        ntukit.open_store("hf://datasets/lab/private/ntu.zarr", hub.options)


@pytest.mark.parametrize("scheme", ["http", "s3"])
def test_32_requests_are_under_way_at_once(web, own_store, scheme):
    """A web server will do for S3, with the store's folder as the bucket."""

    async def hold(request, handler):
        for _ in range(1000):
            if web.most_at_once < 32:
                await asyncio.sleep(0.01)
        web.fault = None
        return await handler(request)

    place = web.place
    if scheme == "s3":
        pytest.importorskip("s3fs")
        place = f"s3://{own_store.path.name}", {"anon": True, "endpoint_url": web.url}
    other = ntukit.open_store(*place)
    web.fault = hold
    assert depth_on_threads(other, 40) == depth_on_threads(own_store, 40)
    assert web.most_at_once == 32


@pytest.mark.parametrize("elsewhere", ["web", "s3", "ftp", "sftp"], indirect=True)
def test_close_lets_go_of_the_connections(elsewhere, config):
    def sockets():
        return {s.laddr for s in psutil.Process().net_connections() if s.raddr[1:] == (port,)}

    url, options = elsewhere
    port = urllib.parse.urlsplit((options or {}).get("endpoint_url", url)).port
    before = sockets()
    with ntukit.open_store(url, options) as store:
        epoch(store, config)
        assert sockets() - before
    assert not sockets() - before


MANY_STORES = """
import resource, sys, psutil, ntukit
from concurrent.futures import ThreadPoolExecutor
resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
stores = [ntukit.open_store(sys.argv[1]) for _ in range(8)]
for store in stores * 2:
    with ThreadPoolExecutor(len(store)) as pool:
        list(pool.map(lambda name: store[name].depth(0), store))
    print(len(psutil.Process().net_connections()))
"""


@posix_only
def test_sockets_count_among_the_open_files(web):
    printed = subprocess.check_output([sys.executable, "-c", MANY_STORES, web.store_url])
    assert 8 <= max(map(int, printed.split())) <= 128 // 4


STALLED = """
import ast, sys, ntukit
from concurrent.futures import ThreadPoolExecutor, wait
store = ntukit.open_store(sys.argv[1], ast.literal_eval(sys.argv[2]))
print("open", flush=True), input()
pool = ThreadPoolExecutor(2)
reads = [pool.submit(store[name].depth, 0) for name in store.names * 20]
print("reading", flush=True)
while wait(reads[:1], 0.1).not_done:  # An endless wait misses a signal that comes as it begins.
    pass
reads[0].result()
"""


@posix_only
@pytest.mark.parametrize("stall", ["silence", "a pause", "sftp"])
def test_ctrl_c_ends_a_program_whose_server_has_stalled(request, stall):
    async def stalled(request, handler):
        while stall == "silence" and not is_over.is_set():
            await asyncio.sleep(0.05)
        return aiohttp.Response(status=503, headers={"Retry-After": "500"})

    server, is_over = (
        request.getfixturevalue("sftp" if stall == "sftp" else "web"),
        threading.Event(),
    )
    command = [sys.executable, "-c", STALLED, server.place[0], repr(server.place[1])]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as program:
        try:
            assert program.stdout.readline() == "open\n"
            server.fault = stalled
            if stall == "sftp":
                server.is_awake.clear()
            print(file=program.stdin, flush=True)
            assert program.stdout.readline() == "reading\n"
            program.send_signal(signal.SIGINT)
            assert program.wait(50) == -signal.SIGINT  # The reads would last for hours.
        finally:
            is_over.set()
            program.kill()
