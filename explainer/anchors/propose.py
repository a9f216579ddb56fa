"""A search, and the ladder of formulas that it puts up for certification."""

import math
from collections.abc import Sequence

import numpy as np

from stlwatch.explainer.anchors.lookbacks import refit_lookbacks
from stlwatch.explainer.anchors.rollout import EMPTY, WITHIN_RATE, roll_out
from stlwatch.explainer.anchors.search import Search, padded, search
from stlwatch.explainer.anchors.search_problem import Goal, SearchProblem
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.explainer.anchors.thresholds import retune, settle, simplify
from stlwatch.explainer.formulas.formula import Formula

FINAL_SAMPLE_SIZE = 4096


def propose(
    problem: SearchProblem,
    goals: Sequence[Goal],
    settings: SearchSettings,
    rng: np.random.Generator,
    patience: float = 0.25,
) -> tuple[list[Formula], Search]:
    """Searches at the problem's own goal, then fits the best structure to each of `goals`, where it can.

    The search gives up once a share `patience` of the budget has gone by with no gain.
    """
    found = search(problem, settings.terms, settings.budget, math.ceil(patience * settings.budget), rng)
    best = found.best(problem)
    if best is None:
        return [], found
    # A small sample cannot tell near-equal features apart, so the winner gets a sweep on a large one.
    thorough = problem.arena._replace(sample_size=FINAL_SAMPLE_SIZE)
    best, _ = roll_out(thorough, padded(best, settings.terms), 0, np.array([WITHIN_RATE]), 0.0)
    best = simplify(problem, best[best[:, 0] != EMPTY])
    ladder = []
    for goal in goals:
        rung = problem.at(goal)
        formula, covered = settle(rung, retune(rung, best)[0])
        if covered <= 0 and (narrower := found.best(rung)) is not None:
            formula, covered = settle(rung, simplify(rung, narrower))
        if covered > 0:
            exact = not goal.miss_rate and problem.pool.depth > 1
            ladder.append(refit_lookbacks(rung, formula) if exact else formula)
    return list(dict.fromkeys(ladder)), found
