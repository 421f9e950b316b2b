"""MaST-Pre's dataset classes. Both normalise clips to the unit ball."""

from ntukit.compat._ntu import TwoStepDataset

__all__ = ["CLRNTU60Subject", "NTU60Subject"]


class NTU60Subject(TwoStepDataset):
    """Gives (clip, label, video index), for fine-tuning."""


class CLRNTU60Subject(TwoStepDataset):
    """Gives (clip, video index), for pre-training. With `train=False` it is the test side."""

    _with_label = False
