"""The dataset classes of P4Transformer. PST-Transformer has the same one for NTU."""

from __future__ import annotations

from ntukit._sampling.batches import Transform
from ntukit.compat._dataset import Changes, Root
from ntukit.compat._msr import MSRDataset
from ntukit.compat._ntu import OneStepDataset

__all__ = ["MSRAction3D", "NTU60Subject"]


class NTU60Subject(OneStepDataset):
    """Gives (clip, label, video index). Clips are normalised to the unit ball."""


class MSRAction3D(MSRDataset):
    """Gives (clip, label, video index). A clip starts at every frame."""

    _steps = ("frame_interval",)

    def __init__(
        self,
        root: Root,
        frames_per_clip: int = 16,
        frame_interval: int = 1,
        num_points: int = 2048,
        train: bool = True,
        *,
        protocol: str | None = None,
        config: Changes = None,
        transform: Transform | None = None,
    ) -> None:
        sizes = frames_per_clip, frame_interval, num_points
        super().__init__(root, None, sizes, train, protocol, config, transform)
