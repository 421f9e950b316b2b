"""Synthetic data and a small model, for the demo and the example trainer."""
