"""What a trace offers to guess from."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stlwatch.signals import Floats, Ints, Signal, Windows

BALANCED_WINDOWS = 1000
ORDERED_WINDOWS = 2000
MOST_VALUES = 1 << 20
ENOUGH_ROWS = 20
"""Of a decision. Among many wirings, one may match fewer by chance."""


@dataclass(frozen=True)
class Sample:
    """The opening of a trace, a stream's rows together and in order."""

    signals: tuple[Signal, ...]
    period: float
    decisions: tuple[str, ...]
    """Those that the whole trace records, the usual first one first."""
    values: Floats
    recorded: Ints
    """Negative in a row with no decision."""
    ages: Ints
    """How many rows lead up to each without a gap."""

    @cached_property
    def can_confirm(self) -> bool:
        return bool((np.bincount(self.recorded[self.recorded >= 0]) >= ENOUGH_ROWS).sum() >= 2)

    def standardised(self, signals: list[str]) -> dict[str, list[float]]:
        means, scales = zip(*(self._moments[name] for name in signals), strict=True)
        return {"mean": list(means), "scale": list(scales)}

    @cached_property
    def _moments(self) -> dict[str, tuple[float, float]]:
        return {
            signal.name: (float(f"{values.mean():.5g}"), float(f"{values.std():.5g}") or 1.0)
            for signal, values in zip(self.signals, self.values.T, strict=True)
        }

    def windows(self, length: int, balanced: bool) -> tuple[Floats, Ints]:
        """Some full windows and their recorded decisions. If balanced, a few, with as many of each decision."""
        ends = np.random.default_rng(0).permutation(np.flatnonzero(self.ages >= length - 1))
        most = max(1, MOST_VALUES // (length * len(self.signals)))
        if balanced and len(ends):
            groups = [ends[self.recorded[ends] == kind] for kind in np.unique(self.recorded[ends])]
            ends = np.concatenate([group[: max(1, min(most, BALANCED_WINDOWS) // len(groups))] for group in groups])
        return Windows(self.values, ends[:most], length).stacked(), self.recorded[ends[:most]]

    def in_order(self, length: int) -> tuple[Floats, Ints]:
        """The first full windows and their recorded decisions, for a model with state."""
        ends = self._first_ends(length)
        return Windows(self.values, ends, length).stacked(), self.recorded[ends]

    def in_turn(
        self, length: int, advance: Callable[[Ints, Floats], tuple[np.ndarray, Floats]], size: int
    ) -> np.ndarray:
        """Runs such a model over those windows. `advance` takes their positions, and states of that `size`."""
        steps = self.ages[self._first_ends(length)] - (length - 1)
        rows, state, outputs, done = np.flatnonzero(steps == 0), np.zeros((np.count_nonzero(steps == 0), size)), [], []
        while len(rows):
            output, state = advance(rows, state)
            outputs.append(output)
            done.append(rows)
            goes_on = np.append(steps, 0)[rows + 1] > 0
            rows, state = rows[goes_on] + 1, state[goes_on]
        return np.concatenate(outputs)[np.concatenate(done).argsort()]

    def _first_ends(self, length: int) -> Ints:
        return np.flatnonzero(self.ages >= length - 1)[:ORDERED_WINDOWS]
