"""From a store to clips, in stages: plan, decode, filter, pick, finish and derive."""
