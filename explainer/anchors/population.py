"""Windows of a system's traffic, with the decisions around each."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stlwatch.signals import Bools, Ints, Windows

UNKNOWN = -1


@dataclass(frozen=True, slots=True)
class Population:
    """Windows with the decision taken on each, and the one before it."""

    windows: Windows
    decisions: Ints
    previous: Ints
    clusters: Ints
    """Windows of one cluster, such as a stream, are not independent of each other."""
    upcoming: NDArray[np.int16] | None = None
    """The decisions that follow, of shape (window, samples ahead - 1). From the stream's end or a gap on, UNKNOWN."""

    def __len__(self) -> int:
        return len(self.decisions)

    def __getitem__(self, chosen: Ints | Bools) -> "Population":
        upcoming = None if self.upcoming is None else self.upcoming[chosen]
        return Population(
            self.windows[chosen], self.decisions[chosen], self.previous[chosen], self.clusters[chosen], upcoming
        )

    def outcomes(self, decisions: tuple[int, ...], within: int) -> tuple[Bools, Bools]:
        """Whether one of `decisions` is taken now or within so many samples, and whether that can be judged.

        A window whose stream ends before the deadline counts on neither side, whatever happened before the end.
        """
        met, judged = np.zeros(len(self), bool), np.ones(len(self), bool)
        columns: list[np.ndarray] = [self.decisions]
        if within:
            assert self.upcoming is not None
            columns += list(np.ascontiguousarray(self.upcoming[:, :within].T))
            judged = columns[-1] != UNKNOWN
        for column in columns:
            for decision in decisions:
                met |= column == decision
        return met & judged, judged
