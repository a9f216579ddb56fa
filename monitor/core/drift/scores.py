"""What is measured on each tile: four numbers per signal, and its place among the anchors."""

import numpy as np
from numba import njit
from scipy.special import logit

from stlwatch.explainer.anchors.verdicts import any_rule, unpack
from stlwatch.monitor.core.drift.dynamics import LEAF, LEAST_UNIT, Dynamics
from stlwatch.monitor.core.streams.traffic import Traffic
from stlwatch.signals import Bits, Floats, Ints

MEASURES = ("level", "step", "bias", "error")
"""The mean; the mean absolute step; the median residual of the dynamics; the median absolute residual."""
LEVEL, STEP, BIAS, ERROR = range(len(MEASURES))
# Logistic: noise with a hard edge would make the least shift past that edge look impossible.
NOISE = 0.2 * logit((np.arange(4096) + 0.5) / 4096)


def signal_scores(
    traffic: Traffic, ends: Ints, length: int, dynamics: Dynamics, in_units: bool, scores: Floats
) -> None:
    """Fills the first columns of `scores` (tile, score), signal by signal.

    For ranking, residuals are in their region's usual error, and a little noise that depends only on the
    tile breaks ties. `in_units` gives plain values in the signals' units instead.
    """
    d = dynamics
    _scores(
        traffic.values, traffic.decisions, traffic.streams, traffic.ages, ends, length, in_units,
        d.mean, d.deviation, d.split_signal, d.split_at, d.children, d.coefficients, d.units, scores,
    )  # fmt: skip


def library_scores(verdicts: Bits, right: Bits) -> Floats:
    """Is the tile outside every anchor? If not, does one of them name another decision?"""
    outside = ~any_rule(verdicts)
    return np.column_stack([outside, np.where(outside, np.nan, any_rule(verdicts ^ right))])


def anchor_scores(verdicts: Bits, right: Bits, count: int) -> Floats:
    """For each of `count` anchors in turn: does it hold? If so, is it wrong?"""
    held, hit = (unpack(bits)[:, :count] for bits in (verdicts, right))
    return np.stack([held, np.where(held, ~hit, np.nan)], axis=2).reshape(len(held), 2 * count)


@njit(cache=True)
def _select(values: Floats, rank: int) -> float:
    """Reorders them so that none before `rank` is greater than the one there. numba's own is slow to compile."""
    low, high = 0, len(values)
    while True:
        pivot, below = values[(low + high) // 2], low
        for at in range(low, high):
            values[at], values[below] = values[below], values[at]
            below += values[below] < pivot
        equal = below
        for at in range(below, high if rank >= below else below):
            values[at], values[equal] = values[equal], values[at]
            equal += not values[equal] > pivot
        if below <= rank < equal:
            return pivot
        low, high = (low, below) if rank < below else (equal, high)


@njit(cache=True, inline="always")
def _median(values: Floats) -> float:
    """Reorders them."""
    count = len(values)
    if count == 3:
        return max(min(values[0], values[1]), min(max(values[0], values[1]), values[2]))
    if not count:
        return 0.0
    upper = _select(values, count // 2)
    return upper if count % 2 else (_select(values[: count // 2], count // 2 - 1) + upper) / 2


@njit(cache=True, inline="always")
def _noise(stream: int, age: int, value: float, score: int) -> float:
    """Chosen by splitmix64's mixer."""
    word = np.uint64(stream) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(age * 1024 + score)
    word ^= np.float64(value).view(np.uint64)
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return NOISE[word >> np.uint64(52)]


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
def _scores(
    series: Floats,
    decisions: Ints,
    streams: Ints,
    ages: Ints,
    ends: Ints,
    length: int,
    in_units: bool,
    mean: Floats,
    deviation: Floats,
    split_signal: Ints,
    split_at: Floats,
    children: Ints,
    coefficients: Floats,
    units: Floats,
    scores: Floats,
) -> None:
    width = len(mean)
    design = np.ones(1 + 2 * width)
    per_step = np.empty((width, 4, length - 1))
    per_deviation = 1 / deviation
    for tile, end in enumerate(ends):
        for step in range(length - 1):
            row = end - length + 1 + step
            for signal in range(width):
                design[1 + signal] = (series[row, signal] - mean[signal]) * per_deviation[signal]
                design[1 + width + signal] = (series[row + 1, signal] - series[row, signal]) * per_deviation[signal]
            node = decisions[row]
            while split_signal[node] != LEAF:
                node = children[node] + (design[1 + split_signal[node]] > split_at[node])
            for signal in range(width):
                residual = design[1 + width + signal]
                for column in range(len(design)):
                    residual -= coefficients[node, signal, column] * design[column]
                residual = residual * deviation[signal] if in_units else residual / units[node, signal]
                per_step[signal, BIAS, step], per_step[signal, ERROR, step] = residual, abs(residual)
        for signal in range(width):
            total, travel = series[end, signal], 0.0
            for row in range(end - length + 1, end):
                total += series[row, signal]
                # Not a median: a polled signal stands still on most steps, even when it is healthy.
                travel += abs(series[row + 1, signal] - series[row, signal])
            for measure in range(4):
                if measure <= STEP:
                    score = total / length if measure == LEVEL else travel / max(1, length - 1)
                else:
                    score = _median(per_step[signal, measure])
                if not in_units:
                    blur = LEAST_UNIT * deviation[signal] if measure <= STEP else 1.0
                    score += blur * _noise(streams[end], ages[end], series[end, 0], 4 * signal + measure)
                scores[tile, 4 * signal + measure] = score
