"""A scene as an animated GIF or a PNG strip, drawn with Matplotlib."""

from __future__ import annotations

from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from ntukit._tools.show.scene import Scene

_STRIP_FRAMES = 6
_FRAMES_PER_SECOND = 30
_COLOURS = "viridis_r"
_BONES = {"color": "crimson", "linewidth": 1, "scalex": False, "scaley": False}


def _panels(scene: Scene) -> list[str]:
    return (["depth"] if scene.depth is not None else []) + ["clip, front", "clip, side"]


def _draw_panel(axes: Any, scene: Scene, panel: str, t: int) -> None:
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_color("0.85")
    if panel == "depth" and scene.depth is not None:
        near, far = scene.depth_colours
        axes.imshow(scene.depth[t], cmap=_COLOURS, vmin=near, vmax=far, interpolation="nearest")
        axes.set_aspect("equal", adjustable="datalim")
        if scene.bones_on_depth is not None:
            axes.plot(*scene.bones_on_depth[t].T, **_BONES)
        return
    across = 0 if panel == "clip, front" else 1
    points = scene.points[t][np.argsort(-scene.points[t, :, 1])]  # The nearest are drawn last.
    near, far = scene.point_colours
    colours = {"c": points[:, 1], "cmap": _COLOURS, "vmin": near, "vmax": far}
    axes.scatter(points[:, across], points[:, 2], s=1.5, linewidths=0, **colours)
    if scene.bones is not None:
        axes.plot(*scene.bones[t, :, [across, 2]], **_BONES)
    axes.set(xlim=scene.cube[across], ylim=scene.cube[2], aspect="equal")


def write_strip(scene: Scene, out: Path | BinaryIO) -> None:
    panels = _panels(scene)
    times = np.unique(np.linspace(0, len(scene.frames) - 1, _STRIP_FRAMES).round().astype(int))
    figure = Figure((max(2 * len(times), 5), 2 * len(panels) + 0.5), dpi=100, layout="constrained")
    figure.suptitle(scene.title, parse_math=False)
    grid = figure.subplots(len(panels), len(times), squeeze=False)
    for row, panel in zip(grid, panels):
        row[0].set_ylabel(panel)
        for axes, t in zip(row, times):
            axes.set_box_aspect(1)
            _draw_panel(axes, scene, panel, t)
    for axes, t in zip(grid[0], times):
        axes.set_title(f"frame {scene.frames[t]}", fontsize=10)
    figure.savefig(out, format="png")


def write_gif(scene: Scene, out: Path | BinaryIO) -> None:
    panels, pictures = _panels(scene), []
    for t, frame in enumerate(scene.frames):
        figure = Figure((3 * len(panels), 3.6), dpi=100)
        figure.subplots_adjust(left=0.01, right=0.99, bottom=0.02, top=0.84, wspace=0.04)
        figure.suptitle(f"{scene.title}, frame {frame}", x=0.01, ha="left", parse_math=False)
        for axes, panel in zip(figure.subplots(1, len(panels)), panels):
            axes.set_box_aspect(1)
            axes.set_title(panel, fontsize=10)
            _draw_panel(axes, scene, panel, t)
        canvas: Any = FigureCanvasAgg(figure)
        canvas.draw()
        pictures.append(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"))
    step = max(np.diff(scene.frames), default=0) or 1
    duration_ms = round(1000 * step / _FRAMES_PER_SECOND, -1)
    pictures[0].save(
        out, "GIF", save_all=True, append_images=pictures[1:], duration=int(duration_ms), loop=0
    )
