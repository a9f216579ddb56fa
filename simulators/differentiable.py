"""The network behind a system's model, for the attribution methods that need gradients."""

import numpy as np

from stlwatch.system import System

network_of = System.differentiable


def has_network(system: System) -> bool:
    return system.differentiable(0, np.zeros((1, len(system.signals)))) is not None
