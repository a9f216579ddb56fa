"""The eight cases published by Chiu, Le Ny and David (2023): an instance and its population each."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from stlwatch.errors import InputError
from stlwatch.signals import Bools, Floats, Ints, Signal
from stlwatch.simulators import thermostat, transmission
from stlwatch.simulators.transmission import RPM, SPEED

Draw = Callable[[np.random.Generator, int], tuple[Floats, Bools]]
"""Independent windows (window, time, signal), and whether each has the instance's decision."""


@dataclass(frozen=True, slots=True)
class Case:
    decision: str
    signals: tuple[Signal, ...]
    instance: Floats
    draw: Draw
    spans: tuple[float, ...]
    """Each signal's range in the paper's grid, which the margin is a share of."""
    precision: float = 1.0
    margin: float = 0.0


CAR_SIGNALS = transmission.system().signals
CRUISE = np.concatenate([np.linspace(0.7, 0.4, 6), np.full(4, 0.4), np.full(7, 0.1)])


def _drive(throttle: Floats, dt: float) -> tuple[Floats, Ints]:
    steps = throttle.shape[1]
    return transmission.drive(throttle, dt, np.full(steps, transmission.World().mass_kg), np.zeros(steps))


def _thermostat() -> Case:
    def draw(rng: np.random.Generator, count: int) -> tuple[Floats, Bools]:
        temperature, on = thermostat.heat(rng, count, 5)
        return temperature[:, :, None], ~on

    instance = np.array([[19.53], [19.33], [19.83], [20.08], [19.37]])
    return Case("off", (Signal("temperature", "°C"),), instance, draw, (2.0,))


def _alarm(
    throttle: Floats,
    limits: tuple[Floats | float, Floats | float],
    dt: float,
    raised: Callable[[Floats], Any],
    spans: tuple[float, float],
) -> Case:
    """The windows hold rpm and speed before each step; the paper leaves the last throttle unused."""

    def windows(throttles: Floats) -> Floats:
        samples, _ = _drive(np.ascontiguousarray(throttles[:, :-1]), dt)
        before = samples[:, :, :2].copy()
        before[:, 1:, SPEED], before[:, 0, SPEED] = samples[:, :-1, SPEED], 0.0
        return before

    def draw(rng: np.random.Generator, count: int) -> tuple[Floats, Bools]:
        low, high = limits
        drawn = windows((low + (high - low) * rng.random((count, len(throttle)))).clip(0, 1))
        return drawn, raised(drawn)

    return Case("alarm", CAR_SIGNALS[:2], windows(throttle[None])[0], draw, spans)


def _alarm1() -> Case:
    throttle = np.repeat([0.55, 0.9, 0.55], [5, 5, 7])
    return _alarm(throttle, (0, 1), 1.0, lambda w: (w[:, :11, RPM] >= 4750).any(axis=1), (6000, 160))


def _alarm2() -> Case:
    return _alarm(np.full(22, 0.9), (0.7, 1), 1.0, lambda w: (w[:, :, SPEED] >= 120).any(axis=1), (5000, 160))


def _cruise_alarm(mph: float, by_sample: int) -> Case:
    def raised(windows: Floats) -> Any:
        return (windows[:, :, RPM] < 3000).all(axis=1) & (windows[:, : by_sample + 1, SPEED] >= mph).any(axis=1)

    return _alarm(CRUISE, (CRUISE - 0.4, CRUISE + 0.4), 2.0, raised, (4000, 70))


def _passing() -> Case:
    def draw(rng: np.random.Generator, count: int) -> tuple[Floats, Bools]:
        samples, gears = _drive(rng.random((count, 13)), 1.0)
        return samples[:, -4:], gears[:, -1] == 2

    instance = _drive(np.append(np.linspace(0.6, 0.4, 12), 1.0)[None], 1.0)[0][0, -4:]
    return Case("3", CAR_SIGNALS, instance, draw, (3000, 80, 1), precision=0.99, margin=0.01)


def _acas_xu() -> Case:
    from stlwatch.simulators.acas_xu import ADVISORIES, TURN_RATES, fly, system, wrap

    acas_xu, strong_right, length, longest = system(), ADVISORIES.index("SR"), 4, 10

    def last_windows(rho: Floats, theta: Floats, psi: Floats) -> tuple[Floats, Bools]:
        """Each run is sampled until the advisory leaves SR; runs shorter than a window are dropped."""
        state = np.column_stack([rho, theta, psi, np.broadcast_to([300.0, 100.0, 0.0], (len(rho), 3))])
        history = np.empty((len(rho), longest, 3))
        ends, left = np.zeros(len(rho), np.int64), np.zeros(len(rho), bool)
        flying = np.arange(len(rho))
        for step in range(longest):
            history[flying, step], ends[flying] = state[:, :3], step
            stays = acas_xu.decide(state[:, None], np.full(len(state), strong_right)) == strong_right
            left[flying[~stays]] = True
            flying, state = flying[stays], fly(state[stays], TURN_RATES[strong_right])
        kept = np.flatnonzero(ends >= length - 1)
        return history[kept[:, None], ends[kept, None] + np.arange(1 - length, 1)], left[kept]

    def draw(rng: np.random.Generator, count: int) -> tuple[Floats, Bools]:
        parts: list[tuple[Floats, Bools]] = []
        while (missing := count - sum(len(labels) for _, labels in parts)) > 0:
            runs = min(16_384, 4 * missing + 64)
            psi = rng.uniform(-np.pi, 0, runs)
            # The published figures rest on this bearing, though the paper means U(0, pi).
            theta = wrap(rng.uniform(0, np.pi, runs) + 2 * psi + np.pi)
            parts.append(last_windows(rng.uniform(2000, 8000, runs), theta, psi))
        windows, labels = zip(*parts, strict=True)
        return np.concatenate(windows)[:count], np.concatenate(labels)[:count]

    instance = last_windows(np.array([5000.0]), np.array([np.pi / 4]), np.array([-np.pi / 2]))[0][0]
    spans = (8000, np.pi, np.pi)
    return Case("leaves SR", acas_xu.signals[:3], instance, draw, spans, precision=0.99, margin=0.01)


CASES: dict[str, Callable[[], Case]] = {
    "thermostat": _thermostat,
    "alarm1": _alarm1,
    "alarm2": _alarm2,
    "alarm3": lambda: _cruise_alarm(35, by_sample=2),
    "alarm4": lambda: _cruise_alarm(50, by_sample=4),
    "alarm5": lambda: _cruise_alarm(65, by_sample=10),
    "passing": _passing,
    "acas_xu": _acas_xu,
}


def load_case(name: str) -> Case:
    build = CASES.get(name.lower().replace("-", "_"))
    if build is None:
        raise InputError(f'no case is named "{name}"; choose from {", ".join(CASES)}')
    return build()
