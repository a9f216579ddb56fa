"""How each signal's step follows from the sample before and the other signals' steps, region by region."""

from dataclasses import dataclass

import numpy as np

from stlwatch.signals import Floats, Ints

LEAF = -1
LEAST_ROWS_TO_SPLIT = 500
ROWS_TO_JUDGE_A_SPLIT = 768
SPLIT_EFFORT = 64
"""Candidate signals times all signals."""
MOST_ROWS = 131_072
ROWS_PER_COEFFICIENT = 8
RIDGE = 1e-6
OUTLIER_MEDIANS = 5
LEAST_UNIT = 3e-3
"""In standard deviations. Errors as small as a file's rounding must not count as evidence."""


@dataclass(frozen=True, slots=True)
class Dynamics:
    """Node d is the root of the regions that follow decision d. Signals are in standard deviations."""

    mean: Floats
    deviation: Floats
    split_signal: Ints
    split_at: Floats
    children: Ints
    coefficients: Floats
    """Of shape (node, signal, 1 + 2 signals): on a constant, the sample before, and the steps."""
    units: Floats
    """Of shape (node, signal): the median error."""


def fit_dynamics(before: Floats, after: Floats, decisions: Ints, decision_count: int) -> Dynamics:
    """From pairs of consecutive raw samples, with the decision taken on the earlier one."""
    width = before.shape[1]
    mean = before.mean(axis=0) if len(before) else np.zeros(width)
    spread = before.std(axis=0) if len(before) else np.zeros(width)
    deviation = np.where(spread > 1e-9 * np.abs(mean), spread, np.maximum(1e-3 * np.abs(mean), 1e-3))
    order = np.random.default_rng(0).permutation(len(before))[:MOST_ROWS]
    design = np.hstack([np.ones((len(before), 1)), (before - mean) / deviation, (after - before) / deviation])[order]
    nodes = [design[decisions[order] == decision] for decision in range(decision_count)]
    # A decision seen too seldom to fit borrows the fit of all the rows.
    enough = ROWS_PER_COEFFICIENT * design.shape[1]
    nodes = [rows if len(rows) >= enough else design[: LEAST_ROWS_TO_SPLIT - 1] for rows in nodes]
    splits, fits = [], []
    for rows in nodes:
        signal, cut = _best_split(rows, width, enough)
        splits.append((signal, cut, len(nodes)))
        if signal == LEAF and len(rows):
            coefficients, units = _regress(rows[None], width, rounds=4)
            fits.append((coefficients[0], units[0]))
        else:
            fits.append((np.zeros((width, design.shape[1])), np.ones(width)))
        if signal != LEAF:
            above = rows[:, 1 + signal] > cut
            nodes += [rows[~above], rows[above]]
    signals, cuts, children = map(np.array, zip(*splits, strict=True))
    coefficients, units = map(np.array, zip(*fits, strict=True))
    return Dynamics(mean, deviation, signals, cuts, children, coefficients, units)


def _best_split(rows: Floats, width: int, enough: int) -> tuple[int, float]:
    """The signal whose median leaves the smallest errors on both sides."""
    if len(rows) < max(LEAST_ROWS_TO_SPLIT, 2 * enough):
        return LEAF, 0.0
    cuts = np.median(rows[:, 1 : 1 + width], axis=0)
    above = (rows[:, 1 : 1 + width] > cuts).sum(axis=0)
    usable = np.flatnonzero(np.minimum(above, len(rows) - above) >= max(enough, len(rows) // 8))
    if not len(usable):
        return LEAF, 0.0
    # The work per candidate grows with the cube of the width. The rows are in random order, so this is a fair pick.
    usable = np.sort(usable[rows[0, 1 + usable].argsort()][: max(1, SPLIT_EFFORT // width)])
    half = min(len(rows), max(ROWS_TO_JUDGE_A_SPLIT, 2 * enough)) // 2
    sample = rows[: 2 * half]
    halves = sample[sample[:, 1 + usable].argsort(axis=0, kind="stable").T.reshape(-1, half)]
    _, units = _regress(halves, width, rounds=2)
    best = int(usable[np.log(units).reshape(len(usable), -1).sum(axis=1).argmin()])
    return best, float(cuts[best])


def _regress(groups: Floats, width: int, rounds: int) -> tuple[Floats, Floats]:
    """Per group (group, row, column) and signal. Each round leaves out the rows that the last missed badly."""
    size = groups.shape[2]
    own = size - width + np.arange(width)
    regressors = 1.0 - np.eye(size)[own]
    columns = np.ascontiguousarray(groups.swapaxes(1, 2))
    gram = np.broadcast_to((columns @ groups)[:, None], (len(groups), width, size, size))
    for remaining in reversed(range(rounds)):
        normal = gram * regressors[:, :, None] * regressors[:, None, :] + RIDGE * groups.shape[1] * np.eye(size)
        targets = gram[:, np.arange(width), own] * regressors
        coefficients = np.linalg.solve(normal, targets[..., None])[..., 0]
        errors = np.abs(columns[:, own] - coefficients @ columns)
        middle = errors.shape[2] // 2
        units = np.maximum(LEAST_UNIT, np.partition(errors, middle, axis=2)[:, :, middle])
        if remaining:
            kept = errors <= OUTLIER_MEDIANS * units[:, :, None]
            gram = np.stack([(columns * kept[:, signal, None]) @ groups for signal in range(width)], axis=1)
    return coefficients, units
