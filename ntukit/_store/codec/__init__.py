"""Frames as records, and chunks as zstd frames."""
