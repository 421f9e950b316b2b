"""The compiled stages of a clip. `stages.py` runs them all on a batch."""
