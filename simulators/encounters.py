"""Aircraft tracks, paired into the encounters that ACAS Xu reads."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from pyproj import Geod
from scipy.spatial import KDTree

from stlwatch.signals import Floats, Ints, Signal
from stlwatch.simulators.acas_xu import MODEL_RANGES, TAUS, wrap

REPORTED = (
    Signal("latitude", "deg"),
    Signal("longitude", "deg"),
    Signal("groundspeed", "ft/s"),
    Signal("track", "deg"),
    Signal("altitude", "ft"),
    Signal("vertical_rate", "ft/s"),
    Signal("sx", "ft"),
    Signal("sy", "ft"),
    Signal("vx", "ft/s"),
    Signal("vy", "ft/s"),
)
"""A state is the first six. The others, to the east and the north, may stand in for the first four."""
LATITUDE, LONGITUDE, SPEED, TRACK, ALTITUDE, CLIMB = range(6)
LONGEST_COAST_SECONDS = 15.0
"""Reports farther apart than this have a gap between them."""
MOST_INTRUDERS = 16
VERTICAL_MISS_FT = 100.0
METRES_PER_FOOT = 0.3048
EARTH_RADIUS_FT = 20_902_000.0
STATES_AT_ONCE = 1 << 16
EARTH = Geod(ellps="WGS84")


@dataclass(frozen=True, slots=True)
class Encounters:
    times: Floats
    own: Ints
    intruder: Ints
    values: Floats
    """rho, theta, psi, v_own, v_int and tau."""
    share: float


def states_of(reported: Floats, flat: bool, by_axis: bool) -> Floats:
    """A flat world is laid on the equator."""
    states, (sx, sy, vx, vy) = reported[:, :6].copy(), reported[:, 6:10].T
    if flat:
        states[:, LATITUDE], states[:, LONGITUDE] = (
            np.degrees([sy / (EARTH.b**2 / EARTH.a), sx / EARTH.a]) * METRES_PER_FOOT
        )
    if by_axis:
        states[:, SPEED], states[:, TRACK] = np.hypot(vx, vy), np.degrees(np.arctan2(vx, vy))
    return states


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
    """Each state with the nearest few in the networks' range at its tick or, with none, the nearest of all."""
    latitude, longitude = np.radians(states[:, LATITUDE]), np.radians(states[:, LONGITUDE])
    # Time is a fourth axis, on which one tick is farther than any two places on the unit sphere.
    axes = (np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude))
    points = np.column_stack([*axes, 4.0 * (ticks - ticks[:1])])
    tree = KDTree(points, balanced_tree=False)
    owners = np.arange(len(points)) if ownship is None else np.flatnonzero(aircraft == ownship)
    reach = MODEL_RANGES["rho"][1] / EARTH_RADIUS_FT
    near = tree.query(points[owners], k=MOST_INTRUDERS + 1, distance_upper_bound=reach)[1]
    alone = near[:, 1] == len(points)
    near[alone, :2] = tree.query(points[owners[alone]], k=2, distance_upper_bound=3.0)[1]
    rows, columns = np.nonzero((near < len(points)) & (near != owners[:, None]))
    own, other = owners[rows], near[rows, columns]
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
