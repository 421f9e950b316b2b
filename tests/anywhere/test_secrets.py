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


def test_no_repr_pickle_log_or_error_holds_one(guarded, web, config, caplog):
    async def echo(request, handler):
        return aiohttp.Response(status=400, reason=f"{request.url} {SECRET}")

    caplog.set_level(logging.DEBUG)
    store = ntukit.open_store(*guarded)
    loader = ntukit.DataLoader(ntukit.ClipDataset(ntukit.ClipSampler(store, config)), 16)
    list(loader)
    assert store.path == web.store_url
    assert_silent(
        store, vars(store._catalog), pickle.dumps(loader), loader.state_dict(), caplog.text
    )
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
