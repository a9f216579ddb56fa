"""What a window looks like, as numbers that regions and contrast rules are made of."""

import numpy as np

from stlwatch.jit import kernel
from stlwatch.signals import Floats

STATISTICS = ("mean", "min", "max", "slope", "q1", "q2", "q3", "q4", "spread", "step")
"""Per signal. q1 to q4 are the means of the window's quarters."""
LOGGED = ("spread", "step")
"""The standard deviation and the mean absolute step. As logarithms, stillness stands out as much as noise."""
STILLNESS = 0.001
"""Of a signal's usual spread: what is added before taking those logarithms."""


def window_features(windows: Floats) -> Floats:
    """From (window, time, signal) to (window, signal, statistic), in the signals' units."""
    features = np.empty((len(windows), windows.shape[2], len(STATISTICS)))
    _fill_features(np.ascontiguousarray(windows, np.float64), features)
    return features


@kernel(nogil=True, _nrt=False, error_model="numpy")
def _fill_features(windows: Floats, out: Floats) -> None:
    count, length, width = windows.shape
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
                squares += (value - first) * (value - first)
                moment += (time - middle) * (value - first)
                travel += abs(value - last)
                least, most, last = min(least, value), max(most, value), value
            out[window, signal, 0], out[window, signal, 1] = first + total / length, least
            out[window, signal, 2], out[window, signal, 3] = most, moment / inertia
            for quarter in range(4):
                start = quarter * length // 4
                stop, part = max(start + 1, (quarter + 1) * length // 4), 0.0
                for time in range(start, stop):
                    part += windows[window, time, signal]
                out[window, signal, 4 + quarter] = part / (stop - start)
            mean = total / length
            out[window, signal, 8] = np.sqrt(max(0.0, squares / length - mean * mean))
            out[window, signal, 9] = travel / max(1, length - 1)
