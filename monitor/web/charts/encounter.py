"""An ACAS Xu encounter from above, with the ownship heading up."""

import math
from dataclasses import dataclass

import numpy as np

from stlwatch.monitor.web.charts.scale import line, round_step
from stlwatch.signals import Floats
from stlwatch.simulators import acas_xu
from stlwatch.system import System

SIZE, MARGIN = 340, 46
LOOK_AHEAD_SECONDS = (10.0, 60.0)
Point = tuple[float, float]


@dataclass(frozen=True, slots=True)
class Encounter:
    own: Point
    intruder: Point
    intruder_heading: float
    """Degrees clockwise from up."""
    own_track: str
    intruder_track: str
    advised_track: str | None
    closest: tuple[Point, Point] | None
    """Both aircraft at their closest, if they fly straight and are still closing."""
    separation: float
    seconds_to_closest: float
    seconds_drawn: float
    bar_feet: float
    bar_length: float


def encounter(system: System, raw: Floats, decision: str) -> Encounter | None:
    if system.derive is not acas_xu.derive:
        return None
    rho, theta, psi, v_own, v_int, _ = raw[-1].tolist()
    _, closest_in, separation = acas_xu.derive(raw[-1:])[0].tolist()
    seconds = np.linspace(0, np.clip(1.25 * closest_in, *LOOK_AHEAD_SECONDS), 25)
    # Complex numbers: the real part is ahead, and the imaginary part to the left.
    start, velocity = rho * np.exp(1j * theta), v_int * np.exp(1j * psi)
    turn = float(acas_xu.TURN_RATES[acas_xu.ADVISORIES.index(decision)])
    own, intruder = v_own * seconds + 0j, start + velocity * seconds
    advised = v_own * (np.exp(1j * turn * seconds) - 1) / (1j * turn) if turn else own
    everything = np.concatenate([own, intruder, advised])
    middle = complex(*((part.min() + part.max()) / 2 for part in (everything.real, everything.imag)))
    feet = float(max(np.ptp(everything.real), np.ptp(everything.imag), 1.0))
    zoom = (SIZE - 2 * MARGIN) / feet

    def place(position: complex) -> Point:
        moved = (position - middle) * zoom
        return round(SIZE / 2 - float(moved.imag), 1), round(SIZE / 2 - float(moved.real), 1)

    is_closing = 0 < closest_in <= seconds[-1]
    return Encounter(
        own=place(0),
        intruder=place(start),
        intruder_heading=round(-math.degrees(psi), 1),
        own_track=line(map(place, own[[0, -1]])),
        intruder_track=line(map(place, intruder[[0, -1]])),
        advised_track=line(map(place, advised)) if turn else None,
        closest=(place(v_own * closest_in), place(start + velocity * closest_in)) if is_closing else None,
        separation=separation,
        seconds_to_closest=closest_in,
        seconds_drawn=float(seconds[-1]),
        bar_feet=(bar := round_step(feet / 6)),
        bar_length=round(bar * zoom, 1),
    )
