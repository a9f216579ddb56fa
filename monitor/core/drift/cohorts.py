"""Which baseline tiles a live tile may be compared with. Young streams differ from old ones."""

from dataclasses import dataclass

import numpy as np

from stlwatch.signals import Bools, Ints

LANES = 16
"""Tile k of a stream goes to lane k mod 16, so that a lane's tiles are nearly independent."""
LOOSE = 0
"""The cohort of tiles whose age the baseline lacks. They meet all its tiles, and only gross drift counts."""
LEAST_STREAMS = 100
LEAST_STEADY_TILES = 4000
LEAST_STEADY_AGE = 8 * LANES
OWN_COHORT_AGES = 256
AGE_BAND = 1.15


@dataclass(frozen=True, slots=True)
class Cohorts:
    by_age: Ints
    """The cohort of each tile age; the last entry serves all greater ages."""
    members: list[Ints]
    """Per cohort, the baseline tiles that calibrate it."""
    thin: list[int]
    """Cohorts of one young age that have few streams. Their bets are fair, but weak."""
    steady: int | None
    """The cohort of streams that have settled, if the baseline's are long enough to have one."""
    streams: Ints
    ages: Ints
    """Of every baseline tile, held out or not; a stream's are together and in order."""

    @classmethod
    def of(cls, streams: Ints, ages: Ints, held_out: Bools) -> "Cohorts":
        calibrating = np.flatnonzero(held_out)
        members = [calibrating]
        oldest = int(ages.max(initial=0))
        by_age: list[int] = []
        thin = []
        # While many streams reach an age, it has a cohort of its own, or shares one with its near neighbours.
        while (start := len(by_age)) <= oldest:
            stop = min(oldest + 1, start + 1 if start < OWN_COHORT_AGES else int(start * AGE_BAND))
            band = calibrating[(ages[calibrating] >= start) & (ages[calibrating] < stop)]
            if len(np.unique(streams[band])) < LEAST_STREAMS:
                if start >= LANES:
                    break
                thin.append(len(members))
            by_age += [len(members)] * (stop - start)
            members.append(band)
        # Long recordings are taken to have settled, so they also speak for streams older than themselves.
        settled = calibrating[ages[calibrating] >= max(LANES, min(start, oldest // 2))]
        steady = oldest >= LEAST_STEADY_AGE and len(settled) >= LEAST_STEADY_TILES
        if not steady:
            return cls(np.array([*by_age, LOOSE]), members, thin, None, streams, ages)
        return cls(np.array([*by_age, len(members)]), [*members, settled], thin, len(members), streams, ages)

    def __len__(self) -> int:
        return len(self.members)

    def of_ages(self, ages: Ints) -> Ints:
        return self.by_age[np.minimum(ages, len(self.by_age) - 1)]

    def count_loose(self, ages: Ints) -> Ints:
        """All the tiles; those that thin cohorts judge; and those judged loosely."""
        counts = np.bincount(self.of_ages(ages), minlength=len(self))
        return np.array([len(ages), counts[self.thin].sum(), counts[LOOSE]])

    def shortfall(self, young: bool, length: int) -> str:
        """What the baseline would need for young, or old, loosely judged tiles to be judged in full."""
        streams = len(np.unique(self.streams))
        if young and streams < 2 * LEAST_STREAMS:
            return f"the baseline has {streams:,} of the {2 * LEAST_STREAMS} streams needed to judge a stream's start"
        long_enough = np.isin(self.streams, self.streams[self.ages >= LEAST_STEADY_AGE]) & (self.ages >= LANES)
        lacking = max(1, 2 * LEAST_STEADY_TILES - int(long_enough.sum())) * length
        return (
            f"to judge streams of this age, the baseline needs about {lacking:,} more samples, "
            f"in streams longer than {(LEAST_STEADY_AGE + 1) * length:,}"
        )
