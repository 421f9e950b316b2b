"""The baselines and the measurements of `scripts/benchmark.py`."""
