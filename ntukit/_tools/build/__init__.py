"""Building a store: the routine, its tasks, and where they run."""
