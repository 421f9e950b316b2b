"""`ntukit.ops` beside plain torch and, if it is installed, `fpsample`."""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

import ntukit
from ntukit import ops
from ntukit.ops import _plain

from benchmarks.measure import on_cores, ratios, seconds, spread, table, take_turns
from benchmarks.workspace import Workspace

_FRAMES, _ANCHORS, _RADIUS, _NEIGHBOURS = 16, 1024, 0.1, 32
_HEADER = ["", "", "ms", "times ntukit's time"]

Ways = Mapping[str, Callable[[], Any]]


def _frames(work: Workspace) -> Tensor:
    sampler = ntukit.ClipSampler(work.store)
    clips = sampler.sample_batch(np.linspace(0, len(sampler) - 1, _FRAMES).astype(int))
    return torch.from_numpy(clips[:, 0].copy())


def _balls_by_cdist(points: Tensor, centres: Tensor) -> Tensor:
    """A quicker way in plain torch, which may differ at a ball's edge."""
    total = points.shape[1]
    numbers = torch.arange(total, dtype=torch.int32, device=points.device)
    near = torch.where(torch.cdist(centres, points) < _RADIUS, numbers, total)
    found = near.topk(_NEIGHBOURS, largest=False).values
    return torch.where(found < total, found, found[..., :1] % total)


def _ways(points: Tensor) -> dict[str, dict[str, Callable[[], Any]]]:
    centres = points.gather(1, ops.farthest_points(points, _ANCHORS)[..., None].expand(-1, -1, 3))
    calls: dict[str, tuple[Any, ...]] = {
        "farthest_points": (points, _ANCHORS),
        "ball_query": (points, centres, _RADIUS, _NEIGHBOURS),
        "nearest": (centres, points, 3),
    }
    ways: dict[str, dict[str, Callable[[], Any]]] = {
        name: {
            label: functools.partial(getattr(module, name), *arguments)
            for label, module in (("ntukit", ops), ("plain torch", _plain))
        }
        for name, arguments in calls.items()
    }
    for name, both in ways.items():
        if not all(map(torch.allclose, both["ntukit"](), both["plain torch"]())):
            raise SystemExit(f"{name} differs from plain torch.")
    at_once = _FRAMES if points.is_cuda else 1  # One frame's distances fit a CPU's cache.
    pieces = points.split(at_once), centres.split(at_once)
    ways["ball_query"]["torch, by cdist"] = lambda: list(map(_balls_by_cdist, *pieces))
    return ways


def _fpsample(points: Tensor) -> Ways:
    """Its exact methods. The others take a window of points for the whole frame."""
    if importlib.util.find_spec("fpsample") is None:
        return {}
    import fpsample

    methods = {"plain": fpsample.fps_sampling, "k-d tree": fpsample.bucket_fps_kdtree_sampling}
    for height in range(2, 8):
        methods[f"k-d line {height}"] = functools.partial(
            fpsample.bucket_fps_kdline_sampling, h=height
        )

    def run(method: Any) -> list[Any]:
        return [method(frame, _ANCHORS, start_idx=0) for frame in points.numpy()]

    return {f"fpsample, {name}": functools.partial(run, each) for name, each in methods.items()}


def _rows(ways: Mapping[str, Ways], rounds: int, wait: Callable[[], object]) -> list[list[str]]:
    def ms(way: Callable[[], Any]) -> float:
        return 1000 * seconds(lambda: (way(), wait()))

    rows = []
    for name, some in ways.items():
        runs = {label: functools.partial(ms, way) for label, way in some.items()}
        take_turns(runs, 1)
        times = take_turns(runs, rounds)
        for label, each in times.items():
            rows.append([name, label, spread(each, 2), spread(ratios(each, times["ntukit"]), 1)])
    return rows


def operators(work: Workspace) -> None:
    threads, points = torch.get_num_threads(), _frames(work)
    torch.set_num_threads(1)
    ways = _ways(points)
    ways["farthest_points"].update(_fpsample(points))
    with on_cores(1):
        rows = _rows(ways, work.rounds, lambda: None)
    torch.set_num_threads(threads)
    table("Operators on 16 frames of 2,048 points, on one core", _HEADER, rows)


def gpu(work: Workspace) -> None:
    if not torch.cuda.is_available():
        raise SystemExit("This section needs a CUDA GPU, and torch finds none.")
    rows = _rows(_ways(_frames(work).cuda()), work.rounds, torch.cuda.synchronize)
    table(f"Operators on 16 frames of 2,048 points, {torch.cuda.get_device_name()}", _HEADER, rows)
