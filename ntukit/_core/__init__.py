"""What every other folder builds on. Nothing here knows a dataset or a store."""
