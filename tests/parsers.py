"""Each parser that ntukit has of its own, with sound inputs to start from.

A parser reads its bytes, or refuses them with the error that it declares. Anything else is a fault.
`build/readers/test_fuzzed.py` tries a few changes of each input, and `fuzz.py` tries many.
"""

import contextlib
import functools
import io
import pickle
import struct
import tempfile
import zlib
from pathlib import Path

import google_crc32c
import numpy as np
import zstandard

import ntukit
from ntukit._build.files import blaming
from ntukit._build.find.table import parse_table
from ntukit._build.readers.arrays import Choice
from ntukit._build.readers.frames import check_declared
from ntukit._build.readers.images import read_pgm
from ntukit._build.readers.msr_bin import read_bin
from ntukit._build.readers.npy import read_numpy
from ntukit._build.readers.ply import read_ply
from ntukit._build.readers.png import decode_png
from ntukit._build.readers.skeleton import read_skeleton
from ntukit._core.errors import SourceError
from ntukit._core.frames import frame_of
from ntukit._store.codec import zstd
from ntukit._store.codec.decoded import decode
from ntukit._store.codec.records import Record, encode
from ntukit._store.layout import STREAM
from ntukit._store.lists.select import select_videos
from ntukit._store.shard import Shard
from ntukit._store.spec import Settings

from bodies import body, skeleton_file
from chunks import inflate, skewed
from helpers import ROOT, name, png, ragged, video
from recordings import msr_bin, ply

STORE = ROOT / "tests" / "data" / "format-1" / "depth.zarr"
MAPS, CLOUD = video(0, 2, 9, (5, 7)), np.arange(6.0).reshape(2, 3)
CHUNKS = [skewed(1, symbols, 1) for symbols in (12, 40, 200)]
SHARD = (STORE / "parts/000000/stream/c/0").read_bytes()


@functools.lru_cache(maxsize=None)
def _scratch():
    return tempfile.TemporaryDirectory()


def parse_png(data):
    """As it is, and as a header and scanlines that get right checksums."""
    chunks = [b"IHDR" + data[:13], b"IDAT" + zlib.compress(data[13:]), b"IEND"]
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    for each in (data, b"\x89PNG\r\n\x1a\n" + b"".join(framed)):
        with contextlib.suppress(SourceError):
            assert decode_png(each).dtype == np.uint16


def _file_parser(read):
    def parse(data):
        # The build turns zipfile's errors into messages for every reader, and so does this.
        in_zip = blaming("a.npz") if data.startswith(b"PK") else contextlib.nullcontext()
        with contextlib.suppress(SourceError), in_zip:
            array = read(io.BytesIO(data), len(data), Choice())
            check_declared(array, None)
            assert isinstance(array.read(slice(None)), (list, np.ndarray))

    return parse


def parse_record(data):
    points = int.from_bytes(data[:2], "little")
    quads, body = (points + 3) // 4, np.frombuffer(data[2:], np.uint8).copy()
    runs = (len(body) - 4 * quads) // 3
    if runs >= 0:  # A part's table is checked against the length of its stream.
        head, tail = body[: quads + 3 * runs], body[quads + 3 * runs :][: 3 * quads]
        frame = decode(Record(points, runs, head, tail), Settings(), 5000)
        assert (
            frame is None or (np.diff(frame.pixels.astype(int), prepend=-1, append=5000) > 0).all()
        )


def parse_shard(data):
    """The index of one chunk gets a right checksum. A read must give the chunk as written."""
    folder = Path(_scratch().name)
    STREAM.shard_path(folder).parent.mkdir(parents=True, exist_ok=True)
    STREAM.write_metadata(folder, 100)
    checksum = google_crc32c.value(data[-20:-4]).to_bytes(4, "little")
    STREAM.shard_path(folder).write_bytes(data[:-4] + checksum)
    with contextlib.suppress(ntukit.StoreError):
        assert Shard(folder, STREAM, 100).read(0, 100).tobytes() == _first_bytes()


@functools.lru_cache(maxsize=None)
def _first_bytes():
    return _catalog().locate(0)[0].stream.read(0, 100).tobytes()


@functools.lru_cache(maxsize=None)
def _catalog():
    return ntukit.open_store(STORE)._catalog


def parse_chunk(data):
    """What the own decoder takes, it must read as zstd does."""
    if (chunk := inflate(data)) is not None:
        assert chunk in CHUNKS or chunk == zstandard.decompress(data)


def parse_list(data):
    path = Path(_scratch().name, "a.list")
    path.write_bytes(data)
    with contextlib.suppress(ntukit.NtukitError):
        assert set(select_videos(path, _catalog())) <= set(_catalog().names)


def parse_csv(data):
    with contextlib.suppress(ValueError):
        names = [row.name for row in parse_table(data)]
        assert all(names)
        assert len(set(names)) == len(names)


def parse_skeleton(data):
    with contextlib.suppress(SourceError):
        skeleton = read_skeleton(data)
        assert len(skeleton) <= 2
        assert np.isfinite(skeleton).all()


def _npy(array, protocol):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
    return file.getvalue() + (pickle.dumps(array, protocol) if protocol else array.tobytes())


def _record(image):
    points, _, head, tail = encode(frame_of(image), Settings())
    return points.to_bytes(2, "little") + head.tobytes() + tail.tobytes()


TABLE = 'Takes\npath;label;name;subject;split\na.npy;"坐";b;1;train\nc/d;sit;;x;\n'
PARSERS = {
    "png": (
        parse_png,
        [png(MAPS[0]), struct.pack(">IIBBBBB", 2, 2, 16, 0, 0, 0, 0) + b"\4abcd" * 2],
    ),
    "numpy": (
        _file_parser(read_numpy),
        [_npy(MAPS, 0), *(_npy(ragged([CLOUD]), p) for p in (2, 4))],
    ),
    "records": (parse_record, [_record(MAPS[0]), _record(video(0, 1, 99, (50, 99))[0])]),
    "shard": (parse_shard, [SHARD]),
    "chunk": (parse_chunk, [zstd._huffman_only(chunk) for chunk in CHUNKS]),
    "lists": (
        parse_list,
        [f"a/{name(1, 7)}_rgb.avi 9 6\n# x\n".encode(e) for e in ("utf-8", "utf-16")],
    ),
    "pgm": (_file_parser(read_pgm), [b"P5 2 1 999\nabcd", b"P2\n# a\n2 1\n999\n7 800\n"]),
    "bin": (_file_parser(read_bin), [msr_bin(MAPS)]),
    "table": (parse_csv, [TABLE.encode(each) for each in ("utf-8", "utf-16")]),
    "skeleton": (parse_skeleton, [skeleton_file([{0: body()}, {}, {1: body()}])]),
    "ply": (
        _file_parser(read_ply),
        [ply(CLOUD, form, True) for form in ("ascii", "binary_big_endian")],
    ),
}
