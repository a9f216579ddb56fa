"""An anchor within a population that can be drawn from at will, such as a simulator's."""

from collections.abc import Callable, Sequence
from dataclasses import asdict

import numpy as np

from stlwatch.explainer.anchors.anchor import Anchor
from stlwatch.explainer.anchors.certify import measure, precision_floor
from stlwatch.explainer.anchors.explanation import Explanation, certified, missed, not_needed
from stlwatch.explainer.anchors.pool import Pool, every_lookback
from stlwatch.explainer.anchors.propose import propose
from stlwatch.explainer.anchors.search import Search
from stlwatch.explainer.anchors.search_problem import Goal, SearchProblem, tightest_thresholds
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.explainer.anchors.thresholds import inset
from stlwatch.explainer.formulas.screen import holds
from stlwatch.signals import Bools, Floats, Signal, Windows

CAUTIONS = (2.3, 3.3, 4.8)
"""The ladder of rules put up for certification, broadest first. They share the risk."""
POOL_WINDOWS = 49_152
FRESH_WINDOWS = 98_304


def explain_by_drawing(
    instance: Floats,
    decision: str,
    draw: Callable[[np.random.Generator, int], tuple[Floats, Bools]],
    signals: Sequence[Signal],
    settings: SearchSettings,
    spans: Sequence[float] | None = None,
) -> tuple[Explanation, list[Search]]:
    """`draw` gives independent windows, and whether each has the instance's decision.

    The margin is a share of `spans`, by default each signal's range in the pool.
    """
    rng = np.random.default_rng(settings.seed)
    windows, agrees = draw(rng, POOL_WINDOWS)
    risk = settings.risk / (len(CAUTIONS) + 2)
    base_rate, floor = float(agrees.mean()), precision_floor(int(agrees.sum()), len(agrees), risk)
    if floor >= settings.certified_precision and (settings.precision < 1 or agrees.all()):
        return not_needed(decision, base_rate, floor), []

    margins = settings.margin * np.array(np.ptp(windows, axis=(0, 1)) if spans is None else spans)
    # The best threshold is often the tightest that the instance allows.
    pinned = tightest_thresholds(instance, margins).swapaxes(0, 1).reshape(-1, len(signals))
    pool = Pool(Windows.of(windows), signals, every_lookback(*instance.shape), pinned)
    goals = [Goal(1 - settings.precision, caution) for caution in CAUTIONS] if settings.precision < 1 else [Goal(0)]
    problem = SearchProblem.of(pool, (agrees, np.zeros_like(agrees), ~agrees), goals[0], rng, instance, margins)
    ladder, search = propose(problem, goals, settings, rng, patience=1.0)
    if ladder:
        # In case the pool flattered them all, the last rung does not trust it near the thresholds.
        ladder.append(inset(problem, ladder[-1], bins=2))
        windows, agrees = draw(rng, FRESH_WINDOWS)
        fresh = Windows.of(windows)
        for formula in ladder:
            measured = measure(holds(formula, signals, fresh), agrees, len(agrees), risk)
            if measured.precision_lower >= settings.certified_precision:
                anchor = Anchor(decision=decision, formula=str(formula), **asdict(measured))
                return certified(anchor, "fleet", instance, signals), [search]
    return missed(decision, base_rate, settings), [search]


def warm_up() -> None:
    """Loads or compiles the search's kernels, so that a timing can leave that out."""
    windows = np.random.default_rng(0).random((256, 2, 1))
    agrees = windows[:, 0, 0] > 0.5
    explain_by_drawing(
        windows[agrees][0],
        "",
        lambda *_: (windows, agrees),
        [Signal("x")],
        SearchSettings(precision=1, budget=2),
    )
