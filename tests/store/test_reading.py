"""Reads that fail, files that change, and the limit on open files."""

import ctypes
import errno
import functools
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import ntukit
from ntukit._build import plan
from ntukit._store import writer
from ntukit._store.catalog import Sizes
from ntukit._store.codec import zstd
from ntukit._store.fetch import (
    OUTSIDE_SPAN,
    inflate_piece,
    make_fetcher,
    read_chunks,
    read_spans,
)
from ntukit._store.files import file, native

from helpers import (
    assert_same_array,
    build,
    cli,
    flip,
    name,
    store_of,
    stream_file,
    video,
    write_npz,
)

CHUNK = zstd.CHUNK_BYTES
copy_over = functools.partial(shutil.copytree, dirs_exist_ok=True)


@pytest.fixture
def faults(monkeypatch, pauses):
    """What the next reads of over 200 bytes meet: an errno, a "flip", or None for nothing."""
    coming, plain_read = [], file.read_at

    def read_at(descriptor, offset, out):
        fault = coming.pop(0) if coming and len(out) > 200 else None
        if isinstance(fault, int):
            raise OSError(fault, os.strerror(fault))
        count = plain_read(descriptor, offset, out)
        out[100:101] ^= fault == "flip"
        return count

    monkeypatch.setattr(native, "_c_pread", lambda: None)
    for module in (native, file):
        monkeypatch.setattr(module, "read_at", read_at)
    return coming


def loader_with(**options):
    def read(store, config):
        dataset = ntukit.ClipDataset(ntukit.ClipSampler(store.path, config))
        batches = ntukit.DataLoader(dataset, 9, num_workers=1, **options)
        return np.concatenate([batch["points"] for batch in batches])

    return read


READERS = {
    "sampler": lambda store, config: ntukit.ClipSampler(store.path, config).sample_batch(range(40)),
    "frame": lambda store, _: ntukit.open_store(store.path)[name()].depth(3),
    "window": loader_with(),
    "preload": loader_with(preload=True),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(
    "pattern",
    [[errno.EINTR], [errno.EIO] * 3, [None, errno.ESTALE, None, None, errno.EIO], ["flip"]],
    ids=["interrupted", "three in a row", "now and then", "wrong bytes"],
)
def test_a_failure_that_passes_changes_nothing(own_store, config, faults, reader, pattern):
    expected = READERS[reader](own_store, config)
    faults += pattern
    assert_same_array(READERS[reader](own_store, config), expected)
    assert len(faults) < len(pattern)


@pytest.mark.parametrize("reader", READERS)
def test_a_failure_that_stays_is_called_by_its_name(own_store, config, faults, reader):
    faults += [errno.EIO] * 1000
    with pytest.raises(ntukit.StoreError, match=r"stream.c.0 cannot be read: .*\(EIO\)") as caught:
        READERS[reader](own_store, config)
    assert "damaged" not in str(caught.value)
    assert len(faults) > 900


def test_verify_does_not_call_an_unreadable_disk_damage(own_store, faults):
    faults += [errno.EIO] * 1000
    result = cli("verify", own_store.path, "--workers=1")
    assert (result.status, "(EIO)" in result.err, "damaged" in result.out) == (1, True, False)


@pytest.mark.parametrize("sealed", [True, False], ids=["sealed", "as release 1.0 wrote it"])
@pytest.mark.parametrize("swapped", ["stream/c/0", "."])
@pytest.mark.parametrize("when", ["before opening", "after opening", "in place"])
def test_a_file_of_another_part_of_equal_size_is_damage(
    tmp_path, monkeypatch, sealed, swapped, when
):
    if not sealed:
        monkeypatch.setattr(writer, "seal_of", lambda *_: b"")
    for i in range(2):
        clouds = np.random.default_rng(i).random((4, 512, 3), "f4")
        store = build(tmp_path / "s", write_npz(tmp_path, name(i + 1), clouds), "--encoding=xyz")
    if when != "before opening":
        store[name(1)].points(0)
    first, second = (part / swapped for part in sorted(store.path.glob("parts/0*")))
    if when == "in place":
        (shutil.copyfile if first.is_file() else copy_over)(second, first)
    else:
        first.rename(tmp_path / "aside")
        second.rename(first)
        store.close()
    with pytest.raises(ntukit.StoreError, match=r"damaged.*(another part|has changed)"):
        ntukit.ClipSampler(store, {"frames_per_clip": 2}).sample(0)


def test_a_frame_table_of_another_part_with_the_same_totals_is_damage(tmp_path):
    for i, counts in enumerate([(5, 9), (9, 5)]):
        path = write_npz(tmp_path, name(i + 1), [np.ones((count, 3)) for count in counts])
        store = build(tmp_path / "s", path, "--encoding=xyz")
    first, second = sorted(store.path.glob("parts/*/frames/c/0/0"))
    second.replace(first)
    with pytest.raises(ntukit.StoreError, match="another part"):
        store[name(1)].points(0)


@pytest.mark.parametrize("loaded", [False, True])
def test_after_a_repair_an_old_handle_says_to_open_the_store_again(
    own_store, source, config, loaded
):
    path = stream_file(own_store if loaded else ntukit.open_store(own_store.path), name())
    flip(path, 300)
    build(own_store.path, source)
    for read in (
        lambda: own_store[name()].depth(0),
        lambda: ntukit.ClipSampler(own_store, config).sample(0),
    ):
        with pytest.raises(ntukit.StoreError, match="Open the store again") as caught:
            read()
        assert "damaged" not in str(caught.value)


@pytest.mark.skipif(os.name != "posix", reason="sets a POSIX limit")
def test_two_samplers_on_150_parts_keep_within_128_open_files(tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "_MAX_PART_VIDEOS", 1)
    store = store_of(tmp_path, {name(i + 1): video(i, 1, 9) for i in range(150)})
    code = """
import resource, sys, numpy, ntukit
resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
config = ntukit.ClipConfig(frames_per_clip=1, num_points=9)
first, second = (ntukit.ClipSampler(sys.argv[1], config) for _ in range(2))
clips = [second.sample(i) for i in range(150)]
assert numpy.array_equal(first.sample_batch(range(150)), clips)
for options in ({"shuffle": True}, {}):
    print(sum(len(b["video"]) for b in ntukit.DataLoader(ntukit.ClipDataset(first), 75, **options)))
"""
    assert len(list(store.path.glob("parts/0*"))) == 150
    printed = subprocess.check_output([sys.executable, "-W", "ignore", "-c", code, store.path])
    assert printed.split() == [b"150", b"150"]


@pytest.fixture
def chunked(tmp_path):
    """Some bytes, an open file that holds their chunks out of order, and its index."""
    data = np.random.default_rng(0).integers(0, 9, 12 * CHUNK, np.uint8)
    index, stored = np.zeros((12, 2), np.int64), b""
    for chunk in (1, 0, 2, 3, 5, 4, 6, 7, 8, 11, 10, 9):
        frame = zstd.compress(data[chunk * CHUNK :][:CHUNK].tobytes())
        index[chunk], stored = (len(stored), len(frame)), stored + frame
    (tmp_path / "file").write_bytes(stored)
    with (tmp_path / "file").open("rb") as opened:
        yield data, opened.fileno(), index, stored


def test_the_fetch_kernels_give_what_slicing_gives(chunked):
    (data, descriptor, index, stored), rng = chunked, np.random.default_rng(1)
    decompressor = native.Decompressor()
    fetcher = make_fetcher(Sizes(record_bytes=3 * CHUNK, span_bytes=len(stored)), decompressor)
    for _ in range(300):
        edges = [np.cumsum(rng.choice([0, 1, 999, CHUNK, 2 * CHUNK + 5], 5)) for _ in range(2)]
        wanted = np.array([(each[0], each[-1]) for each in edges])
        span = read_chunks(fetcher, index, (descriptor, 0), wanted.ravel())
        for at in range(4):
            for piece, each in enumerate(edges):
                start, stop = each[at : at + 2].tolist()
                found = inflate_piece(fetcher, index, span, piece, start, stop)
                assert_same_array(fetcher.inflated[piece, found:][: stop - start], data[start:stop])


def test_a_chunk_outside_what_was_read_is_refused(chunked):
    (_, descriptor, index, stored), decompressor = chunked, native.Decompressor()
    fetcher = make_fetcher(Sizes(record_bytes=CHUNK, span_bytes=len(stored)), decompressor)
    span = read_chunks(fetcher, index, (descriptor, 0), np.array([6 * CHUNK, 8 * CHUNK, 0, 0]))
    found = [inflate_piece(fetcher, index, span, 0, n * CHUNK, n * CHUNK + 9) for n in range(5, 9)]
    assert found == [OUTSIDE_SPAN, 0, 0, OUTSIDE_SPAN]


def test_spans_are_read_in_short_steps_and_the_first_failure_is_named(chunked):
    _, descriptor, _, stored = chunked

    @ctypes.CFUNCTYPE(*[ctypes.c_ssize_t] * 5)
    def short_reads(descriptor, target, size, offset):
        return native._python_pread(descriptor, target, min(size, 7), offset)

    out = np.zeros((3, 50), np.uint8)
    offsets = [900, 3, len(stored) - 49]
    spans = np.array([(descriptor, at, 50, row.ctypes.data) for at, row in zip(offsets, out)])
    assert read_spans(native._address(short_reads), spans) == 2
    assert out[:2].tobytes() == stored[900:950] + stored[3:53]
