"""Anchors compiled to rtamt online monitors."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import rtamt

from stlwatch.explainer.anchors.formula import Formula
from stlwatch.explainer.anchors.robustness import table_robustness, term_table
from stlwatch.explainer.anchors.screen import ANY_PREVIOUS
from stlwatch.explainer.anchors.verdicts import pack
from stlwatch.signals import Bits, Floats, Ints, Signal, Windows

DEEPEST_FOR_RTAMT = 8


class Monitor:
    """rtamt's text is generated from checked terms, with stand-in names: it misreads much that users write."""

    def __init__(self, formula: Formula, signals: Sequence[Signal]) -> None:
        self.depth, self.terms = formula.depth, [str(term) for term in formula.terms]
        self._table = term_table(formula.terms, signals, self.depth)
        columns = self._table["column"].tolist()
        self._variables = [(f"v{column}", column) for column in sorted(set(columns))]
        terms = []
        for term, column in zip(formula.terms, columns, strict=True):
            # rtamt is slower over ">" than over "<".
            sides = f"v{column}", repr(float(term.threshold))
            comparison = "({} < {})".format(*(sides[::-1] if term.above else sides))
            operator = f"{'once' if term.once else 'historically'}[{term.lookback.newest},{term.lookback.oldest}]"
            terms.append(f"({operator}{comparison})" if term.lookback.oldest else comparison)
        self._text, self._step = " and ".join(terms) or "1 > 0", 0

    @cached_property
    def _rtamt(self) -> Any:
        """Parsed on first use: a short run needs few of a library's monitors."""
        specification = rtamt.StlDiscreteTimeOnlineSpecification()
        for name, _ in self._variables:
            specification.declare_var(name, "float")
        specification.spec = self._text
        specification.parse()
        return specification

    def update(self, sample: Sequence[float]) -> float:
        """The robustness, which means something once the last `depth` updates were consecutive samples."""
        self._step += 1
        return self._rtamt.update(self._step, [(name, sample[column]) for name, column in self._variables])

    def robustness(self, window: Sequence[Sequence[float]]) -> float:
        """The monitor's memory is `depth` samples, so one monitor serves every stream, with no reset."""
        for sample in window[-self.depth :]:
            robustness = self.update(sample)
        return robustness

    def weakest_terms(self, windows: Windows) -> list[str]:
        """Per window, the term with the least robustness."""
        weakest = table_robustness(self._table, windows.series, windows.ends).argmin(axis=0)
        return [self.terms[at] for at in weakest.tolist()]

    def robustness_of(self, windows: Windows) -> list[float]:
        """rtamt's time grows with the square of the depth, so a deep anchor's same number is computed in bulk."""
        if self.depth > DEEPEST_FOR_RTAMT:
            return table_robustness(self._table, windows.series, windows.ends).min(axis=0).tolist()
        return [self.robustness(window) for window in windows.stacked().tolist()]


def screen_with_rtamt(monitors: Sequence[Monitor], scopes: Sequence[int], windows: Windows, previous: Ints) -> Bits:
    """What the batched screen computes, with every sample put through every monitor."""
    samples = windows.series.tolist()
    held = np.zeros((len(windows), len(monitors)), bool)
    for rule, (monitor, scope) in enumerate(zip(monitors, scopes, strict=True)):
        robustness: Floats = np.fromiter(map(monitor.update, samples), float, len(samples))
        held[:, rule] = (robustness[windows.ends] > 0) & ((previous == scope) | (scope == ANY_PREVIOUS))
    return pack(held)
