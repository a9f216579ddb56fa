"""How long a score remembers itself within a stream. Evidence closer together than that counts once."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from stlwatch.monitor.core.drift.cohorts import LOOSE, Cohorts
from stlwatch.signals import Floats

FOREVER = 1 << 40
FORGOTTEN = 0.25
"""The correlation under which two tiles pass for independent."""
LEAST_PAIRS = 16
LONGEST_MEMORY_IN_SPANS = 8


@dataclass(frozen=True, slots=True)
class Autocorrelation:
    correlations: dict[int, float]
    """By lag in tiles, for powers of two."""

    def spacing(self, at_least: int) -> int:
        """Tiles this far apart are nearly independent: a power of two, or FOREVER for a trait of the stream."""
        beyond = max(at_least, 2 * max(self.correlations, default=0))
        forgets = bool(self.correlations) and min(self.correlations.values()) < FORGOTTEN
        lags = [lag for lag, correlation in self.correlations.items() if lag >= at_least and correlation < FORGOTTEN]
        return min(lags, default=beyond if forgets else FOREVER)

    @property
    def tiles_per_draw(self) -> float:
        """How many consecutive tiles are worth one independent draw."""
        if (spacing := self.spacing(at_least=1)) == FOREVER:
            return float(FOREVER)
        return 1 + sum(2 * max(0.0, each) * lag for lag, each in self.correlations.items() if lag <= spacing)


def persistence_of(values: Floats, cohorts: Cohorts, binary: bool) -> Autocorrelation:
    """`values` has one score of every baseline tile, NaN where it has none."""
    known = ~np.isnan(values)
    ages, streams = cohorts.ages[known], cohorts.streams[known]
    scores = _standardised(values[known], cohorts.of_ages(ages), binary)
    oldest = int(np.ptp(ages)) if len(ages) else 0
    correlations, lag = {}, 1
    while lag <= max(1, 0.6 * oldest):
        pairs = (streams[lag:] == streams[:-lag]) & (ages[lag:] - ages[:-lag] <= 2 * lag)
        if pairs.sum() < LEAST_PAIRS:
            break
        earlier, later = scores[:-lag][pairs], scores[lag:][pairs]
        correlations[lag] = min(1.0, earlier @ later / max(1e-12, np.sqrt((earlier @ earlier) * (later @ later))))
        lag *= 2
    # Where the streams end before the score forgets, its decay is carried on from the last lag measured.
    while correlations.get(lag // 2, 0) >= FORGOTTEN and lag <= LONGEST_MEMORY_IN_SPANS * oldest:
        correlations[lag] = correlations[lag // 2] ** 2
        lag *= 2
    return Autocorrelation(correlations)


def _standardised(values: Floats, groups: np.ndarray, binary: bool) -> Floats:
    """Normal scores within each cohort, so that neither age nor outliers pass for memory."""
    sizes = np.bincount(groups)
    # A cohort of a few tiles has no spread of its own to speak of.
    groups = np.where(sizes[groups] < LEAST_PAIRS, LOOSE, groups)
    sizes = np.bincount(groups)
    if binary:
        return values - (np.bincount(groups, values) / np.maximum(1, sizes))[groups]
    by_value = values.argsort()
    order = by_value[groups[by_value].astype(np.int16).argsort(kind="stable")]
    ranks = np.empty(len(values))
    ranks[order] = np.arange(len(values))
    return ndtri((ranks - (np.cumsum(sizes) - sizes)[groups] + 0.5) / sizes[groups])
