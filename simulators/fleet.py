"""A simulated fleet, healthy or not, as rows in the order that a monitor would receive them."""

import hashlib
import math
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from stlwatch.errors import InputError
from stlwatch.signals import Floats, Ints
from stlwatch.system import Fault, System

MAX_SAMPLES = 50_000_000


class FleetPlan(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    streams: int = Field(default=100, ge=1)
    steps: int = Field(default=60, ge=1)
    seed: int = Field(default=0, ge=0)
    lockstep: bool = False
    """All streams start together; otherwise one starts each period."""
    noise: float = Field(default=0.0, ge=0, le=10)
    """Healthy sensor noise, as a share of each signal's standard deviation."""
    fault: str | None = None
    fault_share: float = Field(default=1.0, gt=0, le=1)
    fault_from_stream: int = Field(default=0, ge=0)
    fault_from_step: int = Field(default=0, ge=0)
    start: float = 0.0


@dataclass(frozen=True, slots=True)
class Fleet:
    names: list[str]
    streams: Ints
    """Per row, an index into `names`."""
    times: Floats
    values: Floats
    decisions: Ints
    """What the controller did, on the true signals."""
    first_fault_time: float | None


def simulate_fleet(system: System, plan: FleetPlan) -> Fleet:
    if system.simulator is None:
        raise InputError(f"{system.name} has no simulator; use a recording of it")
    if plan.streams * plan.steps > MAX_SAMPLES:
        raise InputError(f"a simulation holds at most {MAX_SAMPLES:,} samples; lower --streams or --steps")
    if math.ulp(plan.start) > system.period / 100:
        raise InputError(f"times near {plan.start:g} cannot be {system.period:g} s apart; give --start in seconds")
    fault = _named_fault(system, plan.fault)
    rng = np.random.default_rng(plan.seed)
    faulty = _faulty_streams(plan)
    onset = plan.fault_from_step
    values = np.empty((plan.streams, plan.steps, len(system.signals)))
    decisions = np.empty((plan.streams, plan.steps), np.int64)
    for chosen, changes in ((~faulty, {}), (faulty, fault.world)):
        values[chosen], decisions[chosen] = system.simulator(rng, int(chosen.sum()), plan.steps, changes, onset)
    if plan.noise:
        values += rng.standard_normal(values.shape) * plan.noise * _healthy_spread(system)
    for column, signal in enumerate(system.signals):
        if misread := fault.sensors.get(signal.name):
            values[faulty, onset:, column] = misread(values[faulty, onset:, column], rng)

    ticks = np.arange(plan.streams)[:, None] * (not plan.lockstep) + np.arange(plan.steps)
    times = plan.start + ticks * system.period
    order = np.argsort(ticks, axis=None, kind="stable")
    # Two different runs sent to one topic must not continue each other's streams.
    run = hashlib.sha256(plan.model_dump_json().encode()).hexdigest()[:4]
    return Fleet(
        names=[f"{system.stream_noun}-{run}-{number}" for number in range(plan.streams)],
        streams=order // plan.steps,
        times=times.ravel()[order],
        values=values.reshape(-1, len(system.signals)).take(order, axis=0),
        decisions=decisions.ravel()[order],
        first_fault_time=float(times[faulty, onset].min()) if faulty.any() else None,
    )


def _named_fault(system: System, name: str | None) -> Fault:
    if name is None:
        return Fault("healthy")
    if name not in system.faults:
        raise InputError(f'{system.name} has no fault "{name}"; choose from {", ".join(system.faults)}')
    return system.faults[name]


def _faulty_streams(plan: FleetPlan) -> np.ndarray:
    if plan.fault is None:
        return np.zeros(plan.streams, bool)
    if plan.fault_from_stream >= plan.streams or plan.fault_from_step >= plan.steps:
        raise InputError("the fault would start after the run ends; lower --fault-from-stream or -step")
    position = np.arange(plan.streams) - plan.fault_from_stream
    due = np.ceil(np.round((position + 1) * plan.fault_share, 9))
    return (position >= 0) & (due > np.ceil(np.round(position * plan.fault_share, 9)))


def _healthy_spread(system: System) -> Floats:
    """From a fixed fleet, so that a noise level means the same in every run."""
    assert system.simulator is not None
    values, _ = system.simulator(np.random.default_rng(0), 500, 60, {}, 0)
    return values.std(axis=(0, 1))
