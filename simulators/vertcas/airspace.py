"""The VertCAS system, and encounters in which a pilot flies its advisories."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from stlwatch.networks.weights import vertcas_files
from stlwatch.signals import Floats, Ints, Signal
from stlwatch.simulators.sensors import frozen, noisy, scaled
from stlwatch.simulators.vertcas.advisories import (
    ADVISORIES,
    ADVISORY_DESCRIPTIONS,
    GREATEST_ACCELERATION,
    GREATEST_RATE,
    GREATEST_TAU,
    LEAST_ACCELERATIONS,
    SENSES,
    TARGET_RATES,
    TAU,
    V_INT,
    V_OWN,
    H,
)
from stlwatch.simulators.vertcas.check import SafeableCheck
from stlwatch.simulators.vertcas.networks import Networks
from stlwatch.system import Fault, Model, System, check_onset, file_hashes

LEG_STEPS = 30
FIRST_LEG = (11, 40)
"""Its least and greatest steps. Every phase is equally likely, or a long run would drift from a short one."""
LEAST_WARNING = 6
GREATEST_HEIGHT = 8000.0
DERIVED = (
    Signal("miss", "ft", description="height of the intruder as it passes, if both keep their rates"),
    Signal("sep", "ft", description="vertical separation as the intruder passes, if both keep their rates"),
)


def derive(states: Floats) -> Floats:
    """If both aircraft keep their rates: h when tau runs out, and its size."""
    miss = states[:, H] + (states[:, V_INT] - states[:, V_OWN]) * states[:, TAU]
    return np.column_stack([miss, np.abs(miss)])


def fly(states: Floats, advisories: Ints, accelerations: Floats) -> Floats:
    """The states one second later. A pilot who does not yet comply accelerates to the target rate, and no further."""
    sense, rate = SENSES[advisories], states[:, V_OWN]
    gain = np.clip(sense * (TARGET_RATES[advisories] - rate), 0, accelerations)
    seconds = gain / np.where(gain > 0, accelerations, 1.0)
    moved = states.copy()
    moved[:, H] += states[:, V_INT] - rate - sense * gain * (1 - seconds / 2)
    moved[:, V_OWN] += sense * gain
    moved[:, TAU] -= 1
    return moved


@dataclass(frozen=True, slots=True)
class World:
    warning: int = FIRST_LEG[1]
    """The most seconds from first seeing an intruder to passing it; at least 6."""
    greatest_miss: float = 500.0
    """With no advisory, the two would pass within this many feet of each other's height."""
    level_share: float = 0.7
    """Of intruders. The safeable check applies to these."""
    intruder_rates: tuple[float, float] = (5.0, 30.0)
    response: float = 1.0
    """The share of the expected acceleration that is flown."""
    heeded_within: float = np.inf
    """Pilots ignore advisories until tau is under this."""


def _encounters(chances: Floats, seconds: Ints, world: World) -> tuple[Floats, Floats]:
    """From rows of uniform draws, to first states and where each pilot's pull lies between least and greatest."""
    own, level, sense, pace, miss, fraction, vigour = chances.T
    v_own, tau = 60 * own - 30, seconds - fraction
    v_int = np.where(
        level < world.level_share, 0, np.copysign(np.interp(pace, (0, 1), world.intruder_rates), sense - 0.5)
    )
    return np.column_stack([(2 * miss - 1) * world.greatest_miss - (v_int - v_own) * tau, v_own, v_int, tau]), vigour


@dataclass(frozen=True, slots=True)
class Airspace:
    networks: Networks

    def __call__(
        self, rng: np.random.Generator, count: int, steps: int, changes: Mapping[str, Any], onset: int
    ) -> tuple[Floats, Ints]:
        """Each stream is one aircraft, which meets a new intruder every 30 steps. Streams differ in their phase."""
        legs = 1 + max(0, -(-(steps - FIRST_LEG[0]) // LEG_STEPS))
        plan = np.full((count, legs), LEG_STEPS)
        plan[:, 0] = rng.integers(*FIRST_LEG, count, endpoint=True)
        chances = rng.random((count * legs, -(-FIRST_LEG[1] // LEAST_WARNING), 7))
        starts = (plan.cumsum(axis=1) - plan).ravel()
        check_onset(changes, onset, starts, steps)
        changed = starts >= onset
        follows, lengths, most = np.tile(np.arange(legs) > 0, count), plan.ravel(), min(steps, FIRST_LEG[1])
        states, advisories = np.empty((count * legs, most, TAU + 1)), np.zeros((count * legs, most), np.int64)

        # All legs fly at once, as if after COC. One flies again whenever the leg before it ends on something new.
        before, stale = np.zeros(count * legs, np.int64), np.ones(count * legs, bool)
        while stale.any():
            for world, rows in ((World(), stale & ~changed), (replace(World(), **changes), stale & changed)):
                states[rows], advisories[rows] = self._legs(chances[rows], lengths[rows], before[rows], most, world)
            ended = np.roll(advisories[np.arange(count * legs), np.minimum(lengths, most) - 1], 1) * follows
            before, stale = ended, ended != before
        flown = (np.arange(most) < lengths[:, None]).reshape(count, legs * most)
        kept = (flown & (flown.cumsum(axis=1) <= steps)).reshape(count * legs, most)
        return states[kept].reshape(count, steps, TAU + 1), advisories[kept].reshape(count, steps)

    def _legs(self, chances: Floats, lengths: Ints, advisory: Ints, steps: int, world: World) -> tuple[Floats, Ints]:
        states, advisories = np.empty((len(chances), steps, TAU + 1)), np.empty((len(chances), steps), np.int64)
        for step in range(steps):
            if step % world.warning == 0:
                state, vigour = _encounters(
                    chances[:, step // world.warning], np.minimum(lengths, world.warning), world
                )
            advisory = self.networks.advise(state[:, None], advisory)
            states[:, step], advisories[:, step] = state, advisory
            least = LEAST_ACCELERATIONS[advisory]
            effort = world.response * (state[:, TAU] < world.heeded_within)
            state = fly(state, advisory, effort * (least + vigour * (GREATEST_ACCELERATION - least)))
        return states, advisories


@dataclass(frozen=True, slots=True, repr=False)
class VertCas(System):
    check: SafeableCheck = field(default_factory=SafeableCheck)

    @property
    def source(self) -> str:
        """The options change only the check, so they stay out of the name, which baselines and event ids carry."""
        return f"{self.name}:{self.check.options}".removesuffix(":")


def system(options: str = "") -> VertCas:
    check, networks = SafeableCheck.parse(options), Networks()
    networks.check()
    rates = (-GREATEST_RATE, GREATEST_RATE)
    return VertCas(
        name="vertcas",
        period=1.0,
        window=4,
        signals=(
            Signal("h", "ft", description="height of the intruder above us"),
            Signal("v_own", "ft/s", description="own rate of climb"),
            Signal("v_int", "ft/s", description="rate of climb of the intruder"),
            Signal("tau", "s", description="time until horizontal separation is lost"),
        ),
        decisions=ADVISORIES,
        decision_descriptions=dict(zip(ADVISORIES, ADVISORY_DESCRIPTIONS, strict=True)),
        groups={"alert": ADVISORIES[1:], "downward": ADVISORIES[1::2], "upward": ADVISORIES[2::2]},
        model=Model(
            networks.advise, scores=networks.scores, branches=networks.branches, differentiable=networks.differentiable
        ),
        derived=DERIVED,
        derive=derive,
        simulator=Airspace(networks),
        faults={
            "pop-ups": Fault(
                "intruders are first seen 6 s from a near collision", world={"warning": 6, "greatest_miss": 100.0}
            ),
            "late-pilots": Fault("pilots ignore advisories until 6 s are left", world={"heeded_within": 6.0}),
            "sluggish-pilots": Fault("pilots pull a fifth of the expected acceleration", world={"response": 0.2}),
            "steep-intruders": Fault(
                "intruders climb or descend at 40 to 80 ft/s", world={"level_share": 0.0, "intruder_rates": (40, 80)}
            ),
            "h-metres": Fault("relative altitude is reported in metres", sensors={"h": scaled(0.3048)}),
            "noisy-h": Fault("relative altitude gains 50 ft of noise", sensors={"h": noisy(50.0)}),
            "frozen-rate": Fault("ownship's rate sensor freezes after 5 s", sensors={"v_own": frozen(5)}),
        },
        guard=check.guard(),
        check=check,
        model_ranges={
            "h": (-GREATEST_HEIGHT, GREATEST_HEIGHT),
            "v_own": rates,
            "v_int": rates,
            "tau": (0.0, GREATEST_TAU),
        },
        hashes=file_hashes(vertcas_files()),
        stream_noun="flight",
        decision_noun="advisory",
    )
