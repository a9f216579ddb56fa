"""What a window looks like, as numbers that regions and contrast rules are made of."""

import numpy as np
from numba import njit

from stlwatch.signals import Floats

STATISTICS = ("mean", "min", "max", "slope", "q1", "q2", "q3", "q4", "spread", "step")
"""Per signal. q1 to q4 are the means of the window's quarters."""
LOGGED = ("spread", "step")
"""The standard deviation and the mean absolute step. As logarithms, stillness stands out as much as noise."""
STILLNESS = 0.001
"""Of a signal's usual spread: what is added before taking those logarithms."""


@njit(cache=True, nogil=True)
def window_features(windows: Floats) -> Floats:
    """From (window, time, signal) to (window, signal, statistic), in the signals' units."""
    count, length, width = windows.shape
    features = np.empty((count, width, len(STATISTICS)))
    middle = (length - 1) / 2
    inertia = max(1e-300, length * (length * length - 1) / 12)
    for window in range(count):
        for signal in range(width):
            first = windows[window, 0, signal]
            total = squares = moment = travel = 0.0
            least = most = last = first
            for time in range(length):
                value = windows[window, time, signal]
                total += value - first
                squares += (value - first) ** 2
                moment += (time - middle) * (value - first)
                travel += abs(value - last)
                least, most, last = min(least, value), max(most, value), value
            out = features[window, signal]
            out[0], out[1], out[2], out[3] = first + total / length, least, most, moment / inertia
            for quarter in range(4):
                start = quarter * length // 4
                stop, part = max(start + 1, (quarter + 1) * length // 4), 0.0
                for time in range(start, stop):
                    part += windows[window, time, signal]
                out[4 + quarter] = part / (stop - start)
            out[8] = max(0.0, squares / length - (total / length) ** 2) ** 0.5
            out[9] = travel / max(1, length - 1)
    return features
