"""ACAS Xu: 45 networks that advise an unmanned aircraft how to turn, and encounters to fly them in."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np

from stlwatch.errors import ModelError
from stlwatch.jit import kernel
from stlwatch.networks.differentiable import Differentiable
from stlwatch.networks.nnet import Network, read_nnet
from stlwatch.networks.nnet_to_onnx import to_onnx
from stlwatch.networks.policy import Branch
from stlwatch.networks.runtime import Session
from stlwatch.networks.weights import acas_xu_files
from stlwatch.signals import Floats, Ints, Signal
from stlwatch.simulators.sensors import frozen, noisy, scaled
from stlwatch.system import Fault, Model, System, check_onset, file_hashes

RHO, THETA, PSI, V_OWN, V_INT, TAU = range(6)
ADVISORIES = ("COC", "WL", "WR", "SL", "SR")
ADVISORY_DESCRIPTIONS = ("clear of conflict", "weak left", "weak right", "strong left", "strong right")
TURN_RATES = np.radians([0.0, 1.5, -1.5, 3.0, -3.0])
TAUS = np.array([0.0, 1, 5, 10, 20, 40, 60, 80, 100])
TAU_MIDPOINTS = (TAUS[1:] + TAUS[:-1]) / 2
LEAST_RANGE_FT = 5.0
ENCOUNTER_STEPS = 60
MODEL_RANGES = {
    "rho": (0.0, 60760.0),
    "theta": (-3.141593, 3.141593),
    "psi": (-3.141593, 3.141593),
    "v_own": (100.0, 1200.0),
    "v_int": (0.0, 1200.0),
}
"""From the networks' files, which clip their inputs to these."""


class Networks:
    """The 45 networks. Each is read when traffic first needs it."""

    def __init__(self) -> None:
        self._files = acas_xu_files()
        self._sessions: dict[int, Session] = {}
        self._differentiable = cache(lambda *key: Differentiable.of_nnet(self._favouring(*key)))
        strong_right = ADVISORIES.index("SR")
        known = np.array([[[5000.0, np.pi / 4, -np.pi / 2, 300.0, 100.0, 0.0]]])
        if self.advise(known, np.array([strong_right]))[0] != strong_right:
            raise ModelError(f"{self._files['5_1']} fails a known example; fetch the networks again")

    def session(self, previous: int, tau_index: int) -> Session:
        key = previous * len(TAUS) + tau_index
        if key not in self._sessions:
            self._sessions[key] = Session(to_onnx(self._read(previous, tau_index)))
        return self._sessions[key]

    def branches(self) -> list[Branch]:
        newest = tuple((0, column) for column in range(TAU))
        return [
            Branch(
                partial(self._favouring, previous, at),
                newest,
                previous,
                {TAU: (math.nextafter(low, math.inf) if at else low, high)},
            )
            for at, (low, high) in enumerate(pairwise([-math.inf, *TAU_MIDPOINTS.tolist(), math.inf]))
            for previous in range(len(ADVISORIES))
        ]

    def differentiable(self, previous: int, window: Floats) -> Differentiable:
        return self._differentiable(previous, int(TAU_MIDPOINTS.searchsorted(window[-1, TAU])))

    def _read(self, previous: int, tau_index: int) -> Network:
        return read_nnet(self._files[f"{previous + 1}_{tau_index + 1}"])

    def _favouring(self, previous: int, tau_index: int) -> Network:
        """The network with its costs negated, so that the highest output wins."""
        network = self._read(previous, tau_index)
        return replace(network, output_range=-network.output_range, output_mean=-network.output_mean)

    def scores(self, samples: Floats, previous: Ints) -> Floats:
        """The networks give costs, so these are negated."""
        return -self._costs(samples, previous).astype(np.float64)

    def advise(self, samples: Floats, previous: Ints) -> Ints:
        return self._costs(samples, previous).argmin(axis=1)

    def _costs(self, samples: Floats, previous: Ints) -> np.ndarray:
        newest = samples[:, -1]
        inputs = newest[:, :TAU].astype(np.float32)
        keys = previous * len(TAUS) + TAU_MIDPOINTS.searchsorted(newest[:, TAU])
        if len(keys) == 1:
            return self.session(*divmod(keys.item(), len(TAUS)))(inputs)
        costs = np.empty((len(keys), len(ADVISORIES)), np.float32)
        for key in np.bincount(keys).nonzero()[0].tolist():
            rows = (keys == key).nonzero()[0]
            costs[rows] = self.session(*divmod(key, len(TAUS)))(inputs.take(rows, axis=0))
        return costs


def wrap(angle: Floats) -> Floats:
    return angle - 2 * np.pi * np.floor((angle + np.pi) / (2 * np.pi))


def fly(states: Floats, own_turn: Floats, intruder_turn: float = 0.0) -> Floats:
    """The states one second later: both aircraft turn, then move."""
    rho, v_own, v_int = states[:, RHO], states[:, V_OWN], states[:, V_INT]
    theta, psi = states[:, THETA] - own_turn, states[:, PSI] + intruder_turn - own_turn
    x = rho * np.cos(theta) + v_int * np.cos(psi) - v_own
    y = rho * np.sin(theta) + v_int * np.sin(psi)
    moved = states.copy()
    moved[:, RHO] = np.maximum(LEAST_RANGE_FT, np.sqrt(x * x + y * y))
    moved[:, THETA] = wrap(np.arctan2(y, x))
    moved[:, PSI] = wrap(psi)
    return moved


DERIVED = (
    Signal("miss", "ft", description="signed miss distance if both fly straight"),
    Signal("tca", "s", description="time to the closest approach"),
    Signal("sep", "ft", description="least separation to come if both fly straight"),
)


def derive(states: Floats) -> Floats:
    """If both aircraft fly straight: signed miss distance, time to it, and the least separation to come."""
    angles = states[:, THETA : PSI + 1]
    return _derive(states, np.cos(angles), np.sin(angles))


@kernel(nogil=True)
def _derive(states: Floats, cosines: Floats, sines: Floats) -> Floats:
    derived = np.empty((len(states), 3))
    for row in range(len(states)):
        rho, v_own, v_int = states[row, RHO], states[row, V_OWN], states[row, V_INT]
        x, y = rho * cosines[row, 0], rho * sines[row, 0]
        u, v = v_int * cosines[row, 1] - v_own, v_int * sines[row, 1]
        speed = max(np.sqrt(u * u + v * v), 1.0)
        miss, tca = (x * v - y * u) / speed, -(x * u + y * v) / (speed * speed)
        derived[row, 0], derived[row, 1], derived[row, 2] = miss, tca, abs(miss) if tca > 0 else rho
    return derived


@dataclass(frozen=True, slots=True)
class World:
    intruder_speeds: tuple[float, float] = (100.0, 600.0)
    intruder_headings: tuple[float, float] = (-np.pi, np.pi)
    intruder_turn: float = 0.0
    """Radians a second."""
    turn_response: float = 1.0
    """The share of the advised turn rate that is flown."""


def _encounters(rng: np.random.Generator, v_own: Floats, world: World) -> Floats:
    """Intruders on course to meet in 20 to 45 s."""
    count = len(v_own)
    v_int = rng.uniform(*world.intruder_speeds, count)
    psi = wrap(rng.uniform(*world.intruder_headings, count))
    seconds = rng.uniform(20, 45, count)
    x = (v_own - v_int * np.cos(psi)) * seconds + rng.normal(0, 500, count)
    y = -v_int * np.sin(psi) * seconds + rng.normal(0, 500, count)
    rho = np.maximum(LEAST_RANGE_FT, np.hypot(x, y))
    return np.column_stack([rho, wrap(np.arctan2(y, x)), psi, v_own, v_int, np.zeros(count)])


@dataclass(frozen=True, slots=True)
class Sky:
    networks: Networks

    def __call__(
        self, rng: np.random.Generator, count: int, steps: int, changes: Mapping[str, Any], onset: int
    ) -> tuple[Floats, Ints]:
        """Each stream is one aircraft, which meets a new intruder every 60 steps."""
        legs, leg_steps = -(-steps // ENCOUNTER_STEPS), min(steps, ENCOUNTER_STEPS)
        v_own = np.repeat(rng.uniform(150, 600, count), legs)
        leg = np.tile(np.arange(legs), count)
        states = np.empty((count * legs, leg_steps, TAU + 1))
        advisories = np.zeros((count * legs, leg_steps), np.int64)
        check_onset(changes, onset, leg * ENCOUNTER_STEPS, steps)
        changed = leg * ENCOUNTER_STEPS >= onset
        worlds = ((World(), ~changed), (replace(World(), **changes), changed))
        for world, chosen in worlds:
            states[chosen, 0] = _encounters(rng, v_own[chosen], world)

        # All legs fly at once. One flies again if the leg before it ended on another advisory than assumed.
        assumed = np.full(count * legs, -1)
        while (stale := assumed != (actual := np.where(leg > 0, np.roll(advisories[:, -1], 1), 0))).any():
            assumed = actual
            for world, chosen in worlds:
                rows = chosen & stale
                states[rows], advisories[rows] = self.encounter(states[rows, 0], actual[rows], leg_steps, world)
        return (
            states.reshape(count, legs * leg_steps, TAU + 1)[:, :steps],
            advisories.reshape(count, legs * leg_steps)[:, :steps],
        )

    def encounter(self, state: Floats, advisory: Ints, steps: int, world: World) -> tuple[Floats, Ints]:
        states = np.empty((len(state), steps, TAU + 1))
        advisories = np.empty((len(state), steps), np.int64)
        for step in range(steps):
            advisory = self.networks.advise(state[:, None], advisory)
            states[:, step], advisories[:, step] = state, advisory
            state = fly(state, TURN_RATES[advisory] * world.turn_response, world.intruder_turn)
        return states, advisories


def system() -> System:
    networks = Networks()
    return System(
        name="acas-xu",
        period=1.0,
        window=4,
        signals=(
            Signal("rho", "ft", description="range to the intruder"),
            Signal("theta", "rad", description="bearing of the intruder, positive to the left"),
            Signal("psi", "rad", description="heading of the intruder, relative to our own"),
            Signal("v_own", "ft/s", description="own speed"),
            Signal("v_int", "ft/s", description="speed of the intruder"),
            Signal("tau", "s", default=0.0, description="time until vertical separation is lost"),
        ),
        decisions=ADVISORIES,
        decision_descriptions=dict(zip(ADVISORIES, ADVISORY_DESCRIPTIONS, strict=True)),
        groups={"turn": ("WL", "WR", "SL", "SR"), "left": ("WL", "SL"), "right": ("WR", "SR")},
        model=Model(
            networks.advise, scores=networks.scores, branches=networks.branches, differentiable=networks.differentiable
        ),
        derived=DERIVED,
        derive=derive,
        simulator=Sky(networks),
        faults={
            "rho-metres": Fault("range is reported in metres", sensors={"rho": scaled(0.3048)}),
            "rho-tenfold": Fault("range is reported ten times too long", sensors={"rho": scaled(10.0)}),
            "frozen-theta": Fault("the bearing sensor freezes after 10 s", sensors={"theta": frozen(10)}),
            "noisy-rho": Fault("the range sensor gains 500 ft of noise", sensors={"rho": noisy(500.0)}),
            "turning-intruders": Fault(
                "intruders turn at 3 degrees a second", world={"intruder_turn": np.radians(3.0)}
            ),
            "sluggish-turns": Fault("turns are flown at half the advised rate", world={"turn_response": 0.5}),
            "fast-intruders": Fault("intruders fly at 450 to 900 ft/s", world={"intruder_speeds": (450, 900)}),
        },
        model_ranges=MODEL_RANGES,
        hashes=file_hashes(acas_xu_files().values()),
        stream_noun="drone",
        decision_noun="advisory",
    )
