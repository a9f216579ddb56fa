"""Ways in which a sensor misreports a signal."""

import numpy as np

from stlwatch.signals import Floats
from stlwatch.system import SensorFault


def scaled(factor: float) -> SensorFault:
    return lambda values, _: values * factor


def noisy(deviation: float) -> SensorFault:
    return lambda values, rng: values + rng.normal(0.0, deviation, values.shape)


def frozen(after_steps: int) -> SensorFault:
    def read(values: Floats, _: np.random.Generator) -> Floats:
        return values[:, np.minimum(np.arange(values.shape[1]), after_steps)]

    return read
