"""PSTNet's dataset classes."""

from __future__ import annotations

from ntukit._sampling.batches import Transform
from ntukit.compat._dataset import Changes, Root
from ntukit.compat._msr import MSRDataset
from ntukit.compat._ntu import OneStepDataset

__all__ = ["MSRAction3D", "NTU60Subject"]


class NTU60Subject(OneStepDataset):
    """Gives (clip, label, video index). Clips are not normalised."""

    _normalize = "none"


class MSRAction3D(MSRDataset):
    """Gives (clip, label, video index). Clips start at every frame. The spelling is PSTNet's."""

    _steps = ("frame_inverval",)

    def __init__(
        self,
        root: Root,
        frames_per_clip: int = 16,
        frame_inverval: int = 1,
        num_points: int = 2048,
        train: bool = True,
        *,
        protocol: str | None = None,
        config: Changes = None,
        transform: Transform | None = None,
    ) -> None:
        sizes = frames_per_clip, frame_inverval, num_points
        super().__init__(root, None, sizes, train, protocol, config, transform)
