"""Preprocessing: its speed, its sizes, its exactness, and how it scales."""

from __future__ import annotations

import contextlib
import functools
import importlib
import io
import shutil
import subprocess
import time
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import deflate
import numpy as np
import psutil
from PIL import Image

import ntukit
from ntukit._build.readers.png import decode_png, split_png
from ntukit._core.text import size_text
from ntukit._datasets.ntu import NTU
from ntukit._store.files.publish import tree_size

from benchmarks.measure import on_cores, ratios, seconds, spread, table, take_turns
from benchmarks.workspace import Workspace, new_names, preprocess, preprocess_command


def _fresh(path: Path) -> Path:
    shutil.rmtree(path, ignore_errors=True)
    return path


def _equal_frames(work: Workspace, path: Path) -> int:
    """How many frames of a store equal their PNG as Pillow reads it."""
    store = ntukit.open_store(path)
    return sum(
        np.array_equal(store[name].depth(t), np.asarray(Image.open(png)))
        for name in work.store
        for t, png in enumerate(sorted((work.pngs / name).iterdir()))
    )


def build(work: Workspace) -> None:
    frames, npz = sum(work.store[name].num_frames for name in work.store), work.folder / "npz"
    sources = {"zip": work.zip, "folders": work.pngs, "legacy .npz": npz}
    with on_cores(1):
        legacy_s = seconds(lambda: [work.npz(name, anew=True) for name in work.store])
        rows = [["legacy converter, from folders", f"{1000 * legacy_s / frames:.1f}", "1x", ""]]
        for label, source in sources.items():
            out, times = work.folder / "timed.zarr", []
            for _ in range(min(work.rounds, 3)):
                times.append(
                    seconds(functools.partial(preprocess, source, _fresh(out), "--workers=1"))
                )
            per_frame = spread([1000 * s / frames for s in times], 2)
            equal = f"{_equal_frames(work, out):,} of {frames:,}"
            rows.append(
                [f"ntukit, from {label}", per_frame, f"{legacy_s / np.median(times):.0f}x", equal]
            )
    table("Preprocessing on one core", ["", "ms a frame", "speed", "frames equal to the PNG"], rows)

    lossy = work.folder / "lossy.zarr"
    preprocess(work.zip, _fresh(lossy), "--depth-step-mm=8", "--max-points=4096")
    forms = {"legacy .npz": npz, "PNGs": work.pngs, "store": work.store.path}
    sizes = {k: tree_size(p) for k, p in ({**forms, "store, 8 mm and 4,096 points": lossy}).items()}
    rows = [[k, f"{size:,}", f"{sizes['legacy .npz'] / size:.1f}x"] for k, size in sizes.items()]
    table("Size", ["", "bytes", "smaller than legacy"], rows)


def decoders(work: Workspace) -> None:
    """PNG decoders and inflate libraries. Those that are not installed are left out."""
    files = [path.read_bytes() for path in sorted(work.pngs.rglob("*.png"))[::10]]
    streams = [split_png(data)[1] for data in files]
    size = len(zlib.decompress(streams[0]))
    contenders: dict[str, tuple[str, list[bytes], Callable[[Any, bytes], object]]] = {
        "PNG: ntukit": ("ntukit", files, lambda _, data: decode_png(data)),
        "PNG: imagecodecs": ("imagecodecs", files, lambda m, data: m.png_decode(data)),
        "PNG: pyspng": ("pyspng", files, lambda m, data: m.load(data)),
        "PNG: OpenCV": ("cv2", files, lambda m, data: m.imdecode(np.frombuffer(data, "u1"), -1)),
        "PNG: Pillow": ("PIL.Image", files, lambda m, data: np.asarray(m.open(io.BytesIO(data)))),
        "inflate: libdeflate": ("deflate", streams, lambda _, s: deflate.zlib_decompress(s, size)),
        "inflate: zlib-ng": ("zlib_ng.zlib_ng", streams, lambda m, s: m.decompress(s)),
        "inflate: ISA-L": ("isal.isal_zlib", streams, lambda m, s: m.decompress(s)),
        "inflate: zlib": ("zlib", streams, lambda m, s: m.decompress(s)),
    }

    def per_frame(decode: Callable[[bytes], object], inputs: list[bytes]) -> float:
        decode(inputs[0])
        return 1000 * seconds(lambda: sum(decode(data) is None for data in inputs)) / len(inputs)

    runs = {}
    for label, (module, inputs, decode) in contenders.items():
        with contextlib.suppress(ImportError):
            bound = functools.partial(decode, importlib.import_module(module))
            runs[label] = functools.partial(per_frame, bound, inputs)
    with on_cores(1):
        results = take_turns(runs, work.rounds)
    table("Decoders", ["", "ms a frame"], [[k, spread(v, 2)] for k, v in results.items()])


def _repeat_zip(work: Workspace, times: int) -> Path:
    path, names = work.folder / f"times-{times}.zip", new_names()
    with zipfile.ZipFile(work.zip) as source, zipfile.ZipFile(path, "w") as target:
        for _ in range(times):
            renamed = {name: next(names) for name in work.store}
            for member in source.infolist():
                if name := NTU.find_name(member.filename):
                    new = member.filename.replace(name, renamed[name])
                    target.writestr(new, source.read(member), member.compress_type)
    return path


def _watch_build(source: Path, out: Path) -> tuple[float, int]:
    """A build's seconds, and the most resident memory that any of its processes was seen with."""
    command, peak = preprocess_command(source, _fresh(out), "--workers=2"), 0
    started = time.perf_counter()
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, *(p.memory_info().rss for p in (process, *process.children())))
        time.sleep(0.05)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - started, peak


def scaling(work: Workspace) -> None:
    sources = {times: _repeat_zip(work, times) for times in (1, 3, 10)}
    out = work.folder / "timed.zarr"
    rounds = [[_watch_build(s, out) for s in sources.values()] for _ in range(min(work.rounds, 3))]
    took, peaks = np.transpose(rounds, (2, 1, 0)).tolist()
    rows = [
        [f"{times}x", spread(s, 1), spread(ratios(s, took[0]), 1), size_text(max(peak))]
        for times, s, peak in zip(sources, took, peaks)
    ]
    table("Builds on two workers", ["videos", "seconds", "time over 1x", "largest process"], rows)
