"""The PyTorch and Lightning side: dataset, loader, DataModule, metric and callback."""
