"""From a searched structure to a formula: drop idle terms, free the thresholds from the bins, round them."""

from dataclasses import replace

import numpy as np

from stlwatch.explainer.anchors.pool import EDGES
from stlwatch.explainer.anchors.rollout import EMPTY, MISS, WITHIN_RATE, excess_misses, roll_out, tally, truth
from stlwatch.explainer.anchors.rounding import round_neighbours
from stlwatch.explainer.anchors.search import TERM_COST
from stlwatch.explainer.anchors.search_problem import SearchProblem
from stlwatch.explainer.formulas.formula import Formula
from stlwatch.explainer.formulas.robustness import term_robustness
from stlwatch.explainer.formulas.verdicts import unpack
from stlwatch.signals import Floats, Ints

BAND_BINS = 3
"""A threshold moves at most this many bins from its cut."""
ROUNDING_COST = 0.002
"""The share of coverage that a rounder threshold may lose: less than sampling can tell."""


def retune(problem: SearchProblem, literals: Ints) -> tuple[Ints, float]:
    """The same structure with the best cuts for this problem, and the wanted windows that it covers."""
    trials = [
        roll_out(problem.arena, literals, len(literals), np.array([share * problem.top_price, WITHIN_RATE]), 0.0)
        for share in (0.2, 0.5, 1.5)
    ]
    tuned, covered = max(trials, key=lambda trial: trial[1])
    return np.ascontiguousarray(tuned[tuned[:, 0] != EMPTY]), covered


def simplify(problem: SearchProblem, literals: Ints) -> Ints:
    """Drops each term, or else moves it to the newest sample, where that costs next to nothing."""
    literals, covered = retune(problem, literals)
    # With no miss allowed, the full lookback may be the exact rule, however little it adds.
    shortens = problem.arena.miss_rate > 0
    for slot in reversed(range(len(literals))):
        if slot >= len(literals):
            continue
        simpler = [np.delete(literals, slot, axis=0)]
        feature, above, cut = literals[slot]
        now = problem.pool.columns[feature]
        if shortens and feature != now:
            limit = problem.arena.cut_limits[now, above]
            if 0 <= limit < EDGES:
                simpler.append(literals.copy())
                simpler[-1][slot] = now, above, min(cut, limit) if above else max(cut, limit)
        for trial in simpler:
            tuned, kept = retune(problem, trial)
            if kept > 0 and kept >= covered * (1 - TERM_COST):
                literals = tuned
                break
    return literals


def settle(problem: SearchProblem, literals: Ints) -> tuple[Formula, float]:
    """The formula with exact, round thresholds near the cuts, and its merit within the miss rate."""
    band = _Band(problem, literals)
    for slot in range(len(literals)):
        band.optimise(slot)
    for slot in range(len(literals)):
        band.round(slot)
    terms = [replace(term, threshold=float(value)) for term, value in zip(band.terms, band.thresholds(), strict=True)]
    return Formula.of(terms), band.merit


def inset(problem: SearchProblem, formula: Formula, bins: int) -> Formula:
    """Each threshold moved inwards by some bins, as far as the instance allows."""
    pool, terms = problem.pool, []
    for term in formula.terms:
        feature, sign = pool.feature_index(term), 1 if term.above else -1
        edges = np.unique(sign * pool.edges[pool.columns[feature]])
        limit = sign * problem.threshold_limits[feature, int(term.above)]
        level = sign * term.threshold
        inner = edges[(edges > level) & (edges < limit)][:bins]
        terms.append(replace(term, threshold=float(sign * inner.max(initial=level))))
    return Formula.of(terms)


class _Band:
    """The windows that a move of a few bins could let in or out. All is signed so that terms read "above"."""

    def __init__(self, problem: SearchProblem, literals: Ints) -> None:
        pool, arena = problem.pool, problem.arena
        self.problem, self.terms = problem, pool.terms(literals)
        features, above = literals[:, 0], literals[:, 1]
        self.signs = 2 * above - 1
        loose, tight = literals.copy(), literals.copy()
        loose[:, 2] = (literals[:, 2] - BAND_BINS * self.signs).clip(0, EDGES - 1)
        tight[:, 2] = (literals[:, 2] + BAND_BINS * self.signs).clip(0, EDGES - 1)
        self.lowest, self.levels, highest = (
            self.signs * pool.edges[pool.columns[features], cuts[:, 2]] for cuts in (loose, literals, tight)
        )
        self.highest = np.minimum(highest, self.signs * problem.threshold_limits[features, above])

        core = truth(arena, tight)
        self.core_counts = tally(arena, core)
        members = arena.classes & truth(arena, loose) & ~core
        self.classes, rows = np.divmod(np.flatnonzero(unpack(members)), 64 * members.shape[1])
        at_zero = [replace(term, threshold=0.0) for term in self.terms]
        self.values = term_robustness(at_zero, pool.signals, pool.windows[rows + 64 * arena.first_word])
        self.merit = problem.merit(*self.core_counts)

    def thresholds(self) -> Floats:
        return self.signs * self.levels

    def optimise(self, slot: int) -> None:
        by_class = self._given_others(slot)
        levels = np.append(self.lowest[slot], by_class[MISS]).clip(self.lowest[slot], self.highest[slot])
        merits = self._merits(by_class, levels)
        self.levels[slot], self.merit = levels[merits.argmax()], merits.max()

    def round(self, slot: int) -> None:
        scale = max(abs(self.lowest[slot]), abs(self.highest[slot]))
        levels = round_neighbours(self.levels[slot : slot + 1], scale)[:, 0]
        levels = levels[(levels >= self.lowest[slot]) & (levels <= self.highest[slot])]
        merits = self._merits(self._given_others(slot), levels)
        affordable = ROUNDING_COST * abs(self.merit) if self.problem.arena.miss_rate else 0.0
        good = np.flatnonzero(merits >= self.merit - affordable)
        if len(good):
            self.levels[slot], self.merit = levels[good[0]], merits[good[0]]

    def _given_others(self, slot: int) -> list[Floats]:
        passes = self.values > self.levels[:, None]
        passes[slot] = True
        kept = passes.all(axis=0)
        return [np.sort(self.values[slot, kept & (self.classes == kind)]) for kind in range(3)]

    def _merits(self, by_class: list[Floats], levels: Floats) -> Floats:
        wanted, spare, misses = (
            float(core + len(values)) - values.searchsorted(levels, side="right")
            for core, values in zip(self.core_counts, by_class, strict=True)
        )
        excess = excess_misses(wanted, spare, misses, self.problem.arena.miss_rate, self.problem.arena.caution)
        return np.where(excess <= 0, wanted, -excess)
