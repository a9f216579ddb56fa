"""One search's inputs: the windows to cover and to avoid, and the allowed miss rate."""

from dataclasses import dataclass

import numpy as np

from stlwatch.explainer.anchors.pool import Pool
from stlwatch.explainer.anchors.rollout import WITHIN_RATE, Arena, merit
from stlwatch.explainer.formulas.verdicts import pack
from stlwatch.signals import Bools, Floats

SAMPLE_SIZE = 768
PRICE_OF_A_FORBIDDEN_MISS = 750.0


@dataclass(frozen=True, slots=True)
class Goal:
    """How few misses a rule must have on the pool to stand a chance on fresh windows."""

    miss_rate: float
    caution: float = 0.0
    """Standard deviations of room below the rate."""


def tightest_thresholds(values: Floats, margins: Floats | float) -> Floats:
    """For "below", then for "above", along a new first axis: the last threshold that `values` clear."""
    return np.array([np.nextafter(values + margins, np.inf), np.nextafter(values - margins, -np.inf)])


@dataclass(frozen=True, slots=True)
class SearchProblem:
    pool: Pool
    arena: Arena
    threshold_limits: Floats
    """Per feature, the least threshold for "below" and the greatest for "above" that the instance allows."""

    @classmethod
    def of(
        cls,
        pool: Pool,
        classes: tuple[Bools, Bools, Bools],
        goal: Goal,
        rng: np.random.Generator,
        instance: Floats | None = None,
        margins: Floats | float = 0.0,
        readable: Bools | None = None,
    ) -> "SearchProblem":
        """Keep the most wanted windows within the goal, with terms that `instance` satisfies by `margins`.

        `classes` flags the pool's wanted, spare and missed windows. `margins` are per signal, in its units.
        Terms read only the signals that `readable` flags.
        """
        bits = pack(np.array(classes))
        used = np.flatnonzero(bits.any(axis=0))
        first, last = (int(used[0]), int(used[-1]) + 1) if len(used) else (0, 0)
        limits = np.tile([-np.inf, np.inf], (len(pool.features), 1))
        if instance is not None:
            room = np.broadcast_to(margins, len(pool.signals))[pool.columns]
            limits = tightest_thresholds(pool.features_of(instance), room).T
        if readable is not None:
            limits[~readable[pool.columns]] = np.inf, -np.inf
        edges = pool.edges[pool.columns]
        cut_limits = np.column_stack([(edges < limits[:, :1]).sum(axis=1), (edges <= limits[:, 1:]).sum(axis=1) - 1])
        arena = Arena(
            codes=pool.codes,
            planes=pool.planes,
            classes=np.ascontiguousarray(bits[:, first:last]),
            first_word=first,
            word_order=rng.permutation(last - first),
            cut_limits=cut_limits,
            miss_rate=float(goal.miss_rate),
            caution=float(goal.caution),
            sample_size=SAMPLE_SIZE,
        )
        return cls(pool, arena, limits)

    @property
    def top_price(self) -> float:
        """About the price of a miss, in wanted windows, at which a rule meets the miss rate."""
        return 0.6 / self.arena.miss_rate if self.arena.miss_rate else PRICE_OF_A_FORBIDDEN_MISS

    def at(self, goal: Goal) -> "SearchProblem":
        arena = self.arena._replace(miss_rate=float(goal.miss_rate), caution=float(goal.caution))
        return SearchProblem(self.pool, arena, self.threshold_limits)

    def merit(self, wanted: int, spare: int, misses: int) -> float:
        """The wanted windows of a rule that meets the goal; negative for one that does not."""
        return merit(wanted, spare, misses, self.arena.miss_rate, self.arena.caution, WITHIN_RATE)
