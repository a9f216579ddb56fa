"""Each stream's moving means of its channels, and how near they are to their limits."""

import numpy as np

from stlwatch.explainer.regions.novelty import Singles
from stlwatch.jit import kernel
from stlwatch.monitor.core.drift.channels import SPANS, UNLIMITED
from stlwatch.monitor.core.drift.vectors import (
    SIZE,
    aligned,
    if_above,
    largest,
    load,
    padded,
    repeated,
    store,
    unsigned,
)
from stlwatch.signals import Bools, Ints

RATES = (1 / np.array(SPANS)).astype(np.float32)
SUPPORT = np.float32(0.75)
"""A mean counts only while shorter ones show this share of its shift, so an alarm ends with its fault."""
CEILING = np.float32(1.3)
"""No mean goes further past its limit than this, so it comes back soon."""
LASTING_SPAN = 2
# These name the rows of a span's table: the inverses of its two limits, and the range that its means are kept in.
PER_UPPER, PER_LOWER, HIGHEST, LOWEST = range(4)


class Limits:
    """Both arrays are of shape (side, span, channel). Where `counted` is unlimited, a mean raises no alarm."""

    def __init__(self, limits: Singles, counted: Singles) -> None:
        parts = [1 / counted[0], -1 / counted[1], CEILING * limits[0], -CEILING * limits[1]]
        self._table = aligned(np.stack(parts, axis=1))
        with_means = np.flatnonzero((counted[:, 1:] < UNLIMITED / 2).any(axis=(0, 1)))
        self.blank_means = np.zeros((limits.shape[1] - 1, padded(int(with_means.max(initial=0)) + 1)), np.float32)

    def score(
        self, channels: Singles, whole: Bools, slots: Ints, means: Singles, shares: Singles, scores: Singles
    ) -> None:
        """Moves the streams' `means`. `scores` gets each sample's highest share of a limit.

        Where that is over 1, `shares` gets each channel's. It needs one spare row.
        """
        _score(channels, whole, slots, self._table, means, shares, scores)

    def scores_of_new_streams(self, channels: Singles, whole: Bools, slots: Ints) -> Singles:
        means = np.zeros((slots.max(initial=0) + 1, *self.blank_means.shape), np.float32)
        shares, scores = np.empty((len(slots) + 1, channels.shape[1]), np.float32), np.empty(len(slots), np.float32)
        self.score(channels, whole, slots, means, shares, scores)
        return scores


@kernel(nogil=True, _nrt=False)
def _score(
    channels: Singles, whole: Bools, slots: Ints, table: Singles, means: Singles, shares: Singles, scores: Singles
) -> None:
    for row in range(len(slots)):
        slot, highest = unsigned(slots[row]), repeated(0)
        for at in range(0, channels.shape[1] * whole[row], SIZE):
            value = load(channels, (row, at))
            most = max(value * load(table, (0, PER_UPPER, at)), value * load(table, (0, PER_LOWER, at)))
            if at < means.shape[2]:
                shorter = shortest = value = min(
                    max(value, load(table, (0, LOWEST, at))), load(table, (0, HIGHEST, at))
                )
                for span in range(1, len(table)):
                    mean = load(means, (slot, span - 1, at))
                    mean = mean + RATES[unsigned(span)] * (value - mean)
                    share = max(mean * load(table, (span, PER_UPPER, at)), mean * load(table, (span, PER_LOWER, at)))
                    shown = min(shorter * mean, 1.5 * shortest * mean) if span > LASTING_SPAN + 1 else shorter * mean
                    most = max(most, if_above(SUPPORT * mean * mean, shown, 0, share))
                    mean = min(max(mean, load(table, (span, LOWEST, at))), load(table, (span, HIGHEST, at)))
                    store(means, (slot, span - 1, at), mean)
                    shortest, shorter = shorter, mean
            store(shares, (len(shares) - 1, at), most)
            highest = max(highest, most)
        scores[row] = largest(highest)
        for at in range(0, channels.shape[1] if scores[row] > 1 else 0, SIZE):
            store(shares, (row, at), load(shares, (len(shares) - 1, at)))


def moving_means(channels: Singles, slots: Ints, rate: float) -> Singles:
    """With no ceiling, for new streams that come one after another."""
    _fill_means(np.ascontiguousarray(channels), slots, rate, means := np.empty(channels.shape, np.float32))
    return means


@kernel(nogil=True, _nrt=False)
def _fill_means(channels: Singles, slots: Ints, rate: float, means: Singles) -> None:
    for row in range(len(channels)):
        for at in range(0, channels.shape[1], SIZE):
            before = load(means, (row - 1, at)) if row > 0 and slots[row] == slots[row - 1] else repeated(0)
            store(means, (row, at), before + rate * (load(channels, (row, at)) - before))
