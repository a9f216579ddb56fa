"""Which cells of a window mattered to a model, and how far to believe the answer."""
