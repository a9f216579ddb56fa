"""How LIME draws windows around the one that it explains, and how it describes them to its linear fit."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from stlwatch.explainer.attribution.cells import Cells
from stlwatch.explainer.attribution.settings import Bins
from stlwatch.signals import Bools, Floats, Ints

PERCENTILES = {"quartile": np.arange(25, 100, 25), "decile": np.arange(10, 100, 10)}
ENTROPY_DEPTH = 3
MOST_WINDOWS = 8192
"""Of more, evenly spaced ones are kept."""


@dataclass(frozen=True, slots=True)
class Draws:
    cells: Cells
    """(draw, cell), for the model."""
    features: Bools | Cells
    """(draw, cell), for the fit."""
    distances: Cells
    """Squared, from the window."""


class Neighbours(Protocol):
    """Windows are flat here."""

    def draw(self, window: Cells, count: int, rng: np.random.Generator) -> Draws: ...

    def own_features(self, window: Cells) -> Floats: ...

    def condition(self, cell: int, value: float) -> str:
        """What a feature says of the window, with {} for the cell's name."""


def _binary(cells: Cells, same: Bools) -> Draws:
    return Draws(cells, same, same.shape[1] - same.astype(np.float32) @ np.ones(same.shape[1], np.float32))


class Binned:
    """Each cell takes one of its values in the data. Its feature is whether that falls in the window's own bin."""

    def __init__(self, data: Cells, bins: Bins, labels: Ints | None = None, categorical: Bools | None = None) -> None:
        kept = slice(None, None, -(-len(data) // MOST_WINDOWS))
        columns = data[kept].reshape(len(data[kept]), -1).T
        self._sorted = np.ascontiguousarray(np.sort(columns, axis=1))
        self._categorical = np.zeros(len(columns), bool) if categorical is None else categorical.ravel()
        if bins == "entropy":
            assert labels is not None
            edges = np.full((len(columns), 2**ENTROPY_DEPTH - 1), np.inf)
            one_hot = labels[kept, None] == np.unique(labels)
            for row, values, order in zip(edges, self._sorted, columns.argsort(axis=1), strict=True):
                cuts = _entropy_cuts(values, one_hot[order], ENTROPY_DEPTH)
                row[: len(cuts)] = cuts
        else:
            edges = np.percentile(self._sorted, PERCENTILES[bins], axis=1).T
            # An edge at the largest value would hide a signal that mostly rests there, so it moves just below.
            largest = self._sorted[:, -1:]
            below = np.where(self._sorted < largest, self._sorted, -np.inf).max(axis=1, keepdims=True)
            edges = np.where(edges >= largest, below, edges)
        self._edges = np.pad(edges, [(0, 0), (1, 1)], constant_values=(-np.inf, np.inf))
        # A bin is a range of ranks, so a draw's bin is known without looking at its value.
        self._ranks = np.array(
            [values.searchsorted(row, "right") for values, row in zip(self._sorted, self._edges, strict=True)],
            np.uint16,
        )

    def draw(self, window: Cells, count: int, rng: np.random.Generator) -> Draws:
        width, rows = self._sorted.shape
        cells, upper = np.arange(width), (self._edges < window[:, None]).sum(axis=1)
        first, last = self._ranks[cells, upper - 1], self._ranks[cells, upper]
        for cell in np.flatnonzero(self._categorical):
            first[cell], last[cell] = (self._sorted[cell].searchsorted(window[cell], s) for s in ("left", "right"))
        ranks = rng.integers(0, rows, (count, width), np.uint16)
        # Unsigned, so a rank before the bin wraps round to beyond it.
        return _binary(self._sorted.take(ranks + cells * rows), ranks - first < last - first)

    def own_features(self, window: Cells) -> Floats:
        return np.ones(len(window))

    def condition(self, cell: int, value: float) -> str:
        if self._categorical[cell]:
            return f"{{}} = {value:g}"
        upper = self._edges[cell].searchsorted(value)
        low, high = self._edges[cell, upper - 1 : upper + 1].tolist()
        if high == np.inf:
            return "{}" if low == -np.inf else f"{{}} > {low:.4g}"
        return f"{{}} <= {high:.4g}" if low == -np.inf else f"{low:.4g} < {{}} <= {high:.4g}"


class Normal:
    """Each cell is drawn from a normal law with the data's spread. Its feature is its standardised value."""

    def __init__(self, data: Cells, around_window: bool = False) -> None:
        flat = data.reshape(len(data), -1)
        self._mean, self._spread, self._around_window = flat.mean(axis=0), flat.std(axis=0), around_window

    def draw(self, window: Cells, count: int, rng: np.random.Generator) -> Draws:
        own = self.own_features(window).astype(np.float32)
        features = rng.standard_normal((count, len(window)), np.float32) * (self._spread > 0)
        if self._around_window:
            features += own
        cells = np.where(self._spread > 0, self._mean + self._spread * features, window)
        return Draws(cells, features, np.square(features - own).sum(axis=1))

    def own_features(self, window: Cells) -> Floats:
        return np.divide(window - self._mean, self._spread, out=np.zeros(len(window)), where=self._spread > 0)

    def condition(self, cell: int, value: float) -> str:
        return "{}"


class Masked:
    """For when there are no data to draw from: each cell keeps its value or takes the reference's."""

    def __init__(self, reference: Cells) -> None:
        self._reference = reference.ravel()

    def draw(self, window: Cells, count: int, rng: np.random.Generator) -> Draws:
        kept = rng.integers(0, 2, (count, len(window)), bool) | (window == self._reference)
        return _binary(np.where(kept, window, self._reference), kept)

    def own_features(self, window: Cells) -> Floats:
        return np.ones(len(window))

    def condition(self, cell: int, value: float) -> str:
        return f"{{}} = {value:.4g}"


def _entropy_cuts(values: Cells, one_hot: Bools, depth: int) -> list[float]:
    """The thresholds of a decision tree on sorted values, in order."""
    splits = np.flatnonzero(np.diff(values) > 0) + 1
    if depth == 0 or not len(splits) or one_hot.all(axis=0).any():
        return []
    left = one_hot.cumsum(axis=0)[splits - 1]
    at = splits[(_surprise(left) + _surprise(one_hot.sum(axis=0) - left)).argmin()]
    return [
        *_entropy_cuts(values[:at], one_hot[:at], depth - 1),
        (float(values[at - 1]) + float(values[at])) / 2,
        *_entropy_cuts(values[at:], one_hot[at:], depth - 1),
    ]


def _surprise(counts: Ints) -> Floats:
    """Per row of class counts, their entropy times their total."""
    shares: Floats = np.maximum(counts, 1) / counts.sum(axis=1, keepdims=True)
    return -(np.log(shares) * counts.astype(np.float64)).sum(axis=1)
