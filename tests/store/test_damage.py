import shutil

import google_crc32c
import numpy as np
import pytest

import ntukit
from ntukit._store.codec import zstd
from ntukit._store.files import native

from helpers import cli, flip, name, store_of, stream_file, video


@pytest.fixture(params=["C", "Python"])
def any_entry_points(request, monkeypatch):
    if request.param == "Python":
        monkeypatch.setattr(native, "_c_pread", lambda: None)
        monkeypatch.setattr(zstd, "c_api", lambda: None)


def absent_chunk(path):
    data = path.read_bytes()
    tail = next(n for n in range(16, 9999, 16) if crc(data[-n - 4 : -4]) == data[-4:])
    index = b"\xff" * 16 + data[-tail + 12 : -4]
    path.write_bytes(data[: -tail - 4] + index + crc(index))


def crc(data):
    return google_crc32c.value(data).to_bytes(4, "little")


@pytest.mark.usefixtures("any_entry_points")
@pytest.mark.parametrize(
    "harm",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-100]),
        lambda path: path.write_bytes(bytes(path.stat().st_size)),
        lambda path: flip(path, 500),
        lambda path: flip(path, 4, bit=2),
        absent_chunk,
    ],
    ids=["deleted", "emptied", "cut", "zeroed", "flipped", "checksum off", "absent chunk"],
)
def test_damage_names_the_file_and_never_reads_as_zeros(own_store, config, harm):
    path = stream_file(own_store, name())
    harm(path)
    store = ntukit.open_store(own_store.path)
    for read in (
        lambda: store[name()].depth(0),
        lambda: ntukit.ClipSampler(store, config).sample(0),
    ):
        with pytest.raises(ntukit.StoreError) as caught:
            read()
        assert str(path) in str(caught.value)
    assert store[name(6, 2)].depth(0).any()


def test_a_file_cut_while_open_is_an_error(own_store, config):
    sampler = ntukit.ClipSampler(own_store, config, cache_mb=0)
    sampler.sample_batch([0, -1])
    stream_file(own_store, name()).write_bytes(b"")
    with pytest.raises(ntukit.StoreError, match=f"Cannot read {name()}.*ends early"):
        sampler.sample(0)


def test_python_entry_points_give_the_same_clips(store, config, monkeypatch):
    order = np.random.default_rng(0).permutation(len(ntukit.ClipSampler(store, config)))
    expected = ntukit.ClipSampler(store, config).sample_batch(order)
    monkeypatch.setattr(native, "_c_pread", lambda: None)
    monkeypatch.setattr(zstd, "c_api", lambda: None)
    monkeypatch.delattr("os.preadv", raising=False)  # As on Windows.
    np.testing.assert_array_equal(
        ntukit.ClipSampler(store.path, config).sample_batch(order), expected
    )


def test_parts_that_changed_places_are_refused(own_store):
    first, second = (own_store.path / "parts" / n for n in ("000000", "000001"))
    shutil.move(first, first.with_name("aside"))
    shutil.move(second, first)
    with pytest.raises(ntukit.StoreError, match="000000"):
        own_store[name()].depth(0)


@pytest.mark.parametrize("trials", [200, pytest.param(10_000, marks=pytest.mark.full)])
def test_flipped_cut_and_swapped_files_give_no_wrong_sample(tmp_path, trials):
    """The videos are alike in their sizes, so that one part's files fit another."""
    maps = video(0, 7, 2500)
    videos = {name(i + 1): np.where(maps > 0, maps + i, 0).astype(np.uint16) for i in range(4)}
    own_store = store_of(tmp_path, videos)
    config = ntukit.ClipConfig(frames_per_clip=5, frame_step=1, clip_stride=1, num_points=64)

    def read_everything():
        store = ntukit.open_store(own_store.path)
        sampler = ntukit.ClipSampler(store, config, train=True)
        depth = [store[key].depth(1) for key in store]
        return (
            store.names,
            sampler.sample_batch(range(len(sampler))).tobytes(),
            np.array(depth).data,
        )

    expected, rng = read_everything(), np.random.default_rng(0)
    kinds = ["zarr.json", "parts/**/zarr.json", "parts/*/stream/c/0", "parts/*/frames/c/0/0"]
    refused = 0
    for trial in range(trials):
        path, other = rng.choice(sorted(own_store.path.glob(kinds[trial % 4])), 2)
        original = path.read_bytes()
        if rng.random() < 0.2 and other.read_bytes() != original:
            path.write_bytes(other.read_bytes())
        elif rng.random() < 0.3:
            path.write_bytes(original[: rng.integers(len(original))])
        else:
            flip(path, rng.integers(len(original)), rng.integers(8))
        try:
            assert read_everything() == expected, path
        except ntukit.StoreError:
            refused += 1
            assert cli("verify", own_store.path, "--workers", 1).status == 1, path
        path.write_bytes(original)
    assert refused > 0.75 * trials  # The rest hit what no sample depends on.
