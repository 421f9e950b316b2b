"""`ntukit.show`: a picture that displays itself in a notebook, or is saved to a file."""

from __future__ import annotations

import base64
import html
import io
import os
from pathlib import Path
from typing import Any

from ntukit._core import options
from ntukit._core.errors import OptionError
from ntukit._core.extras import require
from ntukit._sampling.config import ClipConfig, config_on
from ntukit._store.store import Store, catalog_of
from ntukit._store.video import Video
from ntukit._tools.show.scene import Scene, make_scene

_WRITERS = {
    ".gif": ("flat", "write_gif"),
    ".png": ("flat", "write_strip"),
    ".html": ("page", "write"),
}


def writer_for(path: Path, option: str) -> Any:
    """The function that draws a scene to a file with this ending."""
    if path.suffix.lower() not in _WRITERS:
        raise OptionError(f"{option} {path}: must end in .gif, .png or .html")
    return _writer(path.suffix.lower())


def _writer(ending: str) -> Any:
    module, function = _WRITERS[ending]
    return getattr(require(f"ntukit._tools.show.{module}", "plot", "A picture"), function)


class Picture:
    """A video's depth beside one of its clips. As a cell's last line, it plays in a notebook."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene

    def __repr__(self) -> str:
        return f"<picture of {self._scene.title}. Outside a notebook, use .save(path).>"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.png` strip, an animated `.gif`, or an `.html` page with a 3D view."""
        out = options.local_path("path", path)
        write = writer_for(out, "path")
        out.parent.mkdir(parents=True, exist_ok=True)
        write(self._scene, out)

    def _bytes(self, ending: str) -> bytes:
        memory = io.BytesIO()
        _writer(ending)(self._scene, memory)
        return memory.getvalue()

    def _repr_png_(self) -> bytes:  # For viewers that show no HTML.
        return self._bytes(".png")

    def _repr_html_(self) -> str:
        data = base64.b64encode(self._bytes(".gif")).decode()
        return f'<img src="data:image/gif;base64,{data}" alt="{html.escape(self._scene.title)}">'


@options.spelling_checked
def show(
    store: Store | str | os.PathLike[str],
    video: str | Video,
    config: ClipConfig | None = None,
    *,
    clip: int | None = None,
) -> Picture:
    """A picture of a video's depth beside one of its evaluation clips. It needs the `plot` extra.

    Examples:
        >>> show("ntu.zarr", "S001C001P001R001A023").save("clip.gif")

    Args:
        store: A store or its path.
        video: One of its videos, or the name of one.
        config: None means the dataset's preset, and a dict changes fields of that. Without a
            camera, NTU is drawn with "kinect", which keeps the true proportions.
        clip: Which of the video's clips to show. None means the middle one.
    """
    _writer(".png")  # Says now if the extra is missing, not while displaying.
    store = Store(store) if isinstance(store, (str, os.PathLike)) else store
    catalog = catalog_of(store)
    if not isinstance(video, (str, Video)):
        options.refuse("video", video, "a video's name, or an ntukit.Video")
    name = video.name if isinstance(video, Video) else catalog.find_name(video)
    chosen = config_on(catalog.dataset, config)
    return Picture(make_scene(store, name, chosen, clip))
