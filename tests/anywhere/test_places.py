"""A store gives the same bytes from a folder, a zip, and each kind of server."""

import asyncio
import json
import multiprocessing
import os
import pickle
import shutil
import sys
import warnings
import zipfile

import numpy as np
import psutil
import pytest
import torch

import ntukit
from ntukit import compat
from ntukit._store import memory_file, video_bytes
from ntukit._store.files import zipped
from ntukit.compat.pstnet import NTU60Subject

from helpers import (
    ROOT,
    assert_holds,
    cli,
    digest,
    flip,
    preprocess,
    snapshot,
    stream_file,
    zip_folder,
)

LOADERS = [{}, {"shuffle": True}, {"shuffle": True, "window_videos": 3}, {"preload": True}]

FOLDERS = ["local", "web", "s3", "ftp", "sftp", "hub"]
ZIPS = [f"{server} zip" for server in FOLDERS] + ["local deflated", "web deflated"]


def places(*quick):
    """Every place for `elsewhere`. If some are named, the others are left to `make test-full`."""
    kinds = [
        pytest.param(kind, marks=pytest.mark.full) if quick and kind not in quick else kind
        for kind in FOLDERS + ZIPS
    ]
    return pytest.mark.parametrize("elsewhere", kinds, indirect=True)


def count_parts(store):
    return len(list(store.path.glob("parts/0*")))


def epoch(store, config, loader=ntukit.DataLoader, **options):
    dataset = ntukit.ClipDataset(ntukit.ClipSampler(store, config, train=True))
    dataset.set_epoch(1)
    return digest(loader(dataset, 16, generator=torch.Generator().manual_seed(0), **options))


@places("local deflated", "web", "s3", "ftp", "web zip")
def test_frames_and_batches_are_the_same(store, videos, config, elsewhere):
    other = ntukit.open_store(*elsewhere)
    assert_holds(other, videos)
    for options in LOADERS:
        assert epoch(other, config, **options) == epoch(store, config, **options)
    copy = pickle.loads(pickle.dumps(other))
    assert (epoch(copy, config), copy.path) == (epoch(store, config), other.path)


@places("local deflated", "web", "s3", "sftp")
def test_forked_workers_read_it_and_leave_the_parent_whole(store, config, elsewhere):
    other, expected = ntukit.open_store(*elsewhere), epoch(store, config)
    other[other.names[0]].depth(0)
    assert epoch(other, config, torch.utils.data.DataLoader, num_workers=2) == expected
    assert epoch(other, config) == expected


@pytest.mark.needs("pytorch_lightning")
@pytest.mark.parametrize("options", [{}, {"num_workers": 1}, {"preload": True}], ids=str)
@places("web zip")
def test_the_datamodule_reads_it(store, config, elsewhere, options):
    def sides(path, storage_options=None):
        settings = {"shuffle": "windowed", "storage_options": storage_options, **options}
        data = ntukit.NTUDataModule(path, config, **settings)
        found = digest(data.train_dataloader()), digest(data.test_dataloader())
        data.teardown()
        return found

    assert sides(*elsewhere) == sides(store.path)


@pytest.mark.needs("zarr")
@places("local zip", "web")
def test_as_zarr_reads_it(videos, elsewhere):
    key, group = next(iter(videos)), ntukit.open_store(*elsewhere).as_zarr()
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(group[key]))[:], videos[key])


@pytest.mark.parametrize("kind", ["zip", "HTTP"])
def test_the_commands_and_the_drop_in_classes_read_it(store, source, web, tmp_path, kind):
    place = zip_folder(store.path, tmp_path / "ntu.zip") if kind == "zip" else web.store_url
    clips = ["--frames-per-clip", 4, "--num-points", 32]
    facts, expected = (json.loads(cli("info", each, "--json").out) for each in (place, store.path))
    assert (facts["path"], facts["protocols"]) == (str(place), expected["protocols"])
    assert facts["stored_bytes"] == pytest.approx(expected["stored_bytes"], rel=0.2)
    assert "safe to delete" in cli("verify", place, "--against", source, "--workers", 1).out
    for each, out in ((place, "there"), (store.path, "here")):
        assert cli("export", each, "--format", "png", "--out", tmp_path / out).status == 0
    assert snapshot(tmp_path / "there") == snapshot(tmp_path / "here")
    assert cli("show", place, store.names[0], "--out", tmp_path / "a.png", *clips).status == 0
    report = cli("bench", place, "--seconds", 0.01, *clips).out
    assert ("disk, one read" if kind == "zip" else "network, one read") in report
    there, here = (NTU60Subject(each, None, 4, 2, 8, False)[3] for each in (place, store.path))
    np.testing.assert_array_equal(there[0], here[0])


@pytest.mark.parametrize("options", LOADERS[::2] + LOADERS[3:], ids=str)
def test_a_pass_asks_for_each_video_once_and_for_several_at_a_time(web, store, config, options):
    async def slow(request, handler):
        await asyncio.sleep(0.05)
        return await handler(request)

    other, web.fault = ntukit.open_store(web.store_url), slow
    assert len(web.requests) <= 5
    epoch(other, config, **options)
    parts = count_parts(store)
    assert len(web.requests) <= 5 + 5 * parts + len(other)
    assert web.most_at_once >= parts - 1
    assert not any(
        "stream" not in path and path.endswith("zarr.json") for _, path in web.requests[5:]
    )


@pytest.mark.needs("pytorch_lightning")
def test_workers_get_their_videos_from_the_window(web, store, config):
    data = ntukit.NTUDataModule(web.store_url, config, shuffle="windowed", num_workers=2)
    loader = data.train_dataloader()
    list(loader)
    web.requests.clear()
    list(loader)
    loader.close()
    reads = len(web.requests)
    if multiprocessing.get_start_method() != "fork":  # Such a worker opens each part once.
        reads -= 2 * sum("/frames/" in path for _, path in web.requests)  # As many are of `stream`.
    assert reads <= len(data.split.train) + count_parts(store)


def test_without_memory_files_preload_still_holds_a_remote_store(web, config, monkeypatch):
    monkeypatch.setattr(memory_file, "AVAILABLE", False)
    dataset = ntukit.ClipDataset(ntukit.ClipSampler(web.store_url, config))
    loader = ntukit.DataLoader(dataset, 16, shuffle=True, preload=True)
    web.requests.clear()
    assert (len(list(loader)), web.requests) == (len(loader), [])


def test_a_full_shuffle_over_a_network_warns_once_beyond_the_budget(web, config, monkeypatch):
    dataset = ntukit.ClipDataset(ntukit.ClipSampler(web.store_url, config))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ntukit.DataLoader(dataset, 16, shuffle=True)
        monkeypatch.setattr(video_bytes, "default_budget", lambda: 1000)
        ntukit.DataLoader(dataset, 16, shuffle=True, window_videos=4)
        assert not caught
        for _ in range(2):
            ntukit.DataLoader(dataset, 16, shuffle=True)
    assert ["window_videos=256" in str(each.message) for each in caught] == [True]


@pytest.mark.needs("pytorch_lightning")
@pytest.mark.parametrize(("shuffle", "count"), [("full", 1), ("windowed", 0)])
def test_the_datamodule_warns_once_too(web, config, shuffle, count, monkeypatch):
    monkeypatch.setattr(video_bytes, "default_budget", lambda: 1000)
    data = ntukit.NTUDataModule(web.store_url, config, shuffle=shuffle)
    with pytest.warns(ntukit.NtukitWarning) as caught:
        data.train_dataloader(), data.setup("fit"), data.train_dataloader()
    assert sum("shuffle='windowed'" in str(each.message) for each in caught) == count


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_window_serves_the_workers_of_torchs_own_loader_too(web, store, config):
    """A worker that is not forked would also ask for the store's tables."""
    options, counts = {"shuffle": True, "window_videos": 3, "num_workers": 1}, []
    for workers in ({}, {"worker_init_fn": str, "multiprocessing_context": "fork"}):
        web.requests.clear()
        found = epoch(web.store_url, config, **workers, **options)
        counts.append(len(web.requests))
        assert found == epoch(store, config, **workers, **options)
    assert counts[0] == counts[1]


def test_load_finds_a_name_with_slashes_on_a_server_and_asks_for_its_store_once(web, tmp_path):
    shutil.copytree(ROOT / "tests/data/format-2/depth.zarr", tmp_path / "own")
    url, file = f"{web.url}/own", "cy/kick.npz"
    expected = ntukit.compat.load(tmp_path / "own" / file)["data"][0]
    for _ in range(2):
        web.requests.clear()
        np.testing.assert_array_equal(ntukit.compat.load(f"{url}/{file}")["data"][0], expected)
    assert web.requests == []
    with pytest.raises(ntukit.StoreError, match="absent/a is no ntukit store"):
        ntukit.compat.load(f"{web.url}/absent/a/b.npz")


def test_a_build_into_one_is_refused(store, source, web, tmp_path):
    archive = zip_folder(store.path, tmp_path / "ntu.zip")
    before = snapshot(tmp_path)
    for out, step in ((archive, "zip"), (tmp_path / "new.zip", "zip"), (web.store_url, "upload")):
        assert (
            f"read-only. Build it in a local folder, and then {step}" in preprocess(out, source).err
        )
    assert (snapshot(tmp_path), web.requests) == (before, [])


def test_a_missing_back_end_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    with pytest.raises(ImportError, match='pip install "gcsfs"'):
        ntukit.open_store("gs://lab/ntu.zarr")
    with pytest.raises(ntukit.StoreError, match="Protocol not known: nothing"):
        ntukit.open_store("nothing://lab/ntu.zarr")


def test_what_is_no_store_is_named(store, source, web, tmp_path):
    whole = zip_folder(store.path, tmp_path / "whole.zip")
    (tmp_path / "cut.zip").write_bytes(whole.read_bytes()[:-500])
    zip_folder(store.path, tmp_path / "two.zip", prefix="a/")
    with zipfile.ZipFile(tmp_path / "two.zip", "a") as archive:
        archive.writestr("b/parts/zarr.json", "")
    for place, cause in {
        source: "is no ntukit store. `ntukit preprocess` builds one",
        tmp_path / "cut.zip": "neither a folder nor a whole zip",
        tmp_path / "two.zip": "several stores: /a/, /b/",
        f"{web.url}/absent.zarr": "it has no zarr.json",
        f"{web.url}/absent.zip": "is no ntukit store",
        f"{web.url}/cut.zip": "neither a folder nor a whole zip",
        f"{web.store_url}/parts/000000": f"Open {web.store_url} instead",
    }.items():
        with pytest.raises(ntukit.StoreError) as caught:
            ntukit.open_store(place)
        assert cause in str(caught.value)


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_damage_in_a_zip_is_found(store, config, tmp_path, method):
    archive = zip_folder(store.path, tmp_path / "ntu.zip", method)
    member = stream_file(store, store.names[0]).relative_to(store.path).as_posix()
    flip(archive, zipfile.ZipFile(archive).getinfo(member).header_offset + 999)
    with pytest.raises(ntukit.StoreError, match=f"ntu.zip/{member} is damaged"):
        epoch(archive, config)
    assert f"damaged: {store.names[0]}" in cli("verify", archive, "--workers", 1).out


def test_a_zip_is_known_by_its_content(store, web, tmp_path):
    """Here, it has no ending, and the store's files are not among the last that it lists."""
    archive = zip_folder(store.path, tmp_path / "download")
    with zipfile.ZipFile(archive, "a") as more:
        for number in range(1000):
            more.writestr(f"notes/{number:0100}", "")
    assert len(compat.listdir(archive)) == len(store)
    assert len(ntukit.preprocess(archive, tmp_path / "one", videos=store.names[:1], workers=1)) == 1

    async def for_any_path(request, handler):
        return pytest.importorskip("aiohttp.web").FileResponse(archive)

    for web.fault in (None, for_any_path):
        assert ntukit.open_store(f"{web.url}/download").names == store.names


def test_a_folder_may_be_named_as_a_zip(own_store, web):
    own_store.path.rename(own_store.path.with_name("ntu.zip"))
    assert ntukit.open_store(f"{web.url}/ntu.zip").names == own_store.names


@pytest.mark.parametrize("chain", ["simplecache::", "filecache::", "zip://::"])
def test_a_chain_of_urls_is_refused(web, chain):
    with pytest.raises(ValueError, match="is a chain of URLs"):
        ntukit.open_store(chain + web.store_url)
    assert not web.requests


def test_a_large_compressed_zip_warns_of_its_temporary_file(store, tmp_path, monkeypatch):
    monkeypatch.setattr(zipped, "_WORTH_A_WARNING", 1000)
    with pytest.warns(ntukit.NtukitWarning, match="zip -0"):
        ntukit.open_store(zip_folder(store.path, tmp_path / "ntu.zip", zipfile.ZIP_DEFLATED))


@pytest.mark.parametrize("method", [None, zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_close_lets_go_of_the_files_and_a_later_read_opens_them(
    own_store, config, tmp_path, method
):
    def open_files():
        paths = (file.path for file in psutil.Process().open_files())
        return [path for path in paths if path.startswith(str(tmp_path))]

    path = own_store.path if method is None else zip_folder(own_store.path, tmp_path / "z", method)
    with ntukit.open_store(path) as store:
        sampler = ntukit.ClipSampler(store, config, cache_mb=0)
        first = sampler.sample(0)
        assert bool(open_files()) == (method != zipfile.ZIP_DEFLATED)
    assert not open_files()
    sampler.sample(len(sampler) - 1)
    np.testing.assert_array_equal(sampler.sample(0), first)
