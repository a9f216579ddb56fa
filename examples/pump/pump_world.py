"""Made-up pumps. Pressure wanders about a set point, and falls while a pump is tripped."""

import numpy as np


def step(state, decisions, rng, set_point=5.0, efficiency=6.0):
    count = len(decisions)
    if state is None:
        pressure = rng.normal(set_point, 0.7, count)
    else:
        target = np.where(decisions == "trip", set_point - 1, set_point)
        pressure = state["pressure"] + 0.1 * (target - state["pressure"]) + rng.normal(0, 0.4, count)
    return {"pressure": pressure, "flow": efficiency * pressure + rng.normal(0, 0.2, count)}
