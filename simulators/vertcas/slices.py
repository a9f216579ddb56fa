"""A checked region as trapezoids that cover it, or that lie inside it, and those as the verifier's polytopes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from stlwatch.errors import InputError
from stlwatch.networks.verifier import Polytopes
from stlwatch.signals import Floats, Ints
from stlwatch.simulators.vertcas.advisories import LEAST_TAU, TAU, V_OWN, H
from stlwatch.simulators.vertcas.curves import Curve
from stlwatch.simulators.vertcas.regions import NO_WIDTH, Rates, Region

Approximation = Literal["over", "under"]
LEAST_STEP = 1e-3
INSET = 1e-6
"""Keeps an under-approximation off the core's edge, which belongs to the core."""
FIRST, LAST, LOW, LOW_SLOPE, HIGH, HIGH_SLOPE = range(6)


@dataclass(frozen=True, slots=True)
class Trapezoids:
    rows: Floats
    """First and last tau, then for the lower and the upper edge its h at the first tau and its slope."""

    def corners(self) -> Floats:
        """Of shape (trapezoid, corner, tau and h), anticlockwise from the lower left."""
        first, last, low, low_slope, high, high_slope = self.rows.T
        heights = [low, low + low_slope * (last - first), high + high_slope * (last - first), high]
        return np.array([[first, last, last, first], heights]).T

    def as_seen(self) -> "Trapezoids":
        """As the networks see them: those under the least tau become intervals of h at that tau."""
        early = self.rows[:, FIRST] < LEAST_TAU
        if not early.any():
            return self
        heights = self.corners()[early, :, 1]
        order = heights.min(axis=1).argsort()
        lows, reach = heights.min(axis=1)[order], np.maximum.accumulate(heights.max(axis=1)[order])
        gaps = np.flatnonzero(lows[1:] > reach[:-1]).tolist()
        merged = [
            (LEAST_TAU, LEAST_TAU, lows[first], 0.0, reach[last], 0.0)
            for first, last in zip([0, *(gap + 1 for gap in gaps)], [*gaps, -1], strict=True)
        ]
        return Trapezoids(np.concatenate([merged, self.rows[~early]]))

    def true_tau(self, seen: float, h: float) -> float:
        """A tau that the networks see as `seen`, and at which h lies in a trapezoid."""
        if seen > LEAST_TAU:
            return seen
        first, last, low, low_slope, high, high_slope = self.rows[self.rows[:, FIRST] <= LEAST_TAU].T
        span = _where_positive(h - low, -low_slope, np.zeros(len(first)), np.minimum(last, LEAST_TAU) - first)
        since, until = _where_positive(high - h, high_slope, *span)
        widest = (until - since).argmax()
        return float(first[widest] + (since[widest] + until[widest]) / 2)


def approximate(region: Region, approximation: Approximation, step: float = 0.25) -> Trapezoids:
    """Each edge is a chord or a tangent at most `step` seconds long, so it errs by at most 2.02 step² ft."""
    if approximation not in ("over", "under") or not LEAST_STEP <= step < np.inf:
        raise InputError(f'an approximation is "over" or "under", with a step of at least {LEAST_STEP:g} s')
    own = region.own
    curves = (own.lower, own.upper, region.core_lower, region.core_upper)
    knots = [curve.starts for curve in curves[:2]] + [curve.starts.clip(0, region.core_end) for curve in curves[2:]]
    cuts = np.unique(np.concatenate([*knots, np.arange(0, own.end, step), [LEAST_TAU, region.core_end, own.end]]))
    cuts = cuts[cuts <= own.end]
    first, last = cuts[:-1], cuts[1:]
    lower, upper, core_lower, core_upper = (_from(curve, first) for curve in curves)
    beside_core = first < region.core_end
    lows = np.concatenate([lower, core_upper[:, beside_core]], axis=1)
    highs = np.concatenate([np.where(beside_core, core_lower, upper), upper[:, beside_core]], axis=1)
    first, last = np.concatenate([first, first[beside_core]]), np.concatenate([last, last[beside_core]])

    length, outwards = last - first, 1.0 if approximation == "over" else -1.0
    width, widening, bend = highs - lows
    exists = np.max([width + (widening + bend * at / 2) * at for at in (0, length / 2, length)], axis=0) > NO_WIDTH
    (low, low_slope), (high, high_slope) = _line(lows, length, -outwards), _line(highs, length, outwards)
    if approximation == "under":
        low, high = low + INSET, high - INSET
        since, until = _where_positive(high - low, high_slope - low_slope, np.zeros(len(first)), length)
        exists &= since < until
        since = np.minimum(since, length)
        first, last = first + since, np.where(until < length, first + until, last)
        low, high = low + low_slope * since, high + high_slope * since
    return Trapezoids(np.array([first, last, low, low_slope, high, high_slope]).T[exists])


def queries(shapes: Sequence[Trapezoids], rates: Sequence[Rates]) -> tuple[Polytopes, Ints]:
    """Each trapezoid over its interval of rates, with a level intruder; and the shape that each came from."""
    owners = np.repeat(np.arange(len(shapes)), [len(shape.rows) for shape in shapes])
    joined = Trapezoids(np.concatenate([shape.rows for shape in shapes]))
    first, last, low, low_slope, high, high_slope = joined.rows.T
    heights, ends = joined.corners()[:, :, 1], np.zeros((2, len(owners), 4))
    ends[:, :, H], ends[:, :, TAU] = (heights.min(axis=1), heights.max(axis=1)), (first, last)
    ends[:, :, V_OWN] = np.array(rates)[owners].T
    normals = np.zeros((len(owners), 2, 4))
    normals[:, :, H], normals[:, 0, TAU], normals[:, 1, TAU] = (-1, 1), low_slope, -high_slope
    limits = np.column_stack([low_slope * first - low, high - high_slope * first])
    return Polytopes(ends[0], ends[1], normals, limits), owners


def _from(curve: Curve, first: Floats) -> Floats:
    """The height, rate and acceleration with which the curve leaves each tau."""
    start, _, rate, acceleration = curve.pieces_at(first).T
    return np.array([curve(first), rate + acceleration * (first - start), acceleration])


def _line(parabolas: Floats, length: Floats, side: float) -> tuple[Floats, Floats]:
    """The chord or the middle tangent, whichever stays above (side 1) or below (side -1). They are parallel."""
    height, rate, acceleration = parabolas
    return height - np.where(side * acceleration < 0, acceleration * length**2 / 8, 0), rate + acceleration * length / 2


def _where_positive(value: Floats, slope: Floats, since: Floats, until: Floats) -> tuple[Floats, Floats]:
    """The part of each interval where value + slope * t is not negative; its ends cross if there is none."""
    zero = -value / np.where(slope == 0, 1.0, slope)
    until = np.where(slope < 0, np.minimum(until, zero), np.where((slope == 0) & (value < 0), -1.0, until))
    return np.where(slope > 0, np.maximum(since, zero), since), until
