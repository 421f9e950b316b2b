"""The dataset class of P4Transformer and PST-Transformer."""

from ntukit.compat._ntu import OneStepDataset

__all__ = ["NTU60Subject"]


class NTU60Subject(OneStepDataset):
    """Gives (clip, label, video index). Clips are normalised to the unit ball."""
