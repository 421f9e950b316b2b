"""One video of a store, as users see it."""

from __future__ import annotations

import numpy as np

from ntukit._core import options
from ntukit._core.arrays import Array
from ntukit._core.camera import Camera, lens_of, points_of, through
from ntukit._core.errors import StoreError, warn
from ntukit._core.frames import DepthFrame, Frame
from ntukit._datasets.body import ACTORS, STATE, empty_skeleton
from ntukit._datasets.known import CAMERAS, camera_named, check_camera
from ntukit._store.catalog import Catalog
from ntukit._store.spec import NO_CAMERA


def camera_for(catalog: Catalog, camera: str | Camera | None) -> Camera | None:
    """The camera that an option stands for in this store. An xyz store has none."""
    camera, spec = check_camera(camera), catalog.spec
    if spec.xyz:
        if camera is not None:
            options.refuse("camera", camera, f"None: {catalog.path} is an xyz store, without depth")
        return None
    if isinstance(camera, Camera):
        return camera
    grid, cameras = spec.grid, spec.dataset.cameras
    if camera and (camera not in cameras or grid.camera == NO_CAMERA):
        return camera_named(camera, grid.shape)
    if grid.camera in cameras and grid.shape != spec.dataset.frame_shape:
        warn(  # Releases before 2.0 recorded such a camera, and a store's samples never change.
            f"These frames have {grid.width} x {grid.height} pixels, but they get the camera "
            f"{camera or grid.camera!r}, which is for another size. Their points will be skewed. "
            "Give an ntukit.Camera with their own intrinsics as the camera."
        )
    return CAMERAS[camera] if camera else spec.source_camera()


class Video:
    """One video of a store. Frames are numbered from 0."""

    def __init__(self, catalog: Catalog, name: str) -> None:
        self._catalog, self._number = catalog, catalog.number(name)
        self.name = name
        self.num_frames = int(catalog.frames[self._number])

    def __repr__(self) -> str:
        return f"<ntukit.Video {self.name}, {self.num_frames} frames>"

    @property
    def label(self) -> int:
        """The class: the action's number minus one, or what a table gave."""
        return int(self._catalog.table["label"][self._number])

    def _frame(self, t: int) -> Frame:
        if not isinstance(t, (int, np.integer)) or not -self.num_frames <= t < self.num_frames:
            raise IndexError(f"t={t!r}: {self.name} has frames 0 to {self.num_frames - 1}")
        part, slot = self._catalog.locate(self._number)
        with self._catalog.reading(self._number):
            return part.frame(slot, t)

    def depth(self, t: int) -> Array:
        """Frame `t` as a (height, width) uint16 map, with 0 for no point.

        Its values are those of the source: for NTU, millimetres.
        """
        frame = self._frame(t)
        if not isinstance(frame, DepthFrame):
            raise StoreError(f"{self._catalog.path} is an xyz store: it has points, but no depth")
        return frame.image(self._catalog.spec.grid.shape)

    def points(self, t: int, camera: str | Camera | None = None) -> Array:
        """Frame `t` as (P, 3) float32 points in raster order.

        `camera` is "pstnet", "kinect", "msr" or a `Camera`. None is the source's own, which gives
        the points of the legacy loader.
        """
        spec, chosen, frame = self._catalog.spec, camera_for(self._catalog, camera), self._frame(t)
        if chosen is None or not isinstance(frame, DepthFrame):
            scale = self._catalog.dataset.loader_scale
            return (np.asarray(frame, np.float64) * scale).astype(np.float32)
        return points_of(frame, lens_of(chosen, spec.grid.width, spec.unit_mm))

    def joints(self, camera: str | Camera | None = None) -> tuple[Array, Array]:
        """The (frames, 2, 25, 3) float32 joints of two actors, and their (frames, 2, 25) states.

        They are in the coordinates of `points` under the same `camera`. A state is 0 for absent, 1
        for inferred or 2 for tracked. An absent joint is 0.
        """
        self._catalog.need_skeletons("joints()")
        spec, chosen = self._catalog.spec, camera_for(self._catalog, camera)
        assert chosen is not None
        skeleton, both = (
            self._catalog.skeleton(self._number),
            empty_skeleton(ACTORS, self.num_frames),
        )
        both[: len(skeleton)] = skeleton
        both = both.swapaxes(0, 1)
        lens = lens_of(chosen, spec.grid.width)
        joints = np.stack(through(lens, *np.moveaxis(both[..., :STATE], 3, 0)), axis=3)
        return np.ascontiguousarray(joints), both[..., STATE].astype(np.int64, order="C")
