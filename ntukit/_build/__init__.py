"""From sources to a store: find the videos, plan, convert them, publish the parts, and verify."""
