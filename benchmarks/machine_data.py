"""Recordings of single machines, and the faults that are put into them."""

import numpy as np
import polars as pl

from common import data

DRIVE_SIGNALS = {"rpm": "rpm", "speed": "km/h", "pedal": "%", "airflow": "g/s", "manifold": "kPa"}
DEVIATIONS = (500, 40, 13, 14, 30)
DECIMALS = (0, 0, 1, 2, 0)
BEFORE, DURING, AFTER = 300, 600, 300
SPEED = 1
TEP_ONSET = 160
TEP_USUAL = [number for number in range(1, 22) if number not in (3, 9, 15)]
# From a signal's values, its standard deviation and a generator. Then the true diagnosis, where one is scored.
FAULTS = {
    "frozen": (lambda x, sd, rng: np.full_like(x, x[0]), None),
    "speed in mph": (lambda x, sd, rng: x / 1.609, ("gain", 1 / 1.609)),
    "gain 1.1": (lambda x, sd, rng: 1.1 * x, ("gain", 1.1)),
    "gain 1.2": (lambda x, sd, rng: 1.2 * x, ("gain", 1.2)),
    "offset 0.5 sd": (lambda x, sd, rng: x + 0.5 * sd, ("offset", 0.5)),
    "noise 0.2 sd": (lambda x, sd, rng: x + rng.normal(0, 0.2 * sd, len(x)), None),
    "lag 2 s": (lambda x, sd, rng: np.concatenate([x[:1], x[:1], x[:-2]]), None),
    "swap": (None, ("swap", None)),
    "5 % dropouts": (lambda x, sd, rng: x * (rng.random(len(x)) > 0.05), None),
    "ramp to 1 sd": (lambda x, sd, rng: x + np.linspace(0, sd, len(x)), None),
}
# Written after the rest had been tuned to.
LATER_FAULTS = {
    "gain 0.8": (lambda x, sd, rng: 0.8 * x, ("gain", 0.8)),
    "gain 3.6": (lambda x, sd, rng: 3.6 * x, ("gain", 3.6)),
    "sign": (lambda x, sd, rng: -x, ("gain", -1)),
    "offset -1 sd": (lambda x, sd, rng: x - sd, ("offset", -1)),
    "updated every 5 s": (lambda x, sd, rng: x[np.arange(len(x)) // 5 * 5], None),
    "steps of 0.5 sd": (lambda x, sd, rng: np.round(x / (0.5 * sd)) * 0.5 * sd, None),
    "clipped at its median": (lambda x, sd, rng: np.minimum(x, np.median(x)), None),
    "hum of 0.3 sd": (lambda x, sd, rng: x + 0.3 * sd * np.sin(np.arange(len(x))), None),
    "1 % spikes of 3 sd": (lambda x, sd, rng: x + 3 * sd * (rng.random(len(x)) < 0.01), None),
    "smoothed over 8 s": (lambda x, sd, rng: np.convolve(np.r_[[x[0]] * 7, x], np.ones(8) / 8, "valid"), None),
}


def table(path, **options):
    return pl.read_csv(path, infer_schema_length=None, **options)[:, 1:].to_numpy().astype(float)


def drives():
    return [table(path)[:, : len(DRIVE_SIGNALS)] for path in sorted(data("drives").glob("*.csv.gz"))]


def skab():
    """Each file's eight signals, and which rows are faulty."""
    tables = [table(path, separator=";") for path in sorted(data("skab").glob("[ov]*/*.csv"))]
    return [(rows[:, :8], rows[:, 8] > 0) for rows in tables]


def tep(name):
    return table(data(f"tep/{name}.csv.gz"))


def faulty_cuts(recordings, faults, seed=0):
    """Each fault once in each drive that is long enough: its name, the cut, and the signals at fault."""
    rng, length = np.random.default_rng(seed), BEFORE + DURING + AFTER
    for recording in (each for each in recordings if len(each) >= length):
        for name, (spoil, _) in faults.items():
            start = rng.integers(len(recording) - length + 1)
            cut, (one, other) = recording[start : start + length].copy(), rng.permutation(len(DEVIATIONS))[:2].tolist()
            one, during = SPEED if name == "speed in mph" else one, cut[BEFORE : BEFORE + DURING]
            if spoil:
                during[:, one] = spoil(during[:, one], DEVIATIONS[one], rng).round(DECIMALS[one])
            else:
                during[:, [one, other]] = during[:, [other, one]]
            yield name, cut, [one] if spoil else [one, other]


def cart_poles(rng, episodes, steps=200, half_length=0.5):
    """Barto, Sutton and Anderson's cart and pole, pushed left or right by a linear rule. Arrays of (step, signal)."""
    state, states = rng.uniform(-0.05, 0.05, (4, episodes)), []
    for _ in range(steps):
        states.append(state)
        _, speed, angle, spin = state
        push = (np.where(cart_pole_pushes_right(state.T), 10, -10) + 0.1 * half_length * spin**2 * np.sin(angle)) / 1.1
        turn = (9.8 * np.sin(angle) - np.cos(angle) * push) / (half_length * (4 / 3 - 0.1 * np.cos(angle) ** 2 / 1.1))
        state = state + 0.02 * np.array([speed, push - 0.1 * half_length * turn * np.cos(angle) / 1.1, spin, turn])
    return list(np.array(states).transpose(2, 0, 1))


def cart_pole_pushes_right(rows):
    return rows @ np.array([0.1, 0.3, 3.0, 0.8]) > 0
