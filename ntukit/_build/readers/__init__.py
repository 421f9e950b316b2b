"""One reader for each file format, and the step from their arrays to frames."""
