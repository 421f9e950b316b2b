"""A scene as one self-contained HTML page, with a 3D view and a time slider, drawn with Plotly."""

from __future__ import annotations

import html
from pathlib import Path
from typing import Any

import numpy as np
import plotly.graph_objects as go

from ntukit._tools.show.scene import Scene

_COLOURS = "Viridis_r"


def _traces(scene: Scene, t: int) -> list[Any]:
    right, away, up = scene.points[t].T
    near, far = scene.point_colours
    marker = {"size": 1.6, "color": away, "colorscale": _COLOURS, "cmin": near, "cmax": far}
    traces = [go.Scatter3d(x=right, y=away, z=up, mode="markers", marker=marker, hoverinfo="skip")]
    if scene.depth is not None:
        near, far = scene.depth_colours
        traces.append(
            go.Heatmap(
                z=scene.depth[t].astype(np.float32),
                zmin=near,
                zmax=far,
                colorscale=_COLOURS,
                showscale=False,
                hoverongaps=False,
                hovertemplate="%{z:.3f}" + scene.depth_unit + "<extra></extra>",
            )
        )
    if scene.bones is not None and scene.bones_on_depth is not None:
        style = {"mode": "lines", "line": {"color": "crimson", "width": 3}, "hoverinfo": "skip"}
        traces.append(go.Scatter3d(**dict(zip("xyz", scene.bones[t].T)), **style))
        traces.append(go.Scatter(**dict(zip("xy", scene.bones_on_depth[t].T)), **style))
    return traces


def _controls(scene: Scene) -> dict[str, Any]:
    jump = {"mode": "immediate", "frame": {"duration": 0}, "transition": {"duration": 0}}
    steps = [
        {"label": str(frame), "method": "animate", "args": [[str(t)], jump]}
        for t, frame in enumerate(scene.frames)
    ]
    play = {
        "label": "play",
        "method": "animate",
        "args": [None, {**jump, "frame": {"duration": 70}}],
    }
    return {
        "sliders": [{"steps": steps, "currentvalue": {"prefix": "frame "}, "x": 0.08, "len": 0.9}],
        "updatemenus": [{"type": "buttons", "buttons": [play], "x": 0.06, "y": -0.04}],
    }


def write(scene: Scene, out: Path) -> None:
    view: dict[str, Any] = {
        f"{axis}axis": {"title": title, "range": limits}
        for axis, title, limits in zip("xyz", ("x", "z", "-y"), scene.cube)
    }
    view.update(
        {
            "aspectmode": "cube",  # With equal ranges, true to proportion.
            "camera": {"eye": {"x": 0.6, "y": -1.7, "z": 0.3}},
            "domain": {"x": [0 if scene.depth is None else 0.4, 1]},
        }
    )
    frames = [go.Frame(data=_traces(scene, t), name=str(t)) for t in range(len(scene.frames))]
    figure = go.Figure(data=frames[0].data, frames=frames)
    figure.update_layout(
        title=html.escape(scene.title, quote=False).replace("$", "&#36;"),
        template="plotly_white",
        showlegend=False,
        scene=view,
        xaxis={"domain": [0, 0.38], "visible": False},
        yaxis={"autorange": "reversed", "scaleanchor": "x", "visible": False},
        uirevision="keep the view while frames change",
        **_controls(scene),
    )
    figure.write_html(out, include_plotlyjs=True, auto_play=False)
