"""Aircraft tracks, paired into the encounters that ACAS Xu reads."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from pyproj import Geod
from scipy.spatial import KDTree

from stlwatch.signals import Floats, Ints, Signal
from stlwatch.simulators.acas_xu import MODEL_RANGES, TAUS, wrap

STATE = (
    Signal("latitude", "deg"),
    Signal("longitude", "deg"),
    Signal("groundspeed", "ft/s"),
    Signal("track", "deg"),
    Signal("altitude", "ft", default=0.0),
    Signal("vertical_rate", "ft/s", default=0.0),
)
LATITUDE, LONGITUDE, SPEED, TRACK, ALTITUDE, CLIMB = range(6)
LONGEST_COAST_SECONDS = 15.0
"""Reports farther apart than this have a gap between them."""
VERTICAL_MISS_FT = 100.0
METRES_PER_FOOT = 0.3048
EARTH_RADIUS_FT = 20_902_000.0
STATES_AT_ONCE = 1 << 17
EARTH = Geod(ellps="WGS84")


@dataclass(frozen=True, slots=True)
class Encounters:
    times: Floats
    own: Ints
    intruder: Ints
    values: Floats
    """rho, theta, psi, v_own, v_int and tau."""
    share: float


def encounters(
    aircraft: Ints, times: Floats, states: Floats, period: float, ownship: int | None
) -> Iterator[Encounters]:
    """From reports in any order, a stretch of time at once. With no `ownship`, each aircraft is one in turn."""
    order = np.lexsort((times, aircraft))
    aircraft, times, states = aircraft[order], times[order], states[order]
    # A report serves the ticks up to its aircraft's next. Before a gap it serves only the first.
    firsts = np.ceil(times / period - 1e-3).astype(np.int64)
    goes_on = np.append((np.diff(aircraft) == 0) & (np.diff(times) <= LONGEST_COAST_SECONDS), False)
    counts = np.where(goes_on, np.roll(firsts, -1) - firsts, firsts * period - times < period / 2)
    order = np.argsort(firsts, kind="stable")
    aircraft, times, states, firsts, counts = aircraft[order], times[order], states[order], firsts[order], counts[order]
    totals = np.cumsum(counts)
    cuts = np.unique(firsts[totals.searchsorted(np.arange(0, totals[-1], STATES_AT_ONCE))]).tolist()
    for start, stop in zip(cuts, [*cuts[1:], (firsts + counts).max()], strict=False):
        low, high = firsts.searchsorted([start - counts.max(), stop])
        begin = np.maximum(firsts[low:high], start)
        served = np.maximum(0, np.minimum(firsts[low:high] + counts[low:high], stop) - begin)
        reports = np.repeat(np.arange(low, high), served)
        ticks = np.repeat(begin - (np.cumsum(served) - served), served) + np.arange(len(reports))
        now = ticks / (1 / period)
        flown = _flown(states[reports], np.maximum(0, now - times[reports]))
        own, other = _pairs(ticks, aircraft[reports], flown, ownship)
        names = aircraft[reports]
        yield Encounters(now[own], names[own], names[other], relative(flown[own], flown[other]), high / len(firsts))


def _flown(states: Floats, seconds: Floats) -> Floats:
    """Straight on, as a tracker coasts between reports."""
    moved, rows = states.copy(), np.flatnonzero(seconds)
    metres = states[rows, SPEED] * seconds[rows] * METRES_PER_FOOT
    longitude, latitude, track = states[rows].T[[LONGITUDE, LATITUDE, TRACK]]
    moved[rows, LONGITUDE], moved[rows, LATITUDE], _ = EARTH.fwd(longitude, latitude, track, metres)
    moved[:, ALTITUDE] += states[:, CLIMB] * seconds
    return moved


def _pairs(ticks: Ints, aircraft: Ints, states: Floats, ownship: int | None) -> tuple[Ints, Ints]:
    """Each state with all that are in the networks' range at its tick, and with the nearest in any case."""
    latitude, longitude = np.radians(states[:, LATITUDE]), np.radians(states[:, LONGITUDE])
    # Time is a fourth axis, on which one tick is farther than any two places on the unit sphere.
    axes = (np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude))
    points = np.column_stack([*axes, 4.0 * (ticks - ticks[:1])])
    tree = KDTree(points, balanced_tree=False)
    close = tree.query_pairs(MODEL_RANGES["rho"][1] / EARTH_RADIUS_FT, output_type="ndarray")
    alone = np.setdiff1d(np.arange(len(points)), close)
    nearest = tree.query(points[alone], k=[2], distance_upper_bound=3.0)[1][:, 0]
    pairs = np.concatenate([close, close[:, ::-1], np.column_stack([alone, nearest])[nearest < len(points)]])
    if ownship is not None:
        pairs = pairs[aircraft[pairs[:, 0]] == ownship]
    own, other = pairs.T
    order = np.lexsort((aircraft[other], aircraft[own], ticks[own]))
    return own[order], other[order]


def relative(own: Floats, other: Floats) -> Floats:
    """Tracks run clockwise from north, and ACAS Xu's angles anticlockwise from the own heading."""
    bearing, back, metres = EARTH.inv(own[:, LONGITUDE], own[:, LATITUDE], other[:, LONGITUDE], other[:, LATITUDE])
    apart = metres > 0
    theta = np.where(apart, own[:, TRACK] - bearing, 0.0)
    # North points another way at the intruder.
    psi = own[:, TRACK] - other[:, TRACK] + np.where(apart, back - bearing - 180, 0.0)
    above = other[:, ALTITUDE] - own[:, ALTITUDE]
    closing = np.sign(above) * (own[:, CLIMB] - other[:, CLIMB])
    tau = np.clip((np.abs(above) - VERTICAL_MISS_FT) / np.maximum(closing, 1e-9), 0, TAUS[-1])
    angles = wrap(np.radians([theta, psi]))
    return np.column_stack([metres / METRES_PER_FOOT, *angles, own[:, SPEED], other[:, SPEED], tau])
