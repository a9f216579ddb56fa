"""Drift: whether each stream, and the fleet, still behaves as the baseline did; and if not, what is wrong."""
