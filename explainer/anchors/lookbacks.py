"""Lookbacks chosen again once thresholds are exact, for rules that may not miss at all.

There, one stray window inside a bin can make the search prefer a shorter lookback, or split one in two.
"""

from dataclasses import replace

import numpy as np

from stlwatch.explainer.anchors.rollout import MISS, WANTED, tally
from stlwatch.explainer.anchors.search_problem import SearchProblem
from stlwatch.explainer.formulas.formula import Formula, Lookback, Term
from stlwatch.explainer.formulas.robustness import column_of, term_robustness
from stlwatch.explainer.formulas.verdicts import pack
from stlwatch.signals import Bits


def refit_lookbacks(problem: SearchProblem, formula: Formula) -> Formula:
    """Takes any change of one lookback, with or without one other term, that covers more or says it shorter."""
    truths = {term: _variants(problem, term) for term in formula.terms}
    terms = {term: term for term in formula.terms}
    best = (0, 0)
    while True:
        winner = None
        for changed in terms:
            for dropped in (None, *(other for other in terms if other != changed)):
                rest = {origin: term for origin, term in terms.items() if origin != dropped}
                others = [truths[origin][term] for origin, term in rest.items() if origin != changed]
                held = np.bitwise_and.reduce(others) if others else ~np.uint64(0)
                for variant, truth in truths[changed].items():
                    counts = tally(problem.arena, held & truth)
                    if not counts[MISS] and (counts[WANTED], -len(rest)) > best:
                        best, winner = (counts[WANTED], -len(rest)), rest | {changed: variant}
        if winner is None:
            return Formula.of(terms.values())
        terms = winner


def _variants(problem: SearchProblem, term: Term) -> dict[Term, Bits]:
    """The truth of the term's comparison over each lookback that the instance satisfies, the term first."""
    pool, arena = problem.pool, problem.arena
    at_lags = [replace(term, lookback=Lookback(lag, lag)) for lag in range(pool.depth)]
    words = slice(arena.first_word, arena.first_word + arena.classes.shape[1])
    by_lag = pack(term_robustness(at_lags, pool.signals, pool.windows) > 0)[:, words]
    variants = [term]
    for feature in np.flatnonzero(pool.columns == column_of(term.signal, pool.signals)).tolist():
        limit = problem.threshold_limits[feature, int(term.above)]
        if term.threshold <= limit if term.above else term.threshold >= limit:
            variants.append(pool.term(feature, term.above, term.threshold))
    return {
        variant: (np.bitwise_or if variant.once else np.bitwise_and).reduce(
            by_lag[variant.lookback.newest : variant.lookback.oldest + 1]
        )
        for variant in variants
    }
