"""Synthetic masked depth: figures that act, with sensor noise, a speckled floor and skeletons."""

from __future__ import annotations

import contextlib
import io
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from ntukit._core.arrays import Array
from ntukit._core.random import text_key
from ntukit._core.text import progress_bar
from ntukit._datasets.ntu import KINECT, NTU

_SIT, _WAVE, _KICK, _JUMP = 8, 23, 24, 27
DEMO_NAMES = [
    f"S001C001P{subject:03d}R001A{action:03d}"
    for subject in range(1, 7)
    for action in (_SIT, _WAVE, _KICK, _JUMP)
]
_CAMERA, _CAMERA_HEIGHT_M = KINECT, 1.0
_NOISE_MM = 12


def _limb(start: Array, length: float, sideways: float, forwards: float) -> Array:
    """Where a limb ends that hangs from `start`, swung by two angles. Axes: right, up, away."""
    down = np.cos(forwards)
    swing = np.array([np.sin(sideways) * down, -np.cos(sideways) * down, -np.sin(forwards)])
    end: Array = start + length * swing
    return end


def _bones(action: int, phase: float) -> Iterator[tuple[Array, Array, float]]:
    """A figure's bones as (start, end, radius) in metres, at `phase` from 0 to 1 of an action."""
    rise, pulse = (1 - np.cos(np.pi * phase)) / 2, np.sin(np.pi * phase) ** 2
    crouch = 1.4 * rise * (action == _SIT)
    hop = 0.35 * pulse**3 * (action == _JUMP)
    hip = np.array([0, 0.5 + 0.43 * np.cos(crouch) + hop, 0.43 * np.sin(crouch)])
    neck = _limb(hip, -0.47, 0, -0.2 * crouch)
    yield hip, neck, 0.15
    yield _limb(neck, -0.2, 0, 0), _limb(neck, -0.25, 0, 0), 0.1
    for side in (-1, 1):
        waving, kicking = action == _WAVE and side == 1, action == _KICK and side == 1
        lift = 0.2 + (1.3 * min(1, 4 * phase) if waving else 3 * hop)
        bend = lift + (1.3 + 0.6 * np.sin(18 * phase)) * min(1, 4 * phase) * waving
        shoulder = neck + np.array([0.2 * side, 0, 0])
        elbow = _limb(shoulder, 0.3, side * lift, 0)
        yield shoulder, elbow, 0.055
        yield elbow, _limb(elbow, 0.32, side * bend, 0.2), 0.045
        top, kick = hip + np.array([0.09 * side, 0, 0]), pulse**2 * kicking
        knee = _limb(top, 0.43, 0.04 * side + 0.8 * kick, crouch + 0.6 * kick)
        yield top, knee, 0.08
        yield knee, _limb(knee, 0.45, 1.0 * kick, 0.6 * kick), 0.06


def _joints(action: int, phase: float) -> Array:
    """That figure's joints, in NTU's order."""
    (hip, top), (neck, head), *limbs = (bone[:2] for bone in _bones(action, phase))
    arms, legs, fingers = [], [], []
    for (shoulder, elbow), (_, tip), (thigh, knee), (_, ankle) in (limbs[:4], limbs[4:]):
        wrist, hand = (elbow + share * (tip - elbow) for share in (0.75, 0.9))
        arms += [shoulder, elbow, wrist, hand]
        legs += [thigh, knee, ankle, ankle - (0, 0.02, 0.05)]
        fingers += [tip, hand - (0, 0, 0.03)]
    return np.array([hip, (hip + top) / 2, (top + neck) / 2, head, *arms, *legs, top, *fingers])


def _draw_ball(depth: Array, centre: Array, radius: float) -> None:
    scale = _CAMERA.fx / centre[2]
    column = _CAMERA.cx + centre[0] * scale
    row = _CAMERA.cy + (_CAMERA_HEIGHT_M - centre[1]) * scale
    reach = int(radius * scale) + 2
    rows, columns = (
        np.arange(max(int(middle) - reach, 0), min(int(middle) + reach, size))
        for middle, size in zip((row, column), depth.shape)
    )
    inside = radius**2 - ((rows[:, None] - row) ** 2 + (columns - column) ** 2) / scale**2
    patch = depth[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    np.minimum(patch, centre[2] - np.sqrt(np.abs(inside)), out=patch, where=inside > 0)


class _Take:
    """The name decides the action, the figure, its place and the length."""

    def __init__(self, name: str) -> None:
        self.rng, table = np.random.default_rng(text_key(name)), NTU.tabulate([name])
        self.action, self.size = table["action"][0], 0.9 + 0.04 * (table["subject"][0] * 3 % 5)
        self.place = np.array([self.rng.uniform(-0.4, 0.4), 0, self.rng.uniform(2.6, 3.2)])
        self.phases = np.linspace(0, 1, self.rng.integers(60, 90))


def synthetic_video(name: str) -> Iterator[Array]:
    """The depth maps of a video."""
    take = _Take(name)
    rng, place, size = take.rng, take.place, take.size
    rows, columns = np.indices(NTU.frame_shape)
    floor = _CAMERA_HEIGHT_M * _CAMERA.fx / np.maximum(rows - _CAMERA.cy, 1e-6)
    beside = (columns - _CAMERA.cx) / _CAMERA.fx * floor - place[0]
    patch = np.flatnonzero((np.abs(floor - place[2]) < 0.4) & (np.abs(beside) < 0.55))
    for phase in take.phases:
        depth = np.full(NTU.frame_shape, np.inf)
        speckles = patch[rng.random(len(patch)) < 0.4]
        depth.flat[speckles] = floor.flat[speckles]
        for start, end, radius in _bones(take.action, phase):
            balls = int(1.5 * np.linalg.norm(end - start) / radius) + 2
            for centre in np.linspace(start, end, balls):
                _draw_ball(depth, place + size * centre, size * radius)
        seen = np.isfinite(depth)
        image = np.zeros(NTU.frame_shape, np.uint16)
        image[seen] = 1000 * depth[seen] + rng.normal(0, _NOISE_MM, seen.sum())
        yield image


def synthetic_skeleton(name: str) -> str:
    """The `.skeleton` file of that video."""
    take = _Take(name)
    lines = [str(len(take.phases))]
    for phase in take.phases:
        lines += ["1", "72057594037931101 0 1 1 1 1 0 0 0 2", "25"]
        for x, y, z in (
            take.place + take.size * _joints(take.action, phase) - (0, _CAMERA_HEIGHT_M, 0)
        ):
            column, row = _CAMERA.cx + x / z * _CAMERA.fx, _CAMERA.cy - y / z * _CAMERA.fy
            lines.append(f"{x:.7g} {y:.7g} {z:.7g} {column:.7g} {row:.7g} 0 0 0 0 0 0 2")
    return "\n".join([*lines, ""])


@contextlib.contextmanager
def _new_zip(path: Path, method: int) -> Iterator[zipfile.ZipFile]:
    """It appears under its name only when it is whole."""
    draft = path.with_name(path.name + ".partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(draft, "w", method) as archive:
        yield archive
    draft.replace(path)


def write_zip(path: Path, names: Iterable[str]) -> None:
    """Depth in the official layout."""
    names = list(names)
    with _new_zip(path, zipfile.ZIP_STORED) as archive, progress_bar(
        "generating", len(names)
    ) as bar:
        for name in names:
            for number, image in enumerate(synthetic_video(name), 1):
                png = io.BytesIO()
                Image.fromarray(image).save(png, "PNG", compress_level=3)
                member = f"nturgb+d_depth_masked/{name}/MDepth-{number:08d}.png"
                archive.writestr(member, png.getvalue())
            bar.update()


def write_skeletons(path: Path, names: Iterable[str]) -> None:
    """Their skeletons, likewise."""
    with _new_zip(path, zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(f"nturgb+d_skeletons/{name}.skeleton", synthetic_skeleton(name))
