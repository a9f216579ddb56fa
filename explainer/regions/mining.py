"""Stream mining: regions learn from novel windows, and only where those fall."""

import numpy as np

from stlwatch.explainer.regions.novelty import Regions
from stlwatch.signals import Floats

FIRST_ROUND = 256


def mine(regions: Regions, windows: Floats) -> Regions:
    """Takes the windows in rounds of doubling size. What one round has made familiar, the next leaves alone."""
    rng, start, size = np.random.default_rng(0), 0, FIRST_ROUND
    while start < len(windows):
        arrived = windows[start : start + size]
        leaves, novel = regions.screen(arrived)
        if novel.any():
            regions = regions.regrown(arrived[novel], leaves[novel], rng)
        start, size = start + size, 2 * size
    return regions
