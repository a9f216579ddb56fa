"""Both versions in the simulator, on the same seeds, each steering by its own decisions."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from stlwatch.errors import InputError
from stlwatch.explainer.anchors.response import Response
from stlwatch.monitor.core.baseline.learn import blank_baseline
from stlwatch.monitor.core.batch import Batch
from stlwatch.monitor.core.engine import Engine
from stlwatch.monitor.core.events import Mismatch, Violation
from stlwatch.monitor.core.requirements.online import compile_requirements
from stlwatch.simulators.custom.simulator import SteppedSimulator
from stlwatch.simulators.fleet import Fleet, FleetPlan
from stlwatch.system import System

DIFF_FLEET = FleetPlan(streams=2000, steps=60, lockstep=True)
TOLERATED_MISMATCHES = 0.005


@dataclass(frozen=True, slots=True)
class Run:
    violations: dict[str, int]
    """By requirement, the times that a stream began to fail it."""
    failing: dict[str, int]
    """By requirement, the samples that fail it."""
    firings: int
    reversals: int
    """Changes that undo the change of one sample before, whatever caused them. Chatter is one kind."""
    responses: dict[str, tuple[int, float]]
    """By response rule of the baseline, the windows that it held on and its precision there."""


@dataclass(frozen=True, slots=True)
class ClosedLoop:
    streams: int
    steps: int
    seed: int
    old: Run
    new: Run


def with_simulator(system: System, other: System) -> System:
    """A version with no simulator of its own borrows the other's, if that takes any model."""
    lent = other.simulator
    if system.simulator or not system.model or not isinstance(lent, SteppedSimulator):
        return system
    return replace(system, simulator=replace(lent, system=system, model=system.model))


def with_requirements(system: System, requirements: Mapping[str, str]) -> System:
    """All that it has the signals and decisions for, so that a version cannot pass by dropping a requirement."""
    usable = {}
    for name, formula in requirements.items():
        with suppress(InputError):
            compile_requirements(replace(system, requirements={name: formula}))
            usable[name] = formula
    # A fault in one of its own is still reported.
    return replace(system, requirements={k: v for k, v in system.requirements.items() if v == requirements[k]} | usable)


def judge_run(system: System, fleet: Fleet, responses: Sequence[Response]) -> Run | None:
    """`fleet` is in lockstep. None if it was not this system's model that steered it."""
    blank = blank_baseline(system)
    engine = Engine(replace(blank, manifest=blank.manifest.model_copy(update={"responses": list(responses)})))
    violations, mismatches = Counter[str](), 0
    for part in Batch.of_fleet(fleet, with_decisions=True).parts(1 << 16):
        events = engine.feed(part).events
        violations.update(event.requirement for event in events if isinstance(event, Violation))
        mismatches += sum(isinstance(event, Mismatch) for event in events)
    if mismatches > TOLERATED_MISMATCHES * len(fleet.times):
        return None
    status = engine.status()
    failing = {name: verdicts["fails"] for name, verdicts in status.requirements.items()}
    if system.guard:
        failing[system.guard.requirement] = status.guard["violation"]
    # Every stream starts from the first decision.
    decisions = np.pad(fleet.decisions.reshape(-1, len(fleet.names)), ((1, 0), (0, 0)))
    fired = decisions[1:] != decisions[:-1]
    reversals = fired[1:] & (decisions[2:] == decisions[:-2])
    kept = {rule.id: (rule.live_matches, rule.live_precision or 0) for rule in status.responses if rule.live_matches}
    return Run({name: violations[name] for name in failing}, failing, int(fired.sum()), int(reversals.sum()), kept)
