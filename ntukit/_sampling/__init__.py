"""From a store to clips, in stages: plan, decode, pick and finish. `stages.py` runs them."""
