"""The PyTorch side: datasets, DataLoaders and pinned memory."""
