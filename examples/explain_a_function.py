"""Why does this function trip on this window?"""

import numpy as np

import stlwatch


def trips(windows):
    return (windows[:, -3:, 0].max(axis=1) > 7) & (windows[:, -1, 1] < 20)


data = np.random.default_rng(0).normal([5, 20], [1.5, 4], size=(20_000, 8, 2))
window = data[trips(data)][0]
print(stlwatch.explain(trips, window, data, signals={"pressure": "bar", "flow": "L/min"}, precision=1))
