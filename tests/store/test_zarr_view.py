"""`store.as_zarr()`, and the summary that a store prints."""

import asyncio
import pickle
import sys

import numpy as np
import pytest

import ntukit
from ntukit._store.lists.exclude import excluded_videos
from ntukit._store.store import catalog_of

from helpers import (
    assert_same_array,
    build,
    flip,
    members,
    name,
    store_of,
    stream_file,
    video,
    write_zip,
)

needs_zarr = pytest.mark.needs("zarr")


def own_store_of(folder, names):
    (folder / "takes").mkdir()
    for i in range(len(names)):
        np.save(folder / "takes" / f"{i}.npy", video(i))
    rows = "".join(f"{i}.npy,wave,{each}\n" for i, each in enumerate(names))
    (folder / "t.csv").write_text("path,label,name\n" + rows, "utf-8")
    flags = "--table", folder / "t.csv", "--intrinsics", 70, 70, 32, 24
    return build(folder / "own.zarr", folder / "takes", *flags)


@needs_zarr
def test_each_video_is_an_array_of_its_depth(store, videos):
    group = store.as_zarr()
    assert sorted(group.array_keys()) == store.names
    for key, maps in videos.items():
        assert_same_array(group[key][:], maps)
        assert_same_array(group[key][-3::2, 5:40, 7], maps[-3::2, 5:40, 7])
        assert group[key].attrs["label"] == store[key].label
    array = group[name()]
    assert array.nchunks_initialized == array.nchunks == 21
    assert (name(9) in group, group.attrs["classes"][0]) == (False, "drink water")


@needs_zarr
def test_it_cannot_be_written(store):
    group = store.as_zarr()
    for write in (
        lambda: group[name()].__setitem__(0, 1),
        lambda: group[name()].__setitem__(0, 0),
        lambda: group.attrs.put({"a": 1}),
        lambda: group.__delitem__(name()),
    ):
        with pytest.raises((ValueError, NotImplementedError, ntukit.StoreError)):
            write()
    assert group.read_only


@needs_zarr
def test_byte_ranges(store, videos):
    from zarr.abc.store import OffsetByteRequest, RangeByteRequest, SuffixByteRequest
    from zarr.buffer import default_buffer_prototype

    ranges = RangeByteRequest(9, 3000), OffsetByteRequest(77), SuffixByteRequest(2000)
    asked = [(f"{name()}/c.2.0.0", each) for each in ranges] + [(f"{name()}/c.21.0.0", None)]
    found = asyncio.run(store.as_zarr().store.get_partial_values(default_buffer_prototype(), asked))
    data = videos[name()][2].tobytes()
    assert [each and each.to_bytes() for each in found] == [
        data[9:3000],
        data[77:],
        data[-2000:],
        None,
    ]


@needs_zarr
def test_damage_is_an_error_and_not_zeros(own_store):
    flip(stream_file(own_store, name()), 300)
    with pytest.raises(ntukit.StoreError, match="fails its checksum"):
        own_store.as_zarr()[name()][0]


@needs_zarr
def test_a_pickle_is_small_and_knows_when_the_store_has_changed(own_store, videos, tmp_path):
    pickled = pickle.dumps(own_store.as_zarr()[name()])
    assert name(2).encode() not in pickled
    build(own_store.path, write_zip(tmp_path / "more.zip", members({name(9): video(0)})))
    with pytest.raises(ntukit.StoreError, match="has changed since as_zarr"):
        pickle.loads(pickled)[0]
    group = pickle.loads(pickle.dumps(ntukit.open_store(own_store.path).as_zarr()))
    assert_same_array(group[name()][:], videos[name()])


@needs_zarr
def test_names_with_slashes_lie_in_groups(tmp_path):
    group = own_store_of(tmp_path, ["ann/wave 1", "ann/day2/坐", "bo"]).as_zarr()
    found = [key for key, _ in group.members(max_depth=None)]
    assert sorted(found) == ["ann", "ann/day2", "ann/day2/坐", "ann/wave 1", "bo"]
    assert_same_array(group["ann"]["day2/坐"][:], video(1))


@needs_zarr
def test_stores_that_zarr_cannot_show_are_refused(tmp_path):
    with pytest.raises(ntukit.StoreError, match="xyz store"):
        store_of(tmp_path, {name(): video(0)}, "--encoding=xyz").as_zarr()
    with pytest.raises(ntukit.StoreError, match=r"'a/zarr\.json'\. Zarr allows no such name"):
        own_store_of(tmp_path, ["a/zarr.json"]).as_zarr()


@needs_zarr
def test_a_name_that_is_also_a_group_is_refused(tmp_path):
    with pytest.raises(ntukit.StoreError, match="cannot also be a group"):
        own_store_of(tmp_path, ["bo", "bo/x"]).as_zarr()


@needs_zarr
def test_a_worker_that_has_seen_the_store_gets_corrected_labels(tmp_path):
    store = own_store_of(tmp_path, ["a", "b"])
    assert pickle.loads(pickle.dumps(store.as_zarr()))["b"].attrs["label"] == 0
    table = tmp_path / "t.csv"
    table.write_text(table.read_text().replace("wave,b", "sit,b"))
    store = build(store.path, tmp_path / "takes", "--table", table, "--intrinsics", 70, 70, 32, 24)
    assert pickle.loads(pickle.dumps(store.as_zarr()))["b"].attrs["label"] == 1


@pytest.mark.parametrize("exclude", [["wave 3"], ["Wave"]])
def test_a_table_store_excludes_exact_names_only(tmp_path, exclude):
    catalog = catalog_of(own_store_of(tmp_path, ["wave", "wave 1"]))
    assert excluded_videos(["wave 1"], catalog) == excluded_videos("wave 1", catalog) == ["wave 1"]
    with pytest.raises(KeyError, match=f"has no video {exclude[0]!r}"):
        excluded_videos(exclude, catalog)


def test_without_zarr_3_it_says_what_to_install(store, monkeypatch):
    monkeypatch.setitem(sys.modules, "zarr.abc.store", None)
    with pytest.raises(ImportError, match=r'pip install "zarr>=3\.1"'):
        store.as_zarr()


@pytest.mark.needs("zarr", "distributed")
def test_a_statistic_over_a_whole_store_on_a_dask_cluster(store, videos):
    import dask.array as da
    from distributed import Client

    depth = da.concatenate(
        [da.from_zarr(each, chunks=-1) for each in store.as_zarr().array_values()]
    )
    with Client(n_workers=1, host="127.0.0.1", dashboard_address=None):
        assert depth.sum().compute() == sum(maps.sum() for maps in videos.values())


def test_a_store_prints_a_summary(store, tmp_path):
    text = repr(store)
    facts = "13 videos>", "3 classes", "208 depth maps of 64 x 48, 5 to 30", "kB, lossless"
    assert all(fact in text for fact in facts), text
    lossy = str(store_of(tmp_path, {name(): video(0)}, "--encoding=xyz", "--max-points=9"))
    assert all(fact in lossy for fact in ("1 video>", "4 clouds", "9 in a frame", "at most 9"))
