"""Bets against "this tile is like the baseline's", as look-up tables.

A bet is fair or worse if the tile is like the baseline's, so the chance that a run of bets multiplies
its stake by K is at most 1/K. Each rests on an upper confidence bound of a chance, not its estimate,
so a small baseline gives weaker bets, not more false alarms.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import betaincinv, ndtr, ndtri

from stlwatch.monitor.core.drift.autocorrelation import FOREVER, persistence_of
from stlwatch.monitor.core.drift.cohorts import LANES, LOOSE, Cohorts
from stlwatch.signals import Floats, Ints

BINS = 32
BETS = 4
"""Two on a rise, then two on a fall."""
AMPLE_DRAWS = 2000
STEADY_TOLERANCE = 2.0
"""A long stream may have its own habits, so it may be in a tail this many times as often as the fleet."""
LOOSE_TOLERANCE = 3.0
LOOSE_FLOOR = 0.01
LOOSE_EVENT_FLOOR = 0.3
LEAST_ODDS = 0.4
"""A score is judged only if some tile could win this much, as a logarithm."""
# The share of the baseline below each bin edge; finest in the tails, where the evidence is.
EDGE_SHARES = ndtr(np.linspace(-3.6, 3.6, BINS - 1))


@dataclass(frozen=True, slots=True)
class Odds:
    """For one score, per cohort."""

    edges: Floats
    winnings: Floats
    """Of shape (cohort, bin, bet): the logarithm of what a stake is multiplied by."""
    spacings: Ints
    """A stream's tile k is bet on in lane k mod spacing, if there is such a lane. 0 is never."""


def no_odds(cohorts: Cohorts) -> Odds:
    count = len(cohorts)
    return Odds(np.full((count, BINS), np.inf), np.zeros((count, BINS, BETS)), np.zeros(count, np.int64))


def calibrate(values: Floats, cohorts: Cohorts, binary: bool = False) -> Odds:
    """`values` has one score of every baseline tile. A binary score is 0, 1, or NaN where it does not apply."""
    persistence = persistence_of(values, cohorts, binary)
    blank = no_odds(cohorts)
    edges, winnings = blank.edges, blank.winnings
    for cohort, members in enumerate(cohorts.members):
        members = members[~np.isnan(values[members])]
        if not len(members):
            continue
        streams = 1 + np.count_nonzero(np.diff(cohorts.streams[members]))
        draws = max(float(streams), len(members) / persistence.tiles_per_draw)
        tolerance = {LOOSE: LOOSE_TOLERANCE, cohorts.steady: STEADY_TOLERANCE}.get(cohort, 1.0)
        if binary:
            edges[cohort, 0] = 0.5
            winnings[cohort, :2] = _event_winnings(float(values[members].mean()), draws, tolerance, cohort == LOOSE)
        else:
            edges[cohort, :-1] = np.sort(values[members])[_edge_ranks(len(members))]
            winnings[cohort] = _rank_winnings(len(members), round(draws), tolerance, cohort == LOOSE)
    spacings = np.full(len(cohorts), persistence.spacing(at_least=LANES))
    # The loose bets have room for some dependence, and a lone stream cannot wait for sixteen lanes to fill.
    spacings[LOOSE] = min(FOREVER, 2 * persistence.spacing(at_least=1))
    return Odds(edges, winnings, np.where(winnings.max(axis=(1, 2)) >= LEAST_ODDS, spacings, 0))


def _edge_ranks(count: int) -> Ints:
    ranks = np.minimum((EDGE_SHARES * count).astype(int), count - 1)
    # Mirrored, so that one table serves a rise and a fall.
    ranks[BINS // 2 :] = count - 1 - ranks[: BINS // 2 - 1][::-1]
    return ranks


def _at_most(share: Floats | float, draws: float, loose: bool) -> Floats:
    """An upper confidence bound on a chance that was seen as `share`.

    Among hundreds of bounds some fail. With ample draws they fail by too little to matter; with few they must not.
    Loose bets have their tolerance for that.
    """
    risk = 0.1 if loose else np.clip(0.1 * (draws / AMPLE_DRAWS) ** 3, 1e-4, 0.1)
    return np.nan_to_num(betaincinv(share * draws + 1, (1 - share) * draws, 1 - risk), nan=1.0)


@lru_cache(maxsize=1024)
def _rank_winnings(count: int, draws: int, tolerance: float, loose: bool) -> Floats:
    """Likelihood ratios for a normal shift: of all tiles (dense), or of a minority (sparse)."""
    beyond = _at_most((count - 1 - _edge_ranks(count)) / count, draws, loose)
    beyond = np.minimum(1.0, LOOSE_FLOOR * loose + tolerance * beyond)
    tails = np.concatenate([[1.0], beyond, [0.0]])

    def shifted(by: float) -> Floats:
        mass, width = -np.diff(ndtr(ndtri(tails) + by)), -np.diff(tails)
        # An empty bin takes the odds of the one below, which keeps the bet rising and so keeps it fair.
        return np.maximum.accumulate(np.where(width > 1e-12, mass / np.maximum(width, 1e-12), 0.0))

    minority = 0.5 if loose else 0.1
    rising = np.column_stack([0.01 + 0.99 * shifted(1.5), 1 - minority + minority * shifted(2.0)])
    return np.log(np.hstack([rising, rising[::-1]]))


def _event_winnings(share: float, draws: float, tolerance: float, loose: bool) -> Floats:
    """Likelihood ratios for odds 4 and 20 times those of the baseline, either way; for no event, then one."""
    winnings = np.zeros((2, BETS))
    for side, seen in enumerate((share, 1 - share)):
        chance = min(1.0, max(LOOSE_EVENT_FLOOR * loose, tolerance * float(_at_most(seen, draws, loose))))
        for size, factor in enumerate((4.0, 20.0)):
            fair = 1 - chance + chance * factor
            winnings[:: -1 if side else 1, 2 * side + size] = np.log([1 / fair, factor / fair])
    return winnings
