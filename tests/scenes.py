"""Masked depth of simple rooms, from a camera at any height and pitch, with the true heights."""

import numpy as np

from helpers import LENSES, NTU

FOCAL, CX, CY = LENSES["kinect"]


def standing(at):
    legs = [((x, y, at), 0.08) for x in (-0.12, 0.12) for y in np.arange(0.08, 0.9, 0.08)]
    return [*legs, *(((0, y, at), 0.18) for y in np.arange(1, 1.45, 0.1)), ((0, 1.68, at), 0.11)]


def lying(at, height=0.0):
    return [
        ((x, height + 0.14, at + z), 0.14) for x in np.arange(-0.8, 0.8, 0.08) for z in (-0.1, 0.1)
    ]


def render(camera_m, pitch_deg, balls=(), sheets=(), roll_deg=0, seed=0):
    """A depth map, and each pixel's height. The room's axes are right, up and away.

    A ball is (centre, radius). A sheet is horizontal: (height, left, right, near, far).
    """
    rows, columns = np.indices(NTU)
    pitch, roll = np.radians([pitch_deg, roll_deg])
    x, y = (columns - CX) / FOCAL, (CY - rows) / FOCAL
    x, y = x * np.cos(roll) - y * np.sin(roll), x * np.sin(roll) + y * np.cos(roll)
    rays = np.stack([x, y * np.cos(pitch) - np.sin(pitch), y * np.sin(pitch) + np.cos(pitch)], -1)
    depth, squares = np.full(NTU, np.inf), (rays**2).sum(axis=-1)
    with np.errstate(all="ignore"):
        for height, left, right, near, far in sheets:
            z = (height - camera_m) / rays[..., 1]
            across, away = z * rays[..., 0], z * rays[..., 2]
            hit = (z > 0) & (left < across) & (across < right) & (near < away) & (away < far)
            depth = np.where(hit, np.minimum(depth, z), depth)
        for centre, radius in balls:
            offset = np.subtract(centre, (0, camera_m, 0))
            along = rays @ offset
            z = (along - np.sqrt(along**2 - squares * (offset @ offset - radius**2))) / squares
            depth = np.fmin(depth, z)
    seen = np.isfinite(depth)
    depth[~seen] = 0
    noise = np.random.default_rng(seed).normal(0, 13, NTU)
    return ((1000 * depth + noise) * seen).astype(np.uint16), camera_m + depth * rays[..., 1]
