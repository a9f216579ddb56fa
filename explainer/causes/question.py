"""One decision, and the model's answers when its input is altered."""

from dataclasses import dataclass

import numpy as np

from stlwatch.signals import Floats, Ints
from stlwatch.system import System

VALUES_A_CALL = 1 << 21
VALUES_A_SCAN = 1 << 23
MOST_POINTS, LEAST_POINTS = 256, 16
REFINEMENTS, REFINING_POINTS = 4, 16


@dataclass(frozen=True, slots=True)
class Question:
    system: System
    window: Floats
    """The raw samples that the model read, oldest first."""
    previous: int
    decision: int

    def decide(self, windows: Floats) -> Ints:
        return self.system.decide(windows, np.full(len(windows), max(0, self.previous)))

    def decide_with(self, columns: Ints, values: Floats) -> Ints:
        """Row i of `values` has newest values to try, one at a time, for the signal `columns[i]`."""
        flat, own = values.ravel(), columns.repeat(values.size // max(1, len(columns)))
        decided, size = np.empty(len(flat), np.int64), max(1, VALUES_A_CALL // self.window.size)
        for start in range(0, len(flat), size):
            part = slice(start, start + size)
            windows = np.repeat(self.window[None], len(flat[part]), axis=0)
            windows[np.arange(len(windows)), -1, own[part]] = flat[part]
            decided[part] = self.decide(windows)
        return decided.reshape(values.shape)

    def nearest_change(self, columns: Ints, ends: Floats) -> tuple[Floats, Floats]:
        """Moves each signal from its newest value towards its end, until the model decides otherwise.

        Returns the last value that keeps the decision and the first that does not, or NaN where none does. The
        decision need not be monotone on the way, so this scans, and most finely nearby, where a bisection could skip.
        """
        starts = self.window[-1, columns]
        points = int(np.clip(VALUES_A_SCAN // (max(1, len(columns)) * self.window.size), LEAST_POINTS, MOST_POINTS))
        shares = np.linspace(0, 1, points + 1) ** 2
        kept, changed, open_rows = starts.copy(), ends.astype(float), np.arange(len(columns))
        for scan in range(1 + REFINEMENTS):
            values = kept[open_rows, None] + shares * (changed - kept)[open_rows, None]
            values[:, -1] = changed[open_rows]
            differs = self.decide_with(columns[open_rows], values[:, 1:]) != self.decision
            first, rows = differs.argmax(axis=1), np.arange(len(open_rows))
            found = differs[rows, first]
            if scan == 0:
                kept[~found] = changed[~found] = np.nan
            open_rows, first, rows = open_rows[found], first[found], rows[found]
            kept[open_rows], changed[open_rows] = values[rows, first], values[rows, first + 1]
            shares = np.linspace(0, 1, REFINING_POINTS + 1)
        return kept, changed
