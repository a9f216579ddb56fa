"""A rule that tells new windows from the baseline's, as STL where that does as well."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stlwatch.explainer.anchors.rounding import round_neighbours
from stlwatch.explainer.anchors.wording import describe_formula
from stlwatch.explainer.formulas.formula import Formula, Lookback, Term
from stlwatch.explainer.regions.features import STATISTICS, window_features
from stlwatch.explainer.regions.ranges import Column, Range, ranked_ranges
from stlwatch.signals import Floats, Signal

LEAST_WINDOWS = 4
LEAST_SEPARATION = 0.2
CHANCE = 0.02
"""A rule must hold on more new windows than luck would give this often."""
STL_ALLOWANCE = 0.1
"""How much separation a formula may give up, since it can run as a monitor."""
WORDS = {
    "slope": "the trend of {} per sample",
    "spread": "the standard deviation of {}",
    "step": "the mean step of {}",
    "mean": "the mean of {}",
    "min": "the least {}",
    "max": "the greatest {}",
}


@dataclass(frozen=True, slots=True)
class Contrast:
    text: str
    formula: str | None = None
    new_share: float | None = None
    baseline_share: float | None = None
    """The shares that satisfy the rule, among windows that had no part in choosing it."""


def contrast_windows(new: Floats, baseline: Floats, signals: Sequence[Signal]) -> Contrast:
    """Learns on the earlier half of each group of windows, and measures on the later half."""
    # Every command that reads events imports this file, and scipy.special is slow to load.
    from scipy.special import bdtrc

    if min(len(new), len(baseline)) < LEAST_WINDOWS:
        return Contrast("too few windows to contrast")
    features = window_features(np.concatenate([new, baseline]))
    learn_new, test_new = np.array_split(np.arange(len(new)), 2)
    learn_old, test_old = np.array_split(len(new) + np.arange(len(baseline)), 2)
    found: list[tuple[float, Contrast]] = []
    for statistics, allowance in ((("min", "max"), STL_ALLOWANCE), (tuple(WORDS), 0.0)):
        meanings = {f"{name} {at}": (name, at) for name in statistics for at in range(len(signals))}
        columns = {key: Column(key, features[:, at, STATISTICS.index(name)]) for key, (name, at) in meanings.items()}
        # A handful of windows fit a narrow band of anything, so the rule has one side only.
        for condition in ranked_ranges(list(columns.values()), learn_new, learn_old, one_sided=True)[:1]:
            values = columns[condition.column].values
            condition = _rounded(condition, values[learn_new], values[learn_old])
            matched = (values > condition.low) & (values < condition.high)
            shares = float(matched[test_new].mean()), float(matched[test_old].mean())
            statistic, at = meanings[condition.column]
            text, formula = _phrased(statistic, signals[at], condition, new.shape[1])
            luck = bdtrc(matched[test_new].sum() - 1, len(test_new), shares[1])
            if shares[0] - shares[1] >= LEAST_SEPARATION and luck <= CHANCE:
                found.append((shares[0] - shares[1] + allowance, Contrast(text, formula, *shares)))
    return max(found, key=lambda pair: pair[0])[1] if found else Contrast("no simple difference")


def _rounded(condition: Range, new: Floats, old: Floats) -> Range:
    """The roundest threshold between the new windows that it keeps and the old ones that it leaves out."""
    above = math.isinf(condition.high)
    sign = 1 if above else -1
    inner = (sign * new[condition.matches(new)]).min()
    outer = (sign * old[~condition.matches(old)]).max(initial=inner - abs(inner) - 1)
    # New windows yet to come may fall short of those seen, so it keeps to the old windows' side of the gap.
    limit = (inner + outer) / 2
    options = round_neighbours(np.array([limit]), max(abs(inner), abs(outer)))[:, 0]
    least = min(outer, limit - 1e-3 * abs(limit))
    threshold = sign * float(next(iter(options[(options >= least) & (options <= limit)]), limit))
    return Range(condition.column, *((threshold, math.inf) if above else (-math.inf, threshold)))


def _phrased(statistic: str, signal: Signal, condition: Range, length: int) -> tuple[str, str | None]:
    above = math.isinf(condition.high)
    threshold = condition.low if above else condition.high
    if statistic in ("min", "max"):
        once = (statistic == "max") == above
        formula = Formula((Term(signal.name, once, Lookback(0, length - 1), above, threshold),))
        return describe_formula(formula, [signal]), str(formula)
    side = "above" if above else "below"
    return f"{WORDS[statistic].format(signal.name)} is {side} {signal.quantity(threshold, digits=15)}", None
