"""Heights that are piecewise quadratic in tau."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from stlwatch.signals import Floats
from stlwatch.simulators.vertcas.flight import ACCELERATION, HEIGHT, RATE, START


@dataclass(frozen=True, slots=True)
class Curve:
    pieces: Floats
    """A row for each: its start, then the height, rate and acceleration there. The first starts at 0."""

    @property
    def starts(self) -> Floats:
        return self.pieces[:, START]

    def __call__(self, tau: ArrayLike) -> Floats:
        piece = self.pieces_at(tau)
        elapsed = np.asarray(tau) - piece[..., START]
        return piece[..., HEIGHT] + (piece[..., RATE] + piece[..., ACCELERATION] * elapsed / 2) * elapsed

    def __neg__(self) -> "Curve":
        return Curve(self.pieces * [1, -1, -1, -1])

    def pieces_at(self, tau: ArrayLike) -> Floats:
        return self.pieces[self.starts[1:].searchsorted(np.asarray(tau), "right")]

    def least_ahead(self, end: float) -> "Curve":
        """At each tau, the least height from there to `end`. The slope must be continuous."""
        stretches = []
        for (start, height, rate, acceleration), after in zip(
            self.pieces.tolist(), [*self.starts[1:], end], strict=True
        ):
            stop = min(after, end)
            if acceleration and start < (turn := start - rate / acceleration) < stop:
                stretches.append((start, height, rate, acceleration, turn))
                start, height, rate = turn, height + rate * (turn - start) / 2, 0.0
            if start < stop:
                stretches.append((start, height, rate, acceleration, stop))

        # Each stretch only rises or only falls. Walking back, one that rises counts where it is under all that follows.
        least, pieces = float(self(end)), []
        for start, height, rate, acceleration, stop in reversed(stretches):
            if height < least:
                root = rate + math.sqrt(max(0.0, rate**2 + 2 * acceleration * (least - height)))
                if root > 0 and (crossing := start + 2 * (least - height) / root) < stop - 1e-9:
                    pieces.append((crossing, least, 0.0, 0.0))
                pieces.append((start, height, rate, acceleration))
                least = height
            else:
                pieces.append((start, least, 0.0, 0.0))
        return Curve(np.array(pieces[::-1]))
