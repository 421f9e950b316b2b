"""Getting an epoch of batches ready ahead of time. Nothing here imports torch."""
