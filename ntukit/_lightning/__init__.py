"""The Lightning side: the DataModule, the metric and the callback."""
