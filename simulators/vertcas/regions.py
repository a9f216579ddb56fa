"""Where in (tau, h) an advisory is unsafeable, for a level intruder and an interval of ownship's rates."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from stlwatch.errors import InputError
from stlwatch.signals import Bools, Floats
from stlwatch.simulators.vertcas import flight
from stlwatch.simulators.vertcas.advisories import (
    ADVISORIES,
    ALLOWED_COUNTS,
    GREATEST_RATE,
    SENSES,
    Timing,
    advisory_index,
)
from stlwatch.simulators.vertcas.curves import Curve

Rates = tuple[float, float]
DEFAULT_TIMING = Timing()
NO_WIDTH = 1e-9
FOR_EVER = 1e6


@dataclass(frozen=True, slots=True)
class Unsafeable:
    """The states with tau <= `end` and lower(tau) <= h <= upper(tau)."""

    raw_lower: Curve
    raw_upper: Curve
    lower: Curve
    """The least of `raw_lower` from tau to the end, since a conflict lasts a while."""
    upper: Curve
    end: float


@dataclass(frozen=True, slots=True)
class Region:
    """The states in which an advisory is unsafeable though an allowed one is safeable."""

    own: Unsafeable
    core_lower: Curve
    """In the core, no allowed advisory is safeable."""
    core_upper: Curve
    core_end: float

    def bands(self, tau: ArrayLike) -> Floats:
        """The h under the core and over it, of shape (..., band, low and high); NaN where there is none."""
        taus = np.asarray(tau, float)
        lower, upper, beside_core = self.own.lower(taus), self.own.upper(taus), taus < self.core_end
        under = [lower, np.where(beside_core, np.minimum(upper, self.core_lower(taus)), upper)]
        over = [np.where(beside_core, np.maximum(lower, self.core_upper(taus)), upper), upper]
        bands = np.moveaxis(np.array([under, over]), (0, 1), (-2, -1))
        exists = (bands[..., 1] - bands[..., 0] > NO_WIDTH) & ((taus >= 0) & (taus <= self.own.end))[..., None]
        return np.where(exists[..., None], bands, np.nan)

    def contains(self, tau: ArrayLike, h: ArrayLike) -> Bools:
        taus, heights, own = np.asarray(tau, float), np.asarray(h, float), self.own
        within = (taus >= 0) & (taus <= own.end) & (own.lower(taus) <= heights) & (heights <= own.upper(taus))
        under, over = heights < self.core_lower(taus) - NO_WIDTH, heights > self.core_upper(taus) + NO_WIDTH
        return within & ((taus > self.core_end) | under | over)


def safe_bound(advisory: str, rates: Rates, timing: Timing = DEFAULT_TIMING) -> Curve | None:
    """Following a climb for ever is enough for h under the curve, and a descent for h over it. COC has none."""
    index = advisory_index(advisory)
    if not SENSES[index]:
        return None
    paths = _paths(index, rates, timing.pilot_delay, FOR_EVER)
    return Curve(paths[0]) if SENSES[index] > 0 else -Curve(paths[1])


@lru_cache(maxsize=1024)
def unsafeable(advisory: str, rates: Rates, timing: Timing = DEFAULT_TIMING) -> Unsafeable:
    paths = _paths(advisory_index(advisory), rates, timing.pilot_delay, timing.interval)
    under, over, end = Curve(paths[0]), Curve(paths[1]), flight.meeting_time(paths)
    return Unsafeable(under, -over, under.least_ahead(end), -over.least_ahead(end), end)


def checked_region(previous: str, advisory: str, rates: Rates, timing: Timing = DEFAULT_TIMING) -> Region:
    return Region(unsafeable(advisory, rates, timing), *_core(allowed_after(previous), rates, timing))


def allowed_after(previous: str) -> tuple[str, ...]:
    return ADVISORIES[: ALLOWED_COUNTS[advisory_index(previous)]]


@lru_cache(maxsize=512)
def _core(allowed: tuple[str, ...], rates: Rates, timing: Timing) -> tuple[Curve, Curve, float]:
    descent, climb = (unsafeable(advisory, rates, timing) for advisory in allowed[-2:])
    # The gap between the edges never widens, so a finer and finer grid finds where it closes.
    early, late = 0.0, min(descent.end, climb.end)
    for _ in range(5):
        taus = np.linspace(early, late, 257)
        still_open = np.count_nonzero((climb.lower(taus) <= descent.upper(taus))[1:-1])
        early, late = taus[still_open], taus[still_open + 1]
    return climb.lower, descent.upper, float(late)


def _paths(advisory: int, rates: Rates, delay: float, interval: float) -> Floats:
    if not -GREATEST_RATE <= rates[0] <= rates[1] <= GREATEST_RATE:
        raise InputError(f"rates run from low to high, within {GREATEST_RATE:g} ft/s of level; got {rates}")
    paths = np.empty((2, flight.STRETCHES, 4))
    for path, side, rate in zip(paths, (1.0, -1.0), rates, strict=True):
        flight.lowest_path(path, advisory, side, float(rate), delay, interval)
    return paths
