"""A pool of windows, binned once so that any term's truth over it is a few operations on packed bits.

A feature is a signal's minimum or maximum over a lookback, as one of 256 bins. A literal compares one
feature with one bin edge: it is a row (feature, above, cut), which holds where (bin > cut) == above.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stlwatch.explainer.anchors.rounding import round_neighbours
from stlwatch.explainer.formulas.formula import Lookback, Term
from stlwatch.explainer.formulas.verdicts import pack
from stlwatch.jit import kernel
from stlwatch.signals import Bools, Floats, Ints, Signal, Windows

EDGES = 255
MAX_PINNED_EDGES = 64
EDGE_SAMPLE_ROWS = 65_536
MAX_FEATURES = 1024
Codes = NDArray[np.uint8]


@dataclass(frozen=True, slots=True)
class Feature:
    column: int
    lookback: Lookback
    highest: bool


def every_lookback(length: int, signal_count: int) -> list[Lookback]:
    """All intervals of the window or, where that is too many, those between evenly spaced lags."""
    lag_count = min(length, max(2, int((MAX_FEATURES / signal_count) ** 0.5)))
    lags = np.unique(np.linspace(0, length - 1, lag_count).round().astype(int)).tolist()
    return [Lookback(newest, oldest) for oldest in lags for newest in reversed(lags) if newest <= oldest]


def _bin_edges(values: Floats, count: int) -> Floats:
    """The roundest number between each two quantiles, since people's thresholds are round.

    No edge equals a value seen, so "not above" means "below".
    """
    ordered = np.sort(values)
    # Denser in the tails, where rare decisions are made.
    levels = (1 - np.cos(np.linspace(0, np.pi, count + 1))) / 2
    ranks = np.minimum((levels * len(ordered)).astype(int), len(ordered) - 1)
    low = ordered[np.minimum(ranks[:-1], max(0, ordered.searchsorted(ordered[-1]) - 1))]
    after_low = ordered[np.minimum(ordered.searchsorted(low, side="right"), len(ordered) - 1)]
    high = np.maximum(ordered[ranks[1:]], after_low)
    neighbours = round_neighbours(low, float(np.abs(ordered[[0, -1]]).max()))
    fits = (neighbours > low) & (neighbours < high)

    def unseen(numbers: Floats) -> Bools:
        return ordered[np.minimum(ordered.searchsorted(numbers), len(ordered) - 1)] != numbers

    # The roundest number is nearly always unseen, and then the others need no look.
    clashes = ~unseen(neighbours[fits.argmax(axis=0), np.arange(count)])
    fits[:, clashes] &= unseen(neighbours[:, clashes])
    return np.where(fits.any(axis=0), neighbours[fits.argmax(axis=0), np.arange(count)], (low + after_low) / 2)


@kernel
def _bin(series: Floats, ends: Ints, lag: int, edges: Floats) -> Codes:
    """Per signal and window, how many edges lie below the sample `lag` steps back."""
    bins = np.empty((len(edges), len(ends)), np.uint8)
    for window in range(len(ends)):
        for column in range(len(edges)):
            value, below = series[ends[window] - lag, column], 0
            for power in range(7, -1, -1):
                below += int(edges[column, below + (1 << power) - 1] < value) << power
            bins[column, window] = below
    return bins


@kernel
def _by_window(by_feature: Codes) -> Codes:
    """A transpose in blocks that fit the cache."""
    features, windows = by_feature.shape
    codes = np.empty((windows, features), np.uint8)
    for start in range(0, windows, 64):
        for feature in range(features):
            for window in range(start, min(windows, start + 64)):
                codes[window, feature] = by_feature[feature, window]
    return codes


class Pool:
    def __init__(
        self,
        windows: Windows,
        signals: Sequence[Signal],
        lookbacks: Sequence[Lookback],
        pinned: Floats | None = None,
    ) -> None:
        """The windows must come in random order: a search takes the first that match as a fair sample.

        `pinned` (edge, signal) are thresholds that must be among the bin edges.
        """
        self.windows, self.signals = windows, signals
        self.depth = depth = 1 + max(lookback.oldest for lookback in lookbacks)
        sampled = windows[:: max(1, len(windows) * depth // EDGE_SAMPLE_ROWS)].rows()[:, -depth:]
        columns = windows.series.take(sampled.ravel(), axis=0).T
        pinned = np.empty((0, len(signals))) if pinned is None else pinned[-MAX_PINNED_EDGES:]
        free = np.array([_bin_edges(column, EDGES - len(pinned)) for column in columns])
        self.edges = np.sort(np.hstack([free, pinned.T]), axis=1)
        self.features = [
            Feature(column, lookback, highest)
            for lookback in lookbacks
            for highest in ((True,) if lookback.newest == lookback.oldest else (True, False))
            for column in range(len(signals))
        ]
        self.columns = np.array([feature.column for feature in self.features])
        by_lag = np.array([_bin(windows.series, windows.ends, lag, self.edges) for lag in range(depth)])
        by_feature = self._extremes(by_lag)
        self.codes = _by_window(by_feature)
        self.planes = np.stack([pack(by_feature & np.uint8(1 << bit)) for bit in range(8)], axis=1)
        """Bit b of each feature's bin, of shape (feature, b, word)."""

    def _extremes(self, by_lag: np.ndarray) -> np.ndarray:
        """From (lag, signal, ...) to (feature, ...). Binning keeps order, so it serves values and bins."""
        return np.concatenate(
            [
                (np.maximum if feature.highest else np.minimum).reduce(
                    by_lag[feature.lookback.newest : feature.lookback.oldest + 1]
                )
                for feature in self.features[:: len(self.signals)]
            ]
        )

    def features_of(self, window: Floats) -> Floats:
        return self._extremes(window[::-1])

    def feature_index(self, term: Term) -> int:
        column = [signal.name for signal in self.signals].index(term.signal)
        highest = term.once == term.above or term.lookback.newest == term.lookback.oldest
        return self.features.index(Feature(column, term.lookback, highest))

    def term(self, feature_index: int, above: bool, threshold: float) -> Term:
        feature = self.features[feature_index]
        name = self.signals[feature.column].name
        return Term(name, feature.highest == above, feature.lookback, above, float(threshold))

    def terms(self, literals: Ints) -> list[Term]:
        return [
            self.term(feature, bool(above), self.edges[self.columns[feature], cut])
            for feature, above, cut in literals.tolist()
            if feature >= 0
        ]
