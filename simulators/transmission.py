"""A four-speed automatic transmission, as in Chiu, Le Ny and David (2023)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from stlwatch.jit import helper, kernel
from stlwatch.signals import Floats, Ints, Signal
from stlwatch.simulators.sensors import frozen, noisy, scaled
from stlwatch.system import Fault, Model, System, file_hashes

RPM, SPEED, THROTTLE = range(3)
GEAR_RATIOS = np.array([40.0, 25.0, 16.0, 12.0])
MPH_PER_METRE_A_SECOND = 2.237
GRAVITY = 9.8
# Down from, then up to, gears 2, 3 and 4: the throttle where the line starts to rise, and its mph range.
SHIFT_LINES = np.array([(0.5, 5, 30), (0.25, 10, 40), (0.05, 20, 50), (0.35, 30, 70), (0.05, 35, 80), (0.35, 50, 100)])
FULL_THROTTLE = 0.9


@dataclass(frozen=True, slots=True)
class World:
    mass_kg: float = 1600.0
    slope_rad: float = 0.0
    throttle_step: float = 0.1
    """Standard deviation of the driver's change of throttle in a second."""
    least_throttle: float = 0.0


@helper
def _shift(mph: float, throttle: float, gear: int) -> int:
    nearest, above = 0, np.inf
    for line in range(len(SHIFT_LINES)):
        knee, low, high = SHIFT_LINES[line, 0], SHIFT_LINES[line, 1], SHIFT_LINES[line, 2]
        rise = min(max((throttle - knee) / (FULL_THROTTLE - knee), 0.0), 1.0)
        gap = mph - (low + rise * (high - low))
        if abs(gap) < abs(above):
            nearest, above = line, gap
    lower, shifts_up = nearest // 2, nearest % 2 == 1
    if shifts_up and above > 0:
        return lower + 1
    if not shifts_up and above <= 0:
        return lower
    return min(max(gear, lower), lower + 1)


@kernel
def _shift_each(samples: Floats, previous: Ints) -> Ints:
    gears = np.empty_like(previous)
    for row in range(len(gears)):
        gears[row] = _shift(samples[row, SPEED], samples[row, THROTTLE], previous[row])
    return gears


@kernel
def drive(throttle: Floats, dt: float, mass_kg: Floats, slope_rad: Floats) -> tuple[Floats, Ints]:
    """Cars from rest in first gear (0), under throttles (car, step), with a mass and slope per step.

    A sample holds the step's throttle, the rpm at its start and the speed at its end.
    """
    cars, steps = throttle.shape
    samples = np.empty((cars, steps, 3))
    gears = np.empty((cars, steps), np.int64)
    climb = np.sin(slope_rad)
    for car in range(cars):
        velocity, gear = 0.0, 0
        for step in range(steps):
            pedal, mass = throttle[car, step], mass_kg[step]
            omega = GEAR_RATIOS[gear] * velocity
            torque = max(0.0, 350.0 * (1.0 - 0.4 * (omega / 420.0 - 1.0) ** 2))
            rolling = 0.01 if velocity >= 0 else -0.01
            drag = 0.5 * 1.3 * 0.32 * 2.4 * velocity * abs(velocity)
            force = GEAR_RATIOS[gear] * torque * pedal - mass * GRAVITY * (climb[step] + rolling) - drag
            velocity += force / mass * dt
            gear = _shift(MPH_PER_METRE_A_SECOND * velocity, pedal, gear)
            samples[car, step, RPM] = 6.65 * omega
            samples[car, step, SPEED] = MPH_PER_METRE_A_SECOND * velocity
            samples[car, step, THROTTLE] = pedal
            gears[car, step] = gear
    return samples, gears


@kernel
def _wander(start: Floats, moves: Floats, least: Floats) -> Floats:
    throttle = np.empty_like(moves)
    for car in range(len(start)):
        pedal = start[car]
        for step in range(moves.shape[1]):
            pedal = min(max(pedal + moves[car, step], least[step]), 1.0)
            throttle[car, step] = pedal
    return throttle


def simulate(
    rng: np.random.Generator, count: int, steps: int, changes: Mapping[str, Any], onset: int
) -> tuple[Floats, Ints]:
    """Cars start from rest, and each driver's throttle wanders in [0, 1]."""
    healthy, changed = World(), replace(World(), **changes)

    def by_step(parameter: str) -> Floats:
        return np.where(np.arange(steps) < onset, getattr(healthy, parameter), getattr(changed, parameter))

    moves = rng.standard_normal((count, steps)) * by_step("throttle_step")
    throttle = _wander(rng.random(count), moves, by_step("least_throttle"))
    return drive(throttle, 1.0, by_step("mass_kg"), by_step("slope_rad"))


def _decide(samples: Floats, previous: Ints) -> Ints:
    return _shift_each(np.ascontiguousarray(samples[:, -1]), np.ascontiguousarray(previous))


def system() -> System:
    return System(
        name="transmission",
        period=1.0,
        window=4,
        signals=(
            Signal("rpm", "rpm", description="engine speed"),
            Signal("speed", "mph", description="speed of the car"),
            Signal("throttle", description="throttle opening, from 0 to 1"),
        ),
        decisions=("1", "2", "3", "4"),
        decision_descriptions={"1": "first gear", "2": "second gear", "3": "third gear", "4": "fourth gear"},
        model=Model(_decide, reads=(SPEED, THROTTLE)),
        simulator=simulate,
        faults={
            "speed-kmh": Fault("speed is reported in km/h", sensors={"speed": scaled(1.609344)}),
            "throttle-percent": Fault("throttle is reported in percent", sensors={"throttle": scaled(100.0)}),
            "frozen-rpm": Fault("the rpm sensor freezes after 10 s", sensors={"rpm": frozen(10)}),
            "noisy-speed": Fault("the speed sensor gains 3 mph of noise", sensors={"speed": noisy(3.0)}),
            "trailer": Fault("a trailer raises the mass to 2,400 kg", world={"mass_kg": 2400.0}),
            "uphill": Fault("the road climbs at 5 %", world={"slope_rad": 0.05}),
            "heavy-foot": Fault("drivers never ease below 0.7 throttle", world={"least_throttle": 0.7}),
        },
        hashes=file_hashes([Path(__file__)]),
        stream_noun="car",
        decision_noun="gear",
    )
