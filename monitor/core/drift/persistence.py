"""How long a score remembers itself within a stream. Evidence closer together than that counts once."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from stlwatch.monitor.core.drift.cohorts import Cohorts
from stlwatch.signals import Floats

FOREVER = 1 << 40
FORGOTTEN = 0.25
"""The correlation under which two tiles pass for independent."""
LEAST_PAIRS = 16
LONGEST_MEMORY_IN_SPANS = 8


@dataclass(frozen=True, slots=True)
class Persistence:
    spacing: int
    """Tiles this far apart are nearly independent: a power of two, or FOREVER for a trait of the stream."""
    tiles_per_draw: float
    """How many consecutive tiles are worth one independent draw."""


def persistence_of(values: Floats, cohorts: Cohorts, binary: bool) -> Persistence:
    """`values` has one score of every baseline tile, NaN where it has none."""
    known = ~np.isnan(values)
    ages, streams = cohorts.ages[known], cohorts.streams[known]
    scores = _standardised(values[known], cohorts.of_ages(ages), binary)
    tiles_per_draw, lag, correlation = 1.0, 1, 0.0
    oldest = int(np.ptp(ages)) if len(ages) else 0
    while lag <= max(1, 0.6 * oldest):
        pairs = (streams[lag:] == streams[:-lag]) & (ages[lag:] - ages[:-lag] <= 2 * lag)
        if pairs.sum() < LEAST_PAIRS:
            break
        earlier, later = scores[:-lag][pairs], scores[lag:][pairs]
        correlation = min(1.0, earlier @ later / max(1e-12, np.sqrt((earlier @ earlier) * (later @ later))))
        if correlation < FORGOTTEN:
            return Persistence(lag, tiles_per_draw + 2 * max(0.0, correlation) * lag)
        tiles_per_draw += 2 * correlation * lag
        lag *= 2
    # The streams end before the score forgets, so its decay is carried on from the last lag measured.
    while correlation >= FORGOTTEN and lag <= LONGEST_MEMORY_IN_SPANS * oldest:
        correlation *= correlation
        if correlation < FORGOTTEN:
            return Persistence(lag, tiles_per_draw)
        tiles_per_draw += 2 * correlation * lag
        lag *= 2
    return Persistence(FOREVER, float(FOREVER))


def _standardised(values: Floats, groups: np.ndarray, binary: bool) -> Floats:
    """Normal scores within each cohort, so that neither age nor outliers pass for memory."""
    sizes = np.bincount(groups)
    if binary:
        return values - (np.bincount(groups, values) / np.maximum(1, sizes))[groups]
    by_value = values.argsort()
    order = by_value[groups[by_value].astype(np.int16).argsort(kind="stable")]
    ranks = np.empty(len(values))
    ranks[order] = np.arange(len(values))
    return ndtri((ranks - (np.cumsum(sizes) - sizes)[groups] + 0.5) / sizes[groups])
