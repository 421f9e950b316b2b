"""Frames of points for the tests of the operators."""

import io
import zipfile

import numpy as np
import pytest
import torch
from PIL import Image

import ntukit

KINDS = ["scattered", "zeros", "repeated", "on a grid", "not finite"]
with_custom_ops = pytest.mark.skipif(
    not hasattr(getattr(torch, "library", None), "custom_op"),
    reason="before torch 2.4, the operators break the graph",
)


def frames(kind, count=150):
    """Two frames as a (2, count, 3) tensor."""
    rng = np.random.default_rng(count)
    points = rng.normal(0, 0.3, (2, count, 3))
    if kind == "zeros":
        points[0] = 0
    elif kind == "repeated":
        points = points[:, rng.integers(min(count, 5), size=count)]
    elif kind == "on a grid":  # Many ties, and many points on a ball's edge.
        points = np.round(points * 10) / 10
    elif kind == "not finite":
        bad = rng.choice([np.nan, -np.nan, np.inf, -np.inf, 1e30], points.shape)
        points = np.where(rng.random(points.shape) < [[[0.1]], [[0.9]]], bad, points)
    return torch.from_numpy(points.astype(np.float32))


def real_frames(real_data):
    """Two frames of 2,048 points in the unit ball."""
    with zipfile.ZipFile(real_data / "nturgbd_depth_masked_s001.zip") as archive:
        members = sorted(path for path in archive.namelist() if path.endswith(".png"))[:2000:1000]
        maps = [np.array(Image.open(io.BytesIO(archive.read(path))), np.uint16) for path in members]
    return torch.from_numpy(
        ntukit.sample_clip(maps, {"frames_per_clip": 2, "frame_step": 1, "camera": "pstnet"})
    )


def centres_for(points, count=7):
    """Some of the points, one that is near none, and one that is a little off."""
    return torch.cat([points[:, : count - 2], points[:, :1] + 9, points[:, -1:] + 0.01], dim=1)


def each_centre(twin, points, centres, *arguments):
    """A twin's results for all centres, as nested lists."""
    pairs = zip(points.numpy(), centres.numpy())
    return [[twin(frame, centre, *arguments) for centre in some] for frame, some in pairs]
