"""PointCMP's dataset classes, for MSR-Action3D. `meta` is a list of videos, or None for all."""

from __future__ import annotations

from ntukit._sampling.batches import Transform
from ntukit.compat._dataset import Changes, Root, StrPath
from ntukit.compat._msr import MSRDataset, SubClips

__all__ = ["CLRMSRSubject", "MSRAction3D"]


class MSRAction3D(MSRDataset):
    """Gives (clip, label, video index). As in PointCMP, `sub_clips` does not split the clip."""

    _steps = ("step_between_clips", "step_between_frames")
    _starts_follow_step = _takes_list = True

    def __init__(
        self,
        root: Root,
        meta: StrPath | None,
        frames_per_clip: int = 16,
        step_between_clips: int = 1,
        num_points: int = 2048,
        step_between_frames: int = 1,
        sub_clips: int = 4,
        train: bool = True,
        *,
        protocol: str | None = None,
        config: Changes = None,
        transform: Transform | None = None,
    ) -> None:
        self.sub_clips = sub_clips
        sizes = frames_per_clip, step_between_clips, step_between_frames, num_points
        super().__init__(root, meta, sizes, train, protocol, config, transform)


class CLRMSRSubject(SubClips):
    """Gives (clip, video index), for pre-training. With `train=False` it is the test side.

    A clip has the shape (sub_clips, frames_per_clip / sub_clips, num_points, 3).
    """

    _steps = ("step_between_clips", "step_between_frames")
    _takes_list = True

    def __init__(
        self,
        root: Root,
        meta: StrPath | None,
        frames_per_clip: int = 16,
        step_between_clips: int = 1,
        num_points: int = 2048,
        sub_clips: int = 4,
        step_between_frames: int = 1,
        train: bool = True,
        *,
        protocol: str | None = None,
        config: Changes = None,
        transform: Transform | None = None,
    ) -> None:
        self.sub_clips = sub_clips
        sizes = frames_per_clip, step_between_clips, step_between_frames, num_points
        super().__init__(root, meta, sizes, train, protocol, config, transform)
        self._check_sub_clips(self.frames_per_clip)
