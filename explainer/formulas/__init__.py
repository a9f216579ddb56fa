"""Conjunctions of past-time STL terms: their text, their robustness, and where they hold."""
