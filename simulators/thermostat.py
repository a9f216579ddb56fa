"""The thermostat of Chiu, Le Ny and David (2023): 19 degrees outside, and a target of 20."""

import numpy as np

from stlwatch.signals import Bools, Floats

OUTSIDE = 19.0
TARGET = 20.0


def heat(rng: np.random.Generator, count: int, samples: int) -> tuple[Floats, Bools]:
    """Temperatures (room, sample) from a start with the heater off, and whether it ends up on."""
    temperature = np.empty((count, samples))
    temperature[:, 0] = OUTSIDE + rng.random(count)
    on = np.zeros(count, bool)
    for step in range(1, samples):
        before = temperature[:, step - 1]
        direction = np.where(on, 1.0 * (before < TARGET), -1.0 * (before > OUTSIDE))
        temperature[:, step] = before + direction * rng.random(count)
        on = (before < TARGET) & (temperature[:, step] < TARGET)
    return temperature, on
