"""A network's faults are retried or named. None is called damage, and none changes a sample."""

import asyncio
import email.utils
import gzip
import itertools
import shutil
import time

import numpy as np
import pytest

import ntukit
from ntukit._store.files import clients

from helpers import NTU, assert_same_array, cli, digest, flip, name, store_of, stream_file, video
from servers import web_server

aiohttp = pytest.importorskip("aiohttp.web")


def epoch(store, config):
    dataset = ntukit.ClipDataset(ntukit.ClipSampler(store, config))
    return digest(ntukit.DataLoader(dataset, 16))


def body_for(request, folder):
    return (folder / request.path[1:]).read_bytes()[request.http_range]


async def dropped(request, folder):
    request.transport.abort()
    return aiohttp.Response()


async def cut_off(request, folder):
    body = body_for(request, folder)
    response = aiohttp.StreamResponse(status=206, headers={"Content-Length": str(len(body))})
    await response.prepare(request)
    await response.write(body[: len(body) // 2])
    request.transport.close()
    return response


async def short(request, folder):
    return aiohttp.Response(status=206, body=body_for(request, folder)[:-1])


async def no_ranges(request, folder):
    return aiohttp.Response(body=(folder / request.path[1:]).read_bytes())


async def compressed(request, folder):
    body, headers = gzip.compress(body_for(request, folder)), {"Content-Encoding": "gzip"}
    return aiohttp.Response(status=206, body=body, headers=headers)


def status(number, headers=None):
    async def answer(request, folder):
        return aiohttp.Response(status=number, headers=headers)

    return answer


PASSING = {
    "Server disconnected|Connection reset": dropped,
    "payload is not completed": cut_off,
    "reply was short": short,
    "HTTP 503": status(503),
}
LASTING = {"compresses": compressed, "ignores Range": no_ranges, r"refused \(HTTP 403": status(403)}


@pytest.fixture
def harm(web, own_store, pauses):
    """`harm(fault, when)` makes the server fail those requests."""

    def install(fault, when):
        async def answer(request, handler):
            is_sound = request.method == "HEAD" and fault in (short, cut_off, no_ranges)
            exists = (own_store.path.parent / request.path[1:]).is_file()
            if exists and not is_sound and when(request):
                return await fault(request, own_store.path.parent)
            return await handler(request)

        web.fault = answer

    return install


@pytest.mark.parametrize("cause", PASSING)
def test_a_passing_fault_changes_nothing(web, harm, store, config, cause):
    turns = {}

    def every_other(request):
        key = request.path, request.headers.get("Range")
        return next(turns.setdefault(key, itertools.cycle([True, False])))

    harm(PASSING[cause], every_other)
    assert epoch(web.store_url, config) == epoch(store, config)
    assert cli("verify", web.store_url, "--workers", 1).status == 0


@pytest.mark.parametrize("moment", ["opening", "loading parts", "reading"])
@pytest.mark.parametrize(("cause", "fault"), [*PASSING.items(), *LASTING.items()])
def test_a_lasting_fault_is_named_and_is_no_damage(web, harm, store, config, cause, fault, moment):
    place = web.store_url if moment == "opening" else ntukit.open_store(web.store_url)
    if moment == "reading":
        epoch(place, config)
    harm(fault, lambda _: True)
    with pytest.raises(ntukit.StoreError, match=cause) as caught:
        epoch(place, config)
    assert (web.store_url in str(caught.value), "damaged" in str(caught.value)) == (True, False)
    report = cli("verify", web.store_url, "--workers", 1)
    assert (report.status, "damaged" in report.out + report.err) == (1, False)
    web.fault = None
    assert epoch(place, config) == epoch(store, config)


def test_a_refusal_is_not_tried_again(web, harm):
    other = ntukit.open_store(web.store_url)
    harm(status(401), lambda _: True)
    web.requests.clear()
    with pytest.raises(ntukit.StoreError, match="Check the credentials"):
        other[other.names[0]].depth(0)
    assert len(web.requests) == 1
    with pytest.raises(ntukit.StoreError, match="Check the credentials"):
        ntukit.open_store(web.store_url)


@pytest.mark.parametrize(
    "form", [str, lambda s: email.utils.formatdate(time.time() + s, usegmt=True)]
)
def test_a_server_that_asks_for_pauses_gets_them(web, harm, store, pauses, capsys, form):
    refusals = iter([True] * 7)  # More than a fault would get.
    harm(status(429, {"Retry-After": form(60)}), lambda _: next(refusals, False))
    assert ntukit.open_store(web.store_url).names == store.names
    assert sum(pauses) == pytest.approx(7 * 60, rel=0.5)
    said = capsys.readouterr().err
    assert (said.count(f"Waiting for {web.store_url}"), "asks for a pause" in said) == (1, True)


@pytest.mark.parametrize(("asked_s", "slept_s"), [(250, 500), (3600, 0)])
def test_pauses_end_after_ten_minutes(web, harm, pauses, asked_s, slept_s):
    other = ntukit.open_store(web.store_url)
    harm(status(503, {"Retry-After": str(asked_s)}), lambda _: True)
    with pytest.raises(ntukit.StoreError, match=f"asks for a pause of {asked_s:,} s"):
        other[other.names[0]].depth(0)
    assert sum(pauses) == pytest.approx(slept_s)


def test_a_server_may_refuse_to_say_what_it_lacks(web, store):
    async def secretive(request, handler):
        return aiohttp.Response(status=403) if "/." in request.path else await handler(request)

    web.fault = secretive
    assert ntukit.open_store(web.store_url).names == store.names


def test_wrong_bytes_that_come_once_are_asked_for_again(web, harm, store, config):
    async def zeros(request, folder):
        return aiohttp.Response(status=206, body=bytes(len(body_for(request, folder))))

    other, first = ntukit.open_store(web.store_url), iter([True])
    harm(zeros, lambda request: request.http_range.start == 0 and next(first, False))
    assert epoch(other, config) == epoch(store, config)
    assert not list(first)


@pytest.mark.parametrize("kind", ["flipped", "cut", "deleted", "replaced"])
def test_real_damage_on_a_server_is_called_damage(web, own_store, config, kind):
    key, other = own_store.names[0], ntukit.open_store(web.store_url)
    path = stream_file(own_store, key)
    other[key].depth(0)
    {
        "flipped": lambda: flip(path, 99),
        "cut": lambda: path.write_bytes(path.read_bytes()[:999]),
        "deleted": path.unlink,
        "replaced": lambda: shutil.copy(stream_file(own_store, own_store.names[3]), path),
    }[kind]()
    for place in (other, web.store_url):
        with pytest.raises(ntukit.StoreError, match="is damaged or missing"):
            epoch(place, config)
    assert f"damaged: {key}" in cli("verify", web.store_url, "--workers", 1).out


def test_a_refused_key_of_s3_is_named(s3):
    with pytest.raises(ntukit.StoreError, match="access was refused") as caught:
        ntukit.open_store("s3://lab/ntu.zarr", {**s3, "secret": "another-secret"})
    assert "another-secret" not in str(caught.value)
    with pytest.raises(ntukit.StoreError, match="is no ntukit store"):
        ntukit.open_store("s3://lab/absent.zarr", s3)


def test_a_page_to_sign_in_is_no_damage(web):
    async def page(request, handler):
        return aiohttp.Response(text="<html>Sign in</html>")

    web.fault = page
    with pytest.raises(ntukit.StoreError, match="sent a web page, perhaps to sign in"):
        ntukit.open_store(web.store_url)


def test_a_page_that_comes_after_opening_is_no_damage(web, config, tmp_path):
    async def page(request, handler):
        return aiohttp.FileResponse(tmp_path / "login.html")  # It honours Range.

    (tmp_path / "login.html").write_text("<html>Sign in</html>")
    other, web.fault = ntukit.open_store(web.store_url), page
    with pytest.raises(ntukit.StoreError, match="sent a web page"):
        epoch(other, config)


def test_a_silent_server_is_given_up(web, harm, monkeypatch):
    async def silent(request, folder):
        await asyncio.sleep(0.3)
        return aiohttp.Response()

    monkeypatch.setattr(clients, "_SILENCE_S", 0.05)
    harm(silent, lambda _: True)
    with pytest.raises(ntukit.StoreError, match="Timeout"):
        ntukit.open_store(web.store_url)


def test_one_wrong_reply_for_a_stand_ins_video_is_tried_again(tmp_path):
    maps = video(0, 20, 20_000, NTU)
    maps[2] = np.where(maps[2], 60_000, 0)
    store, asked = store_of(tmp_path, {name(): maps}), []
    config = {"frames_per_clip": 4, "num_points": 8, "depth_range_mm": (0, 50_000)}

    async def answer(request, handler):
        asked.append(request)
        assert len(asked) < 200
        is_whole = "stream/c" in request.path and len(body_for(request, tmp_path)) > 0.9 * size
        if is_whole and request.method == "GET" and next(harms):
            return aiohttp.Response(status=206, body=bytes(len(body_for(request, tmp_path))))
        return await handler(request)

    size, harms = (
        stream_file(store, name()).stat().st_size,
        itertools.chain([1], itertools.repeat(0)),
    )
    with web_server(tmp_path) as server:
        server.fault = answer
        found = ntukit.ClipSampler(f"{server.url}/{store.path.name}", config).sample(0)
    assert not next(harms)
    assert_same_array(found, ntukit.ClipSampler(store, config).sample(0))
