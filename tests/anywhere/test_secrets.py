"""Secrets reach the server and this process's children, and nothing else."""

import base64
import logging
import pickle
import subprocess
import sys
import traceback
from pathlib import Path

import pytest
import torch

import ntukit
from ntukit import compat
from ntukit._cli.main import main
from ntukit.compat.pstnet import NTU60Subject

from helpers import cli, digest
from servers import SECRET

aiohttp = pytest.importorskip("aiohttp.web")
LOGIN = base64.b64encode(f"ann:{SECRET}".encode()).decode()


@pytest.fixture(params=["option", "password", "query"])
def guarded(request, web):
    """A URL and its options, for a server that wants the secret."""

    async def guard(request, handler):
        proofs = {request.headers.get("Authorization"), request.query.get("token")}
        if proofs.isdisjoint({SECRET, f"Basic {LOGIN}"}):
            return aiohttp.Response(status=401)
        return await handler(request)

    web.fault = guard
    return {
        "option": (web.store_url, {"headers": {"Authorization": SECRET}}),
        "password": (web.store_url.replace("://", f"://ann:{SECRET}@"), None),
        "query": (f"{web.store_url}?token={SECRET}", None),
    }[request.param]


def assert_silent(*things):
    for thing in things:
        data = thing if isinstance(thing, bytes) else str(thing).encode()
        assert (SECRET.encode() in data, LOGIN.encode() in data) == (False, False)


def test_no_repr_pickle_log_or_error_holds_one(guarded, web, config, caplog, pauses):
    async def echo(request, handler):
        return aiohttp.Response(status=400, reason=f"{request.url} {SECRET}")

    caplog.set_level(logging.DEBUG)
    store = ntukit.open_store(*guarded)
    loader = ntukit.DataLoader(ntukit.ClipDataset(ntukit.ClipSampler(store, config)), 16)
    list(loader)
    assert store.path == web.store_url
    assert_silent(store, pickle.dumps(loader), loader.state_dict(), caplog.text)
    web.fault = echo
    with pytest.raises(ntukit.StoreError, match="HTTP 400") as caught:
        list(loader)
    assert_silent(*traceback.format_exception(caught.type, caught.value, None))


@pytest.mark.parametrize("guarded", ["password", "query"], indirect=True)
def test_the_commands_hide_them_and_hand_them_to_their_workers(guarded, source):
    results = [cli("info", guarded[0]), cli("verify", guarded[0], "--workers", 2)]
    results.append(cli("preprocess", source, "--out", guarded[0]))
    assert [result.status for result in results] == [0, 0, 1]
    assert_silent(results)


def test_a_spawned_worker_gets_them_and_a_pickle_does_not(s3, store, config):
    there, here = (
        ntukit.ClipDataset(ntukit.ClipSampler(each, config))
        for each in (ntukit.open_store("s3://lab/ntu.zarr", s3), store)
    )
    loader = torch.utils.data.DataLoader(there, 64, num_workers=1, multiprocessing_context="spawn")
    assert digest(loader) == digest(torch.utils.data.DataLoader(here, 64))
    code = "import pickle, sys; pickle.load(sys.stdin.buffer).sample(0)"
    saved = pickle.dumps(there.sampler)
    done = subprocess.run([sys.executable, "-c", code], input=saved, capture_output=True)
    assert b"no pickle holds those. Open the store again" in done.stderr


@pytest.mark.needs("pytorch_lightning")
def test_no_checkpoint_or_logger_holds_one(guarded, config, tmp_path):
    import pytorch_lightning as pl

    from recorder import fit

    class Data(ntukit.NTUDataModule):
        def __init__(self, path, storage_options=None, nested=None, **others):
            super().__init__(path, config, shuffle="windowed", storage_options=storage_options)
            self.save_hyperparameters()

    path, options = guarded
    run, data = tmp_path / "run", ntukit.NTUDataModule(path, config, storage_options=options)
    fit(
        Data(path, options, {"a": [path], "storage_options": options}),
        run,
        logger=pl.loggers.CSVLogger(run),
        max_steps=2,
    )
    files = [file for file in run.rglob("*") if file.is_file()]
    assert {"hparams.yaml", "2.ckpt"} <= {file.name for file in files}
    assert_silent(data, data.hparams, pickle.dumps(data), *(file.read_bytes() for file in files))
    again = Data.load_from_checkpoint(run / "2.ckpt", path=path, storage_options=options)
    assert again.split == data.split


@pytest.mark.parametrize("kind", ["ftp", "sftp"])
def test_a_refused_login_is_named_and_not_shown(request, kind):
    url, options = request.getfixturevalue(kind).place
    with pytest.raises(ntukit.StoreError, match="access was refused") as caught:
        ntukit.open_store(url.replace(SECRET, SECRET * 2), options)
    assert_silent(*traceback.format_exception(caught.type, caught.value, caught.tb))


def test_wrong_options_are_refused_without_being_shown(web):
    with pytest.raises(ValueError, match="storage_options must be a dict") as caught:
        ntukit.open_store(web.store_url, SECRET)
    assert_silent(caught.value)


def test_a_url_that_would_show_its_password_is_refused(web):
    url = web.store_url.replace("://", f"://ann:{SECRET}@")
    for spoilt in (url.replace("ann:", "ann:a/"), Path(url)):
        with pytest.raises(ValueError, match="URL is malformed") as caught:
            ntukit.open_store(spoilt)
        assert_silent(caught.value)


MISUSES = {
    "a list": lambda url, store: ntukit.ClipSampler(store, videos=url),
    "a name": lambda url, store: ntukit.ClipSampler(store, videos=[str(url)]),
    "meta": lambda url, store: NTU60Subject(store, url),
    "an option": lambda url, store: ntukit.ClipConfig.preset(url),
    "a table": lambda url, store: ntukit.preprocess(".", "out", table=url, workers=1),
    "a source": lambda url, store: ntukit.preprocess(url, "out", workers=1),
    "out": lambda url, store: ntukit.preprocess(store, url, workers=1),
    "videos": lambda url, store: ntukit.preprocess(store, "out", videos=url, workers=1),
    "skeletons": lambda url, store: ntukit.preprocess(store, "out", skeletons=url, workers=1),
    "load": lambda url, store: compat.load(url),
    "listdir": lambda url, store: compat.listdir(url),
    "a picture": lambda url, store: ntukit.show(store, store.names[0], CLIP).save(url),
}
CLIP = {"frames_per_clip": 2, "num_points": 8}


@pytest.fixture
def absent_url(web, tmp_path, monkeypatch):
    """It has two secrets. Afterwards, nothing in the working folder may be named after it."""
    (folder := tmp_path / "work").mkdir()
    monkeypatch.chdir(folder)
    yield web.url.replace("://", f"://ann:{SECRET}@") + f"/absent.png?token={SECRET}"
    assert_silent(list(folder.rglob("*")))


@pytest.mark.parametrize("kind", [str, Path])
@pytest.mark.parametrize("argument", MISUSES)
def test_no_argument_shows_one(absent_url, store, caplog, capsys, argument, kind):
    caplog.set_level(logging.DEBUG, "fsspec")
    with pytest.raises(ntukit.NtukitError) as caught:
        MISUSES[argument](kind(absent_url), store)
    whole = traceback.format_exception(caught.type, caught.value, caught.tb)
    assert_silent(*whole, repr(caught.value), caplog.text, capsys.readouterr())


@pytest.mark.needs("pytorch_lightning")
@pytest.mark.parametrize("option", ["videos", "exclude"])
def test_the_datamodule_refuses_a_list_behind_a_url_before_it_saves_it(absent_url, store, option):
    with pytest.raises(ValueError, match=f"{option}=.*must be a path on this machine") as caught:
        ntukit.NTUDataModule(store.path, **{option: absent_url})
    assert_silent(caught.value)


@pytest.mark.parametrize(
    "command",
    [
        "URL",
        "demo URL",
        "info STORE URL",
        "info STORE --num-points URL",
        "verify STORE --against URL",
        "export STORE --format npz --out URL",
        "export STORE --format npz --out out --videos URL",
        "show STORE URL --out a.png",
        "preprocess STORE --out URL",
        "preprocess STORE --out out --table URL",
        "preprocess --out STORE --skeletons URL",
    ],
)
def test_no_flag_shows_one(absent_url, store, capsys, command):
    words = [{"URL": absent_url, "STORE": str(store.path)}.get(w, w) for w in command.split()]
    with pytest.raises(SystemExit, match=r"[12]"):
        sys.exit(main(words))
    said = capsys.readouterr()
    assert "error" in said.err
    assert_silent(said)
