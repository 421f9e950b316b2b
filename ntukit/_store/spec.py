"""What all videos of a store have in common."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np

from ntukit._core.arrays import Array
from ntukit._core.camera import CAMERAS, LEGACY_LOADER_SCALE, NTU_FRAME_SHAPE, UNITS, Camera
from ntukit._core.frames import DepthFrame


class Geometry(NamedTuple):
    """The frame size, camera and unit of a source. The defaults are those of NTU's PNGs."""

    height: int = NTU_FRAME_SHAPE[0]
    width: int = NTU_FRAME_SHAPE[1]
    camera: str = "pstnet"
    unit: str = "mm/65535"

    def __str__(self) -> str:
        return f"{self.width} x {self.height} pixels, camera {self.camera}, z in {self.unit}"

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    def source_camera(self) -> Camera:
        """The camera that gives the points which the legacy loader makes of such a source."""
        per_mm = UNITS[self.unit] * LEGACY_LOADER_SCALE
        return dataclasses.replace(CAMERAS[self.camera], units_per_mm=per_mm)

    def legacy_cloud(self, frame: DepthFrame) -> Array:
        """A frame as a legacy file holds it: (P, 3) float64, in its converter's arithmetic."""
        lens, mm = CAMERAS[self.camera], frame.depths
        rows, columns = np.divmod(frame.pixels.astype(np.int64), self.width)
        z = (mm / 65535).astype(np.float32) if self.unit == "mm/65535" else mm * UNITS[self.unit]
        return np.stack([(columns - lens.cx) / lens.fx * z, (rows - lens.cy) / lens.fy * z, z], 1)


class Settings(NamedTuple):
    """How a store was asked to be built. The defaults lose nothing."""

    encoding: str = "depth"
    depth_step_mm: int = 1
    max_points: int | None = None

    def __str__(self) -> str:
        flags = f"--encoding {self.encoding} --depth-step-mm {self.depth_step_mm}"
        return flags + (f" --max-points {self.max_points}" if self.max_points else "")

    @property
    def loss(self) -> str | None:
        """What the store gives up, in words."""
        losses = []
        if self.depth_step_mm > 1:
            losses.append(f"depth rounded to steps of {self.depth_step_mm} mm")
        if self.max_points is not None:
            losses.append(f"at most {self.max_points:,} points a frame")
        return ", ".join(losses) or None


class Spec(NamedTuple):
    """All that is needed to turn a store's records into frames and points."""

    settings: Settings = Settings()
    geometry: Geometry | None = None  # An xyz store has none, nor has a store not yet begun.

    @property
    def xyz(self) -> bool:
        """Whether the store holds coordinates, and not pixels with their depth."""
        return self.settings.encoding == "xyz"

    @property
    def grid(self) -> Geometry:
        """The geometry of a depth store."""
        assert self.geometry is not None
        return self.geometry

    @property
    def area(self) -> int:
        """The pixels in a frame."""
        return 0 if self.xyz else self.grid.height * self.grid.width
