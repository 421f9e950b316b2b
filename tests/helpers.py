"""Making sources and stores for tests."""

import contextlib
import hashlib
import io
import json
import os
import struct
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image

import ntukit
from ntukit._cli.main import main

needs_links = pytest.mark.skipif(os.name == "nt", reason="needs symbolic links")
needs_posix_path = pytest.mark.skipif(
    os.name == "nt", reason="needs PosixPath, which the pin names"
)
ROOT = Path(__file__).parent.parent
NTUKIT = [sys.executable, "-m", "ntukit"]
SMALL, NTU = (48, 64), (424, 512)
LENSES = {"pstnet": (280, 256, 212), "kinect": (365.481, 257.346, 210.347)}
UNITS = {"mm/65535": 1 / 65535, "mm*100/65535": 100 / 65535, "m": 1e-3, "mm": 1.0}


def name(subject=1, action=1, setup=1, camera=1, replication=1):
    return f"S{setup:03d}C{camera:03d}P{subject:03d}R{replication:03d}A{action:03d}"


def video(seed, frames=4, points=300, shape=SMALL):
    """Depth maps with runs, gaps and jumps. `points` is one count, or one for each frame."""
    rng = np.random.default_rng(seed)
    maps = np.zeros((frames, shape[0] * shape[1]), np.uint16)
    for image, count in zip(maps, np.broadcast_to(points, frames)):
        pixels = rng.choice(min(image.size, 2 * count), count, replace=False)
        pixels += rng.integers(image.size - pixels.max(initial=0))
        image[pixels] = rng.normal(3000, 90, count)
    return maps.reshape(frames, *shape)


def png(image):
    file = io.BytesIO()
    Image.fromarray(image).save(file, "PNG", compress_level=1)
    return file.getvalue()


def raw_png(width, height, lines, methods=(0, 0, 0)):
    """A 16-bit grey PNG around scanlines made by hand."""
    header = struct.pack(">IIBBBBB", width, height, 16, 0, *methods)
    body = zlib.compress(lines)
    chunks = [b"IHDR" + header, b"tEXtkey\0text", b"IDAT" + body[:5], b"IDAT" + body[5:], b"IEND"]
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def interlaced_png(image):
    passes = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
    parts = [image[y::dy, x::dx] for y, x, dy, dx in [*passes, (1, 0, 2, 1)]]
    lines = b"".join(
        b"\0" + row.astype(">u2").tobytes() for part in parts if part.size for row in part
    )
    return raw_png(image.shape[1], image.shape[0], lines, methods=(0, 0, 1))


def members(videos, pattern="nturgb+d_depth_masked/{name}/MDepth-{t:08d}.png", encode=png):
    return {
        pattern.format(name=key, t=t): encode(image)
        for key, maps in videos.items()
        for t, image in enumerate(maps, 1)
    }


def write_tree(folder, files):
    for path, data in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data)
    return folder


def write_zip(path, files):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for member, data in files.items():
            archive.writestr(member, data)
    return path


def zip_folder(folder, path, method=zipfile.ZIP_STORED, prefix=""):
    with zipfile.ZipFile(path, "w", method) as archive:
        for file in sorted(folder.rglob("*")):
            archive.write(file, prefix + file.relative_to(folder).as_posix())
    return path


def cloud(image, camera="pstnet", unit="mm/65535"):
    """A frame as a legacy converter makes it."""
    focal, cx, cy = LENSES[camera]
    rows, columns = np.nonzero(image)
    mm = image[rows, columns]
    z = mm.astype(np.float32) / np.float32(65535) if unit == "mm/65535" else mm * UNITS[unit]
    return np.column_stack([(columns - cx) / focal * z, (rows - cy) / focal * z, z])


def ragged(clouds):
    array = np.empty(len(clouds), object)
    for t, points in enumerate(clouds):
        array[t] = points
    return array


def write_npz(folder, key, clouds):
    folder.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(folder / f"{key}.npz", data=ragged(clouds))
    return folder / f"{key}.npz"


class Result(NamedTuple):
    status: int
    out: str
    err: str


def cli(*args):
    """Run a command in this process. A traceback would fail the test."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main([str(arg) for arg in args])
    return Result(status, out.getvalue(), err.getvalue())


def preprocess(out, *sources_and_flags):
    return cli("preprocess", *sources_and_flags, "--out", out, "--workers", 1)


def build(out, *sources_and_flags):
    result = preprocess(out, *sources_and_flags)
    assert result.status == 0, result.err
    return ntukit.open_store(out)


def store_of(folder, videos, *flags):
    return build(folder / "store", write_zip(folder / "source.zip", members(videos)), *flags)


def assert_same_array(found, expected):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(found, expected)


def assert_holds(store, videos):
    store = store if isinstance(store, ntukit.Store) else ntukit.open_store(store)
    assert store.names == sorted(videos)
    for key, maps in videos.items():
        stored = [store[key].depth(t) for t in range(store[key].num_frames)]
        assert_same_array(np.array(stored), maps)


def snapshot(folder):
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {str(p.relative_to(folder)): hashlib.sha256(p.read_bytes()).digest() for p in files}


def size(store):
    return sum(path.stat().st_size for path in store.path.rglob("*") if path.is_file())


def stream_file(store, key):
    parts = json.loads((store.path / "zarr.json").read_text())["attributes"]["ntukit"]["parts"]
    last = [part for part in parts if key in part["videos"]][-1]
    return store.path / "parts" / last["name"] / "stream/c/0"


def flip(path, at, bit=0):
    data = bytearray(path.read_bytes())
    data[at] ^= 1 << bit
    path.write_bytes(data)


def clips_of(batch):
    return list(zip(batch["video"].tolist(), batch["start"].tolist()))


def digest(batches):
    """One string per batch that changes with any byte of it."""
    return [
        hashlib.sha256(b"".join(value.numpy().tobytes() for value in batch.values())).hexdigest()
        for batch in batches
    ]


def edit_manifest(path, edit):
    """Change a store's manifest as another release might have written it."""
    metadata = json.loads((path / "zarr.json").read_text())
    body = metadata["attributes"]["ntukit"]
    edit(body)
    text = json.dumps(body, sort_keys=True, separators=(",", ":"))
    metadata["attributes"]["crc32"] = zlib.crc32(text.encode())
    (path / "zarr.json").write_text(json.dumps(metadata))


def run_ranks(size, log_path, program, *arguments):
    """Start the ranks of a program in `tests` as torchrun would, and wait for them."""
    shared = {
        **os.environ,
        "WORLD_SIZE": str(size),
        "LOCAL_WORLD_SIZE": str(size),
        "GROUP_RANK": "0",
        "TORCHELASTIC_RUN_ID": "test",
        "MASTER_ADDR": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
    }
    command = [sys.executable, ROOT / "tests" / program, *arguments]
    with log_path.open("w") as log:
        envs = [{**shared, "RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(size)]
        ranks = [subprocess.Popen(command, env=env, stdout=log, stderr=log) for env in envs]
        try:
            assert all(rank.wait(300) == 0 for rank in ranks), log_path.read_text()[-5000:]
        finally:
            for rank in ranks:
                rank.kill()


def mostly_full(*cases, quick=(0,)):
    """For `parametrize`: the cases at these places, and the others for `make test-full` alone."""
    rows = [case if isinstance(case, tuple) else (case,) for case in cases]
    return [
        pytest.param(*row, marks=() if at in quick else pytest.mark.full)
        for at, row in enumerate(rows)
    ]
