"""PSTNet's dataset class."""

from ntukit.compat._ntu import OneStepDataset

__all__ = ["NTU60Subject"]


class NTU60Subject(OneStepDataset):
    """Gives (clip, label, video index). Clips are not normalised."""

    _normalize = "none"
