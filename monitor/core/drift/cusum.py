"""Running evidence of drift: a CUSUM of winnings for each lane, score and bet."""

import math
from collections.abc import Sequence

import numpy as np
from numba import njit

from stlwatch.monitor.core.drift.bets import BETS, BINS, Odds
from stlwatch.monitor.core.drift.cohorts import LANES
from stlwatch.signals import Floats, Ints

RECOVERY = 8.0
"""An episode ends once all evidence is this far below the alarm. Under lasting drift that is rare: e^-8."""
FADING = 0.02
"""During an episode, what a tile that cannot be judged takes off, so that stale evidence cannot hold it open."""


class Cusum:
    def __init__(self, odds: Sequence[Odds], tiles_per_false_alarm: float) -> None:
        # On healthy tiles one CUSUM reaches h at most once in e^h of them, and there are many CUSUMs.
        self.alarm = math.log(len(odds) * BETS * max(10.0, tiles_per_false_alarm))
        self.calm = max(self.alarm - RECOVERY, self.alarm / 2)
        self.edges = np.stack([each.edges for each in odds], axis=1)
        self.winnings = np.stack([each.winnings for each in odds], axis=1)
        self.spacings = np.stack([each.spacings for each in odds], axis=1)
        self.sums = np.zeros((LANES, len(odds), BETS))
        self.in_episode = False

    def replace(self, score: int, odds: Odds) -> None:
        self.edges[:, score], self.winnings[:, score] = odds.edges, odds.winnings
        self.spacings[:, score], self.sums[:, score] = odds.spacings, 0.0

    def advance(self, scores: Floats, cohorts: Ints, ages: Ints) -> int | None:
        """Takes tiles up to the one that starts or ends an episode, and returns its position."""
        stop = _advance(
            scores, cohorts, ages, self.edges, self.winnings, self.spacings, self.sums,
            self.alarm, self.calm, self.in_episode,
        )  # fmt: skip
        if stop == len(scores):
            return None
        self.in_episode = not self.in_episode
        if not self.in_episode:
            self.sums[:] = 0
        return stop

    def strongest(self) -> list[tuple[int, int, int]]:
        """Lane, score and bet, for each score at least half way to the alarm, the strongest first."""
        by_score = self.sums.max(axis=(0, 2))
        found = []
        for score in np.argsort(-by_score, kind="stable")[: (by_score >= self.alarm / 2).sum()].tolist():
            lane, bet = divmod(int(self.sums[:, score].argmax()), BETS)
            found.append((lane, score, bet))
        return found

    def won(self, score: int, bet: int, values: Floats, cohorts: Ints) -> Floats:
        """What one bet wins on each of some tiles."""
        bins = (self.edges[cohorts, score] < values[:, None]).sum(axis=1)
        return np.where(np.isnan(values), 0.0, self.winnings[cohorts, score, bins, bet])

    def snapshot(self) -> Floats:
        return self.sums.copy()

    def restore(self, sums: Floats, in_episode: bool) -> None:
        self.sums, self.in_episode = sums.copy(), in_episode


@njit(cache=True, nogil=True)
def _advance(
    scores: Floats,
    cohorts: Ints,
    ages: Ints,
    edges: Floats,
    winnings: Floats,
    spacings: Ints,
    sums: Floats,
    alarm: float,
    calm: float,
    in_episode: bool,
) -> int:
    warm = 0
    for total in sums.ravel():
        warm += int(total > calm)
    for tile in range(len(scores)):
        cohort, age, highest = cohorts[tile], ages[tile], 0.0
        for score in range(scores.shape[1]):
            value, spacing = scores[tile, score], spacings[cohort, score]
            lane = age & (spacing - 1)
            judged = spacing > 0 and lane < LANES and not np.isnan(value)
            if judged:
                found = 0
                for edge in range(BINS):
                    found += edges[cohort, score, edge] < value
                for bet in range(BETS):
                    before = sums[lane, score, bet]
                    after = sums[lane, score, bet] = min(alarm, max(0.0, before + winnings[cohort, score, found, bet]))
                    warm += int(after > calm) - int(before > calm)
                    highest = max(highest, after)
            if in_episode and not (judged and lane == age % LANES):
                for bet in range(BETS):
                    if sums[age % LANES, score, bet] > calm:
                        sums[age % LANES, score, bet] -= FADING
                        warm -= sums[age % LANES, score, bet] <= calm
        if (warm == 0) if in_episode else (highest >= alarm):
            return tile
    return len(scores)
