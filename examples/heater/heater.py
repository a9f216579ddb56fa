"""Two versions of a made-up heater's controller, and the rooms that it heats."""

import numpy as np


def first(rows):
    inside, outside = rows.T
    return inside + 0.1 * outside < 21


def second(rows):
    """It is meant to save energy on mild days. It also loses the sign of a frost."""
    inside, outside = rows.T
    return (inside + 0.1 * np.abs(outside) < 21) & ~((outside > 10) & (inside > 18))


def rooms(state, decisions, rng):
    """Spring days, on which it never freezes."""
    count = len(decisions)
    if state is None:
        return {"inside": rng.uniform(14, 26, count), "outside": rng.uniform(0, 16, count)}
    change = 0.004 * (state["outside"] - state["inside"]) + 0.15 * (decisions == "on") + rng.normal(0, 0.05, count)
    return {"inside": state["inside"] + change, "outside": state["outside"]}
