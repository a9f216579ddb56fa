"""How a trace's rows come, judged from its opening."""

import numpy as np

from stlwatch.signals import Floats, Ints

OPENING_ROWS = 65_536


def steps_within(groups: Ints, values: Floats) -> Floats:
    """Each row's value less that of the row before it in its group."""
    order = np.argsort(groups, kind="stable")
    return np.diff(values[order])[np.diff(groups[order]) == 0]


def rises(groups: Ints, times: Floats) -> Floats:
    steps = steps_within(groups, times)
    return steps[steps > 0]
