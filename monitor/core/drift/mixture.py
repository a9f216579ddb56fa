"""A Gaussian mixture over a sample stacked with its predecessors: how the signals move together when all is well."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stlwatch.explainer.regions.novelty import Singles
from stlwatch.jit import kernel
from stlwatch.monitor.core.drift.vectors import DOUBLE_SIZE, aligned, load_double, store, unsigned
from stlwatch.signals import Bools, Floats, Ints

MOST_COMPONENTS = DOUBLE_SIZE
MOST_ROWS = 12_000
ROWS_PER_COLUMN = 12
"""A component needs this many rows for each column."""
K_MEANS_STEPS, EM_STEPS = 4, 20
POOLED_ROWS = 2
"""Each covariance borrows this many rows' worth of the pooled one, so a small component cannot collapse."""
LEAST_WEIGHT = 0.02
OUTLYING = 4
"""A row counts less once its squared distance, for each column, is beyond this."""
IMPOSSIBLE = -1e30
"""A log density."""


@dataclass(frozen=True)
class Mixture:
    """A row's columns are the oldest sample's signals, then the next one's, up to the newest."""

    whitening: Singles
    """Of shape (1 + column, column * component). Its first row is the constant term. The rest is triangular."""
    log_weights: Singles
    """With each component's normalising constant."""

    @classmethod
    def of(cls, sizes: Floats, means: Floats, covariances: Floats) -> "Mixture":
        whitening = np.tril(np.linalg.inv(np.linalg.cholesky(covariances)))
        log_weights = np.log(sizes / sizes.sum()) + np.log(np.diagonal(whitening, axis1=1, axis2=2)).sum(axis=1)
        terms = np.concatenate([-whitening @ means[:, :, None], whitening], axis=2).T.reshape(1 + means.shape[1], -1)
        return cls(np.ascontiguousarray(terms, np.float32), log_weights.astype(np.float32))

    def log_densities(self, rows: Singles) -> Singles:
        """Of shape (row, component)."""
        found = np.empty((len(rows) + 1, MOST_COMPONENTS), np.float32)
        fill_log_densities(rows, np.arange(len(rows)), len(rows), *self.packed, found)
        return found[:-1, : len(self.log_weights)]

    @cached_property
    def packed(self) -> tuple[Singles, Ints, Singles, int]:
        """What `fill_log_densities` needs. Components are padded to a power of two, so a vector holds whole columns."""
        count, columns = len(self.log_weights), len(self.whitening) - 1
        stride = 1 << (count - 1).bit_length()
        terms = np.zeros((1 + columns, columns, stride), np.float32)
        terms[:, :, :count] = np.sqrt(0.5) * self.whitening.reshape(1 + columns, columns, count)
        terms = aligned(terms.reshape(1 + columns, -1), DOUBLE_SIZE).reshape(1 + columns, -1, DOUBLE_SIZE)
        # The whitening is triangular, so its first vectors read only the first columns.
        needed = np.minimum(columns, (1 + np.arange(terms.shape[1])) * DOUBLE_SIZE // stride)
        log_weights = np.full(MOST_COMPONENTS, IMPOSSIBLE, np.float32)
        log_weights[:count] = self.log_weights
        return aligned(terms.swapaxes(0, 1)[np.arange(1 + columns) <= needed[:, None]]), needed, log_weights, stride

    def residual_maps(self, width: int) -> Floats:
        """Of shape (component, 1 + column, 3 * signal): a row's offsets, jumps and slopes, in standard deviations."""
        terms, by_sample = self._by_component(width)
        moves = np.concatenate([by_sample.sum(axis=1), by_sample[:, -1], by_sample[:, -1] - by_sample[:, 0]], axis=1)
        return terms @ (moves / np.linalg.norm(moves, axis=2, keepdims=True)).swapaxes(1, 2)

    def residuals(self, rows: Singles, width: int) -> tuple[Floats, Singles]:
        """Each row's residuals under its likeliest component, and its log density there."""
        densities, found = self.log_densities(rows), np.empty((len(rows), 3 * width))
        likeliest = densities.argmax(axis=1)
        for component, terms in enumerate(self.residual_maps(width)):
            own = np.flatnonzero(likeliest == component)
            found[own] = terms[0] + rows[own] @ terms[1:]
        return found, densities.max(axis=1)

    def shift_maps(self, width: int) -> Floats:
        """Of shape (signal, 2 + column, component). Lowering a signal by s adds s * (b - s * c / 2) to a log density.

        The first rows give b from a row, and the last is c.
        """
        terms, by_sample = self._by_component(width)
        moves = by_sample.sum(axis=1)
        return np.concatenate([terms @ moves.swapaxes(1, 2), (moves**2).sum(axis=2)[:, None]], axis=1).T

    def _by_component(self, width: int) -> tuple[Floats, Floats]:
        """The whitening as (component, 1 + column, column); its linear part as (component, time, signal, column)."""
        columns = len(self.whitening) - 1
        terms = np.ascontiguousarray(self.whitening.reshape(1 + columns, columns, -1).transpose(2, 0, 1), float)
        return terms, terms[:, 1:].reshape(len(terms), -1, width, columns)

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
        joint = np.ascontiguousarray(mixture.log_densities(rows).T)
        distances = 2 * (mixture.log_weights[:, None] - joint) / rows.shape[1]
        joint[~allowed] = IMPOSSIBLE
        shares = np.exp(np.maximum(joint - joint.max(axis=0), -30))
        shares *= outlier_weights(distances) / shares.sum(axis=0)
    return _maximise(rows, shares[(shares > LEAST_WEIGHT).any(axis=1)], floor)


def outlier_weights(distances: np.ndarray) -> np.ndarray:
    """From squared distances for each column. A rare leap must not widen the component that it falls in."""
    return np.minimum(1, OUTLYING / np.maximum(distances, 1)) ** 2


def _first_shares(rows: Singles, decisions: Ints, count: int, rng: np.random.Generator) -> tuple[Singles, Bools]:
    """By k-means. A decision changes how the signals move, so each common one has components of its own.

    Returns the rows that each component begins with, and those that it may ever have.
    """
    sizes = np.bincount(decisions)
    common = np.argsort(-sizes, kind="stable")[: max(1, count // 3)]
    groups = np.where(np.isin(decisions, common[sizes[common] >= 5 * rows.shape[1]]), decisions, common[0])
    weights = np.sqrt(np.bincount(groups))
    counts = np.maximum(weights > 0, (count * weights / weights.sum() + 0.3).astype(int))
    while counts.sum() > MOST_COMPONENTS:
        counts[counts.argmax()] -= 1
    shares, allowed = [], []
    for group in np.flatnonzero(weights):
        own = groups == group
        centres = rng.permutation(rows[own])[: counts[group]]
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
    return Mixture.of(size, np.array(means), covariances + np.diag(np.tile(floor, columns // width)))


# A matrix product would be simpler, but its rounding, and so the events, would depend on the size of the batch.
@kernel(nogil=True, _nrt=False)
def fill_log_densities(
    rows: Singles,
    chosen: Ints,
    count: int,
    terms: Singles,
    needed: Ints,
    log_weights: Singles,
    stride: int,
    out: Singles,
) -> None:
    """Of the first `count` rows that are chosen. `out` needs one spare row."""
    weights = load_double(log_weights, (0,))
    # Four rows at a time share each load of the terms, and keep the processor's multipliers busy.
    for first in range(0, count, 4):
        second, third, fourth = min(first + 1, count - 1), min(first + 2, count - 1), min(first + 3, count - 1)
        a, b, c, d, term = chosen[first], chosen[second], chosen[third], chosen[fourth], 0
        sum_a = sum_b = sum_c = sum_d = weights * 0
        for vector in range(len(needed)):
            white_a = white_b = white_c = white_d = load_double(terms, (term, 0))
            for column in range(needed[vector]):
                factors = load_double(terms, (term + 1 + column, 0))
                white_a = white_a + factors * rows[unsigned(a), unsigned(column)]
                white_b = white_b + factors * rows[unsigned(b), unsigned(column)]
                white_c = white_c + factors * rows[unsigned(c), unsigned(column)]
                white_d = white_d + factors * rows[unsigned(d), unsigned(column)]
            term += 1 + needed[vector]
            sum_a, sum_b = sum_a + white_a * white_a, sum_b + white_b * white_b
            sum_c, sum_d = sum_c + white_c * white_c, sum_d + white_d * white_d
        store(out, (first, 0), sum_a)
        store(out, (second, 0), sum_b)
        store(out, (third, 0), sum_c)
        store(out, (fourth, 0), sum_d)
    store(out, (count, 0), weights * 0)
    for row in range(count):
        # With few components, a vector holds several sums of each. What is read past the row's end goes to the padding.
        density = weights
        for at in range(0, DOUBLE_SIZE, stride):
            density = density - load_double(out, (row, at))
        store(out, (row, 0), density)
