"""Searches among the points of one frame, for the sampler, the tubes and `ntukit.ops`."""
