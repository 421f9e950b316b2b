"""The Zarr store: its format, its writer and its readers."""
