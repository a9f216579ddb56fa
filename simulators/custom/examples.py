"""Known examples, which show at start-up that the model is wired as its makers meant."""

import numpy as np

from stlwatch.errors import ModelError
from stlwatch.signals import Floats
from stlwatch.simulators.custom.spec import Example, position_of
from stlwatch.system import System


def check_example(system: System, example: Example) -> None:
    expected = position_of(example.decision, system.decisions, "decision")
    (decided,) = system.decide(_window(system, example)[None], np.zeros(1, np.int64))
    if decided != expected:
        raise ModelError(
            f'the model decides "{system.decisions[decided]}", not "{system.decisions[expected]}"; check the order '
            "of the signals, mean and scale (many exports leave their input scaling out), input and pick"
        )


def _window(system: System, example: Example) -> Floats:
    names = [signal.name for signal in system.signals]
    given = {position_of(name, names): values for name, values in example.signals.items()}
    window = np.empty((system.depth, len(names)))
    for column, signal in enumerate(system.signals):
        if column not in given and signal.default is None:
            raise ValueError(f'it has no value for "{signal.name}"')
        values = given.get(column, [signal.default or 0.0])
        if 1 < len(values) < system.depth:
            raise ValueError(f'"{signal.name}" has {len(values)} values; give one, or {system.depth}, the oldest first')
        window[:, column] = values[-system.depth :]
    return window
