"""Where some windows mostly lie. It describes them, and promises nothing about other windows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.special import bdtr

from stlwatch.explainer.formulas.formula import Formula, Lookback, Term
from stlwatch.explainer.formulas.screen import holds
from stlwatch.explainer.formulas.verdicts import count
from stlwatch.signals import Bools, Signal, Windows

MOST_TERMS = 5
MOST_STEPS = 12
TAILS = (0.0, 0.025, 0.1, 0.25)
"""The shares of the windows to describe that a step may cut off."""
LEAST_HELD = 0.5
LEAST_GAIN = 1.08
CHANCE = 0.001
SAMPLE = 10_000


@dataclass(frozen=True, slots=True)
class Extent:
    formula: str
    holds: float
    """The share of the described windows that lie within."""
    rate: float
    """Their share of all the windows within."""


def extent_of(windows: Windows, chosen: Bools, signals: Sequence[Signal], columns: Sequence[int]) -> Extent | None:
    """A box on the newest sample's `columns`, peeled a side at a time. None if they lie where the others do."""
    if chosen.all() or not chosen.any():
        return None
    rng, parts = np.random.default_rng(0), (windows.ends[chosen], windows.ends[~chosen])
    own, others = (windows.series[rng.choice(ends, SAMPLE) if len(ends) > SAMPLE else ends] for ends in parts)
    size, weights = len(own), (len(parts[0]) / len(own), len(parts[1]) / len(others))
    steps = 10.0 ** np.floor(np.log10(np.maximum(np.vstack([own, others]).std(axis=0), 1e-30) / 10))

    def merit(held: int, strays: int) -> float:
        """Holding most of the windows counts for more than holding few others."""
        return (held / size) ** 1.5 * held * weights[0] / (held * weights[0] + (strays + 1) * weights[1])

    formula = Formula()
    for _ in range(MOST_STEPS):
        trials = []
        for column, sign in product(columns, (1, -1)):
            values, rest = sign * own[:, column], sign * others[:, column]
            for edge in np.quantile(values, TAILS, method="lower").tolist():
                level = float(f"{(math.ceil(edge / steps[column] - 1e-9) - 1) * steps[column]:.12g}")
                held, strays = count(values > level), count(rest > level)
                # A handful of windows leaves room on every side by chance alone.
                is_real = bdtr(len(own) - held, len(own), 1 - strays / max(1, len(rest))) < CHANCE
                term = Term(signals[column].name, True, Lookback(0, 0), sign > 0, sign * level)
                if (
                    is_real
                    and held >= LEAST_HELD * size
                    and len(Formula.of([*formula.terms, term]).terms) <= MOST_TERMS
                ):
                    trials.append((merit(held, strays), term, column))
        best = max(trials, key=lambda trial: trial[0], default=None)
        if best is None or best[0] < LEAST_GAIN * merit(len(own), len(others)):
            break
        _, term, column = best
        formula, sign = Formula.of([*formula.terms, term]), 1 if term.above else -1
        own, others = (each[sign * each[:, column] > sign * term.threshold] for each in (own, others))
    if not formula.terms:
        return None
    inside = holds(formula, signals, windows)
    return Extent(str(formula), count(inside & chosen) / count(chosen), count(inside & chosen) / count(inside))
