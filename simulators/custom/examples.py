"""Known examples, which show at start-up that the model is wired as its makers meant."""

import math

import numpy as np

from stlwatch.errors import ModelError
from stlwatch.signals import Floats
from stlwatch.simulators.custom.spec import Example, position_of
from stlwatch.system import Model, System

ADVICE = "check the order of the signals, mean and scale (many exports leave their input scaling out), input and pick"
TOLERANCE = 0.01
"""Of an output's size, so that an example may be written with three digits."""


def check_example(system: System, model: Model, example: Example) -> None:
    """A model with state is run over all of the example's samples, from a stream's start."""
    longest = max(map(len, example.signals.values()), default=1)
    samples = _samples(system, example, max(longest, model.depth) if model.has_state else model.depth)
    state = np.zeros((1, model.state_size))
    for end in range(model.depth, len(samples) + 1):
        decided, outputs, state = model.answers(samples[None, end - model.depth : end], np.zeros(1, np.int64), state)
    if example.decision is not None:
        expected = position_of(example.decision, system.decisions, "decision")
        if decided[0] != expected:
            found, wanted = system.decisions[decided[0]], system.decisions[expected]
            raise ModelError(f'the model decides "{found}", not "{wanted}"; {ADVICE}')
    for name, value in example.outputs.items():
        given = outputs[0, position_of(name, [signal.name for signal in system.outputs], "output")]
        if not math.isclose(given, value, rel_tol=TOLERANCE, abs_tol=1e-6):
            raise ModelError(f'the model gives "{name}" as {given:.6g}, not {value:g}; {ADVICE}')


def _samples(system: System, example: Example, length: int) -> Floats:
    names = [signal.name for signal in system.measured]
    given = {position_of(name, names): values for name, values in example.signals.items()}
    samples = np.empty((length, len(system.signals)))
    for column, signal in enumerate(system.signals):
        if column not in given and signal.default is None:
            raise ValueError(f'it has no value for "{signal.name}"')
        values = given.get(column, [signal.default or 0.0])
        if 1 < len(values) < length:
            raise ValueError(f'"{signal.name}" has {len(values)} values; give one, or {length}, the oldest first')
        samples[:, column] = values[-length:]
    return samples
