"""LIME on windows (Ribeiro, Singh and Guestrin, 2016): a sparse linear fit to the model near one window."""

from dataclasses import dataclass

import numpy as np

from stlwatch.explainer.attribution.cells import Cells, Score, batches, finite
from stlwatch.explainer.attribution.neighbours import Neighbours
from stlwatch.signals import Floats, Ints

SAMPLES = 5000
FEATURES = 10
KERNEL_WIDTH = 0.75
"""Times the root of the number of cells."""
FORWARD_FEATURES = 6
"""Up to this many are chosen one at a time; more, by the size of their weights."""
CHOOSING_PENALTY, FITTING_PENALTY = 0.01, 1.0
MOST_FITTED = 1024
POOR_FIT = 0.3
"""An R squared below which the weights say little about this one window."""


@dataclass(frozen=True, slots=True)
class LimeFit:
    cells: Ints
    """Flat positions of the chosen cells, the largest weight first."""
    weights: Floats
    errors: Floats
    """Each weight's standard error over the draws."""
    intercept: float
    r_squared: float
    fitted: float
    """The fit's prediction for the window."""
    predicted: float
    """The model's."""

    def values(self, shape: tuple[int, ...]) -> Floats:
        """The weights as a window, with zero for the cells that were not chosen."""
        values = np.zeros(shape)
        values.flat[self.cells] = self.weights
        return values


def lime(
    score: Score,
    window: Cells,
    neighbours: Neighbours,
    rng: np.random.Generator,
    samples: int = SAMPLES,
    features: int = FEATURES,
) -> LimeFit:
    flat = window.ravel()
    own = neighbours.own_features(flat)
    parts = []
    for rows in batches(samples, flat.size):
        draws = neighbours.draw(flat, rows.stop - rows.start, rng)
        if rows.start == 0:
            draws.cells[0], draws.features[0], draws.distances[0] = flat, own, 0
        parts.append((draws.features, draws.distances, score(draws.cells.reshape(-1, *window.shape))))
    design, distances, answers = (np.concatenate(column) for column in zip(*parts, strict=True))
    scores = finite(answers)
    closeness = np.exp(distances / np.float32(-2 * KERNEL_WIDTH**2 * flat.size))
    total, roots = closeness.sum(dtype=np.float64), np.sqrt(closeness)

    # Centred and weighted, so that every fit below is a solve with part of one Gram matrix.
    mean_score = closeness @ scores / total
    target = (scores - mean_score) * roots
    candidates = _screened(design, target * roots)
    columns = design.T[candidates].astype(np.float32)
    means = columns @ closeness / total
    columns -= means.astype(np.float32)[:, None]
    columns *= roots
    gram, moments = (columns @ columns.T).astype(np.float64), columns @ target.astype(np.float32)

    chosen = _chosen(gram, moments, own[candidates], features)
    inverse = np.linalg.inv(gram[np.ix_(chosen, chosen)] + FITTING_PENALTY * np.eye(len(chosen)))
    weights, used = inverse @ moments[chosen], columns[chosen]
    residuals = target - weights.astype(np.float32) @ used
    # White's estimate, since the kernel's weights are not the inverse variances that the usual one assumes.
    used *= residuals.astype(np.float32)
    variances = (inverse @ (used @ used.T) * inverse).sum(axis=1) * samples / max(1, samples - len(chosen) - 1)
    intercept = mean_score - weights @ means[chosen]
    order = np.argsort(-np.abs(weights), kind="stable")
    return LimeFit(
        cells=candidates[chosen][order],
        weights=weights[order],
        errors=np.sqrt(np.maximum(variances, 0))[order],
        intercept=float(intercept),
        r_squared=float(1 - residuals @ residuals / (target @ target)) if np.ptp(scores) > 0 else 0.0,
        fitted=float(intercept + weights @ own[candidates[chosen]]),
        predicted=float(scores[0]),
    )


def _screened(design: np.ndarray, pull: Floats) -> Ints:
    """Cells are drawn independently, so of very many, each one's own covariance with the score picks well."""
    if design.shape[1] <= MOST_FITTED:
        return np.arange(design.shape[1])
    covariances = sum(pull[rows] @ design[rows] for rows in batches(*design.shape))
    return np.sort(np.argsort(-np.abs(covariances))[:MOST_FITTED])


def _chosen(gram: Floats, moments: Cells, own: Floats, count: int) -> Ints:
    """Leaves out features that never vary, such as those of a constant signal."""
    varying = np.flatnonzero(gram.diagonal() > 1e-4)
    if count >= len(varying):
        return varying
    gram, left = gram[np.ix_(varying, varying)], moments[varying].astype(np.float64)
    if count > FORWARD_FEATURES:
        weights = np.linalg.solve(gram + CHOOSING_PENALTY * np.eye(len(gram)), left)
        return varying[np.argsort(-np.abs(weights * own[varying]), kind="stable")[:count]]
    chosen: list[int] = []
    for _ in range(count):
        spreads = np.maximum(gram.diagonal(), 1e-9)
        gains = left**2 / spreads
        gains[chosen] = -1
        chosen.append(best := int(gains.argmax()))
        # What the chosen feature explains is taken out of the rest.
        share = gram[best] / spreads[best]
        gram, left = gram - np.outer(share, gram[best]), left - share * left[best]
    return varying[chosen]
