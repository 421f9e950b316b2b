"""The one way to a file's bytes, and what its failures mean."""
