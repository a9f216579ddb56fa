"""A user's step function as a closed-loop simulator, and the faults that can be injected into it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from stlwatch.errors import ModelError
from stlwatch.signals import LARGEST_VALUE, Floats, Ints, number_text
from stlwatch.simulators.custom.spec import FaultEntry, SimulatorEntry, position_of, quoted
from stlwatch.simulators.sensors import frozen, noisy, scaled
from stlwatch.system import Fault, Model, SensorFault, System


@dataclass(frozen=True, slots=True)
class SteppedSimulator:
    step: Callable[..., Any]
    world: Mapping[str, Any]
    system: System
    model: Model
    place: str
    """What its messages start with."""

    def __call__(
        self, rng: np.random.Generator, count: int, steps: int, changes: Mapping[str, Any], onset: int
    ) -> tuple[Floats, Ints]:
        values, decisions = np.zeros((count, steps, len(self.system.signals))), np.empty((count, steps), np.int64)
        names, depth = np.array(self.system.decisions or [""]), self.model.depth
        state, current, memory = None, np.zeros(count, np.int64), np.zeros((count, self.model.state_size))
        outputs = values[:, :, len(self.system.measured) :]
        for step in range(steps if count else 0):
            try:
                state = self.step(state, names[current], rng, **{**self.world, **(changes if step >= onset else {})})
                self._read(state, values[:, step])
            except (ModelError, ValueError) as error:
                raise ModelError(f"{self.place}: the simulator failed at step {step}: {error}") from error
            if step + 1 >= depth:
                windows = values[:, step + 1 - depth : step + 1]
                current, outputs[:, step], memory = self.model.answers(windows, current, memory)
            decisions[:, step] = current
            if self.system.outputs:
                state = {
                    **state,
                    **{each.name: outputs[:, step, at].copy() for at, each in enumerate(self.system.outputs)},
                }
        return values, decisions

    def _read(self, state: object, samples: Floats) -> None:
        if not isinstance(state, Mapping):
            raise ValueError(f"it returned {type(state).__name__}, not a dictionary with an array for each signal")
        for column, signal in enumerate(self.system.measured):
            if (given := state.get(signal.name, signal.default)) is None:
                raise ValueError(f'it returned {quoted(state) or "no keys"}, but no "{signal.name}"')
            array = np.asarray(given)
            if array.shape not in ((), (len(samples),)) or array.dtype.kind not in "fiub":
                raise ValueError(f'"{signal.name}" has shape {array.shape}; give {len(samples)} numbers, one a stream')
            samples[:, column] = array
            if not (np.abs(samples[:, column]) <= LARGEST_VALUE).all():
                raise ValueError(f'"{signal.name}" is not a finite number within ±3e38')


def faults_of(entry: SimulatorEntry, signals: list[str]) -> dict[str, Fault]:
    """A simulator that lists no faults gets two for each sensor."""
    entries = entry.faults or {
        f"{signal}-{kind}": fault
        for signal in signals
        for kind, fault in (("doubled", FaultEntry(scale={signal: 2})), ("frozen", FaultEntry(freeze=[signal])))
    }
    return {name: _fault(each, signals) for name, each in entries.items()}


def _fault(entry: FaultEntry, signals: list[str]) -> Fault:
    effects = [
        *((name, scaled(by), f"reads {number_text(by)} times its value") for name, by in entry.scale.items()),
        *((name, _shifted(by), f"is off by {number_text(by)}") for name, by in entry.offset.items()),
        *((name, noisy(by), f"gains noise of {number_text(by)}") for name, by in entry.noise.items()),
        *((name, frozen(0), "freezes") for name in entry.freeze),
    ]
    sensors: dict[str, SensorFault] = {}
    for name, effect, _ in effects:
        signal = signals[position_of(name, signals)]
        sensors[signal] = _chained(sensors[signal], effect) if signal in sensors else effect
    words = [f"{key} is {value}" for key, value in entry.world.items()] + [
        f"{name} {does}" for name, _, does in effects
    ]
    return Fault(entry.description or ", ".join(words), entry.world, sensors)


def _shifted(offset: float) -> SensorFault:
    return lambda values, _: values + offset


def _chained(first: SensorFault, second: SensorFault) -> SensorFault:
    return lambda values, rng: second(first(values, rng), rng)
