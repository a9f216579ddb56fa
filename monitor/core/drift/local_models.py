"""A tree that cuts a fleet's traffic into small cells, each with a Gaussian of its own.

A fleet has the samples for hundreds of them, so they follow curved dynamics far more closely than the mixture's 32
components can. A cell is chosen by the decision in force and the sample before. So a faulty step cannot pass for a
healthy one of another decision. That sharpness suits the tests across a fleet. It does not suit one stream's limits,
because a rare but healthy stream can fit its cells very badly. So a sample that fits badly goes on to the mixture, and
the others are spared that cost.
"""

from dataclasses import dataclass

import numpy as np

from stlwatch.explainer.regions.novelty import Singles
from stlwatch.monitor.core.drift.mixture import ROWS_PER_COLUMN, Mixture, outlier_weights
from stlwatch.signals import Floats, Ints

MOST_CELLS = 256
LEAST_ROWS = 150
ROWS_TO_CHOOSE_A_CUT = 600
MOST_SIGNALS_TRIED = 8
REFITS = 2


@dataclass(frozen=True)
class LocalModels:
    """Node d is the root for decision d. A leaf is its own first child, and no value is above its cut."""

    columns: Ints
    cuts: Singles
    first_children: Ints
    """A row goes on to the node after this one if its value in the node's column is above the cut."""
    cells: Ints
    """For each leaf, its component of `gaussians`."""
    depth: int
    gaussians: Mixture


def fit_local_models(rows: Singles, decisions: Ints, decision_count: int, floor: Floats) -> LocalModels:
    """`decisions` has the one in force during each row's last step, and `floor` each signal's least variance."""
    rng, width = np.random.default_rng(0), len(floor)
    least = max(LEAST_ROWS, ROWS_PER_COLUMN * rows.shape[1] // 2, int(0.7 * len(rows) / MOST_CELLS))
    order, noise = rng.permutation(len(rows)), np.diag(np.tile(floor, rows.shape[1] // width))
    rows, decisions = rows[order], decisions[order]
    groups = (rows[decisions == decision] for decision in range(max(1, decision_count)))
    # The decisions that are too rare for a cell of their own share the first, which is fitted to all kinds of rows.
    pending = [(own if len(own) >= least // 2 else None, 0) for own in groups]
    nodes, gaussians = [], [_gaussian(rows[: 4 * least], noise)]
    for node, (own, depth) in enumerate(pending):
        if own is None:
            nodes.append((0, np.inf, node, 0))
        elif cut := _best_cut(own, least, width, noise, rng):
            above = own[:, cut[0]] > cut[1]
            nodes.append((*cut, len(pending), 0))
            pending += [(own[~above], depth + 1), (own[above], depth + 1)]
        else:
            nodes.append((0, np.inf, node, len(gaussians)))
            gaussians.append(_gaussian(own, noise))
    columns, cuts, first_children, cells = map(np.array, zip(*nodes, strict=True))
    means, covariances = map(np.array, zip(*gaussians, strict=True))
    mixture = Mixture.of(np.ones(len(means)), means, covariances)
    return LocalModels(columns, cuts.astype(np.float32), first_children, cells, pending[-1][1], mixture)


def _best_cut(
    rows: Singles, least: int, width: int, noise: Floats, rng: np.random.Generator
) -> tuple[int, float] | None:
    """The column of the sample before, and its median, whose halves leave least doubt about the rest of a row."""
    if len(rows) < 2 * least:
        return None
    sample, before = rows[: max(ROWS_TO_CHOOSE_A_CUT, 2 * least)].astype(float), slice(-2 * width, -width)
    half, tried = len(sample) // 2, np.arange(rows.shape[1])[before]
    cuts = np.partition(rows[:4096, before], min(len(rows), 4096) // 2, axis=0)[min(len(rows), 4096) // 2]
    above = (rows[:, before] > cuts).sum(axis=0)
    usable = rng.permutation(np.flatnonzero(np.minimum(above, len(rows) - above) >= 0.9 * least))[:MOST_SIGNALS_TRIED]
    if not len(usable):
        return None
    halves = sample[sample[: 2 * half, tried[usable]].argsort(axis=0).T.reshape(-1, half)]
    halves -= halves.mean(axis=1, keepdims=True)
    covariances = halves.swapaxes(1, 2) @ halves / half + noise
    doubt = np.linalg.slogdet(covariances)[1] - np.linalg.slogdet(covariances[:, before, before])[1]
    best = usable[doubt.reshape(-1, 2).sum(axis=1).argmin()]
    return int(tried[best]), float(cuts[best])


def _gaussian(rows: Singles, noise: Floats) -> tuple[Floats, Floats]:
    """The mean and covariance, with little weight on the rows that they fit badly."""
    weights = np.ones(len(rows))
    for refits_left in range(REFITS, -1, -1):
        mean = weights @ rows / weights.sum()
        centred = rows - mean
        covariance = (centred.T * weights) @ centred / weights.sum() + noise
        if refits_left:
            weights = outlier_weights((centred @ np.linalg.inv(covariance) * centred).mean(axis=1))
    return mean, covariance
