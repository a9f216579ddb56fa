"""A Gaussian mixture over a sample stacked with its predecessors: how the signals move together when all is well."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numba import njit

from stlwatch.explainer.regions.novelty import Singles
from stlwatch.monitor.core.drift.lanes import LANES, each, put, take, unsigned
from stlwatch.signals import Bools, Floats, Ints

MOST_COMPONENTS = 32
MOST_ROWS = 12_000
ROWS_PER_COLUMN = 12
"""A component needs this many rows for each column."""
K_MEANS_STEPS, EM_STEPS = 4, 20
POOLED_ROWS = 2
"""Each covariance borrows this many rows' worth of the pooled one, so a small component cannot collapse."""
LEAST_WEIGHT = 0.02
OUTLYING = 4
"""A row counts less once its squared distance, for each column, is beyond this."""
NO_TURNS = np.empty(0, np.int64)


@dataclass(frozen=True)
class Mixture:
    """A row's columns are the oldest sample's signals, then the next one's, up to the newest."""

    whitening: Singles
    """Of shape (1 + column, column * component). Its first row is the constant term. The rest is triangular."""
    log_weights: Singles
    """With each component's normalising constant."""
    unit_moves: Singles
    """Of shape (component, column, 3 * signal): where each signal's offset, jump and slope move a whitened row."""
    offsets: Singles
    """Of shape (signal, column * component): the first of those, at their full length."""

    def judge(self, rows: Singles, turns: Ints | None = None) -> tuple[Singles, Singles, Singles]:
        """Each row's log density under each component; its residuals under the likeliest; and pulls.

        The residuals are each signal's offset, jump and slope, in standard deviations, then the log density.
        A pull says how fast a component's log density rises as the signal that `turns` names is lowered.
        """
        turns = NO_TURNS if turns is None else turns
        return _judge(rows, turns, self.whitening, self.log_weights, self.unit_moves, self.offsets)

    @cached_property
    def curvatures(self) -> Singles:
        """Of shape (signal, component): how fast each pull falls."""
        return (self.offsets.reshape(len(self.offsets), -1, len(self.log_weights)) ** 2).sum(axis=1)

    def whiten(self, rows: np.ndarray, centred: bool = True) -> Floats:
        """Of shape (row, column, component). Moves of rows, unlike rows, are not centred."""
        white = rows.astype(float) @ self.whitening[1:] + centred * self.whitening[0]
        return white.reshape(len(rows), -1, len(self.log_weights))


def fit_mixture(rows: Singles, decisions: Ints, floor: Floats, seed: int = 0) -> Mixture:
    """`decisions` has the one in force during each row's last step, and `floor` each signal's least variance."""
    rng = np.random.default_rng(seed)
    chosen = np.sort(rng.permutation(len(rows))[:MOST_ROWS])
    rows, decisions = rows[chosen], decisions[chosen]
    count = int(np.clip(len(rows) // (ROWS_PER_COLUMN * rows.shape[1]), 1, MOST_COMPONENTS))
    shares, allowed = _first_shares(rows, decisions, count, rng)
    for _ in range(EM_STEPS * (len(shares) > 1)):
        alive = (shares > LEAST_WEIGHT).any(axis=1)
        mixture, allowed = _maximise(rows, shares[alive], floor), allowed[alive]
        joint = np.ascontiguousarray(mixture.judge(rows)[0].T)
        distances = 2 * (mixture.log_weights[:, None] - joint) / rows.shape[1]
        joint[~allowed] = -1e30
        shares = np.exp(np.maximum(joint - joint.max(axis=0), -30))
        # A rare leap, such as an angle's when it wraps, must not widen the component that it falls in.
        shares *= np.minimum(1, OUTLYING / np.maximum(distances, 1)) ** 2 / shares.sum(axis=0)
    return _maximise(rows, shares[(shares > LEAST_WEIGHT).any(axis=1)], floor)


def _first_shares(rows: Singles, decisions: Ints, count: int, rng: np.random.Generator) -> tuple[Singles, Bools]:
    """By k-means. A decision changes how the signals move, so each common one has components of its own.

    Returns the rows that each component begins with, and those that it may ever have.
    """
    sizes = np.bincount(decisions)
    common = np.argsort(-sizes, kind="stable")[: max(1, count // 3)]
    groups = np.where(np.isin(decisions, common[sizes[common] >= 5 * rows.shape[1]]), decisions, common[0])
    weights = np.sqrt(np.bincount(groups))
    shares, allowed = [], []
    for group in np.flatnonzero(weights):
        own = groups == group
        centres = rng.permutation(rows[own])[: max(1, int(count * weights[group] / weights.sum() + 0.3))]
        for _ in range(K_MEANS_STEPS):
            nearest = ((centres**2).sum(axis=1) - 2 * rows @ centres.T).argmin(axis=1)
            members = ((nearest == np.arange(len(centres))[:, None]) & own).astype(np.float32)
            centres = members @ rows / np.maximum(1, members.sum(axis=1))[:, None]
        shares.append(members)
        allowed += [own] * len(members)
    return np.concatenate(shares), np.array(allowed)


def _maximise(rows: Singles, shares: Singles, floor: Floats) -> Mixture:
    """From the share (component, row) that each component has of each row. One that has none is dropped."""
    columns, width = rows.shape[1], len(floor)
    sizes, means, scatters = [], [], []
    for share in shares:
        if len(own := np.flatnonzero(share > LEAST_WEIGHT)):
            weights, members = share[own].astype(float), rows.take(own, axis=0).astype(float)
            sizes.append(weights.sum())
            means.append(weights @ members / sizes[-1])
            members -= means[-1]
            scatters.append((members.T * weights) @ members)
    size = np.array(sizes)
    # Components that hold rare leaps are left out of the pool, or they would widen all the others.
    spreads = (
        np.array(
            [
                np.diagonal(each)[-width:] + np.diagonal(each)[:width] - 2 * np.diagonal(each, columns - width)
                for each in scatters
            ]
        )
        / size[:, None]
        + floor
    )
    usual = (spreads <= 30 * np.median(spreads, axis=0)).all(axis=1) | (size == size.max())
    pooled = np.array(scatters)[usual].sum(axis=0) / size[usual].sum()
    covariances = (scatters + POOLED_ROWS * pooled) / (size + POOLED_ROWS)[:, None, None]
    whitening = np.tril(np.linalg.inv(np.linalg.cholesky(covariances + np.diag(np.tile(floor, columns // width)))))
    log_weights = np.log(size / size.sum()) + np.log(np.diagonal(whitening, axis1=1, axis2=2)).sum(axis=1)
    by_sample = whitening.reshape(len(size), columns, -1, width)
    directions = np.concatenate(
        [by_sample.sum(axis=2), by_sample[:, :, -1], by_sample[:, :, -1] - by_sample[:, :, 0]], axis=2
    ).swapaxes(1, 2)
    offsets = directions[:, :width].transpose(1, 2, 0).reshape(width, -1)
    directions = directions / np.linalg.norm(directions, axis=2, keepdims=True)
    affine = np.concatenate([-whitening @ np.array(means)[:, :, None], whitening], axis=2)
    parts = (affine.T.reshape(1 + columns, -1), log_weights, directions.swapaxes(1, 2), offsets)
    return Mixture(*(np.ascontiguousarray(part, np.float32) for part in parts))


# A matrix product would be simpler, but its rounding, and so the events, would depend on the size of the batch.
@njit(cache=True, nogil=True)
def _judge(
    rows: Singles, turns: Ints, whitening: Singles, log_weights: Singles, directions: Singles, offsets: Singles
) -> tuple[Singles, Singles, Singles]:
    count, columns, kinds = len(log_weights), rows.shape[1], directions.shape[2]
    joint, pulls = np.empty((len(rows), count), np.float32), np.empty((len(turns), count), np.float32)
    residuals, white = np.empty((len(rows), kinds + 1), np.float32), np.empty(columns * count, np.float32)
    # The whitening is triangular, so its first entries read only the first columns.
    needed = np.empty(len(white), np.int64)
    for at in range(0, len(white), 2 * LANES):
        needed[at] = min(columns, (at + 2 * LANES - 1) // count + 1)
    for row in range(len(rows)):
        for at in range(0, len(white), 2 * LANES):
            first, second = take(whitening, (0, at)), take(whitening, (0, at + LANES))
            for column in range(needed[unsigned(at)]):
                value = each(rows[row, column])
                first = first + value * take(whitening, (column + 1, at))
                second = second + value * take(whitening, (column + 1, at + LANES))
            put(white, (at,), first)
            put(white, (at + LANES,), second)
        for at in range(0, count, LANES):
            squares = each(0)
            for column in range(columns):
                values = take(white, (column * count + at,))
                squares = squares + values * values
            put(joint, (row, at), take(log_weights, (at,)) - each(0.5) * squares)
        best, density = 0, joint[row, 0]
        for component in range(count):
            if joint[row, component] > density:
                best, density = component, joint[row, component]
        for at in range(0, kinds, LANES):
            total = each(0)
            for column in range(columns):
                total = total + each(white[unsigned(column * count + best)]) * take(directions, (best, column, at))
            put(residuals, (row, at), total)
        residuals[row, kinds] = density
        for at in range(0, count if len(turns) else 0, LANES):
            total = each(0)
            for column in range(at, len(white), count):
                total = total + take(offsets, (turns[row], column)) * take(white, (column,))
            put(pulls, (row, at), total)
    return joint, residuals, pulls
