"""Anchors compiled to rtamt online monitors."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np
import rtamt
from rtamt.syntax.node.ltl.constant import Constant
from rtamt.syntax.node.ltl.predicate import Predicate

from stlwatch.explainer.formulas.formula import Formula
from stlwatch.explainer.formulas.robustness import table_robustness, term_table
from stlwatch.explainer.formulas.screen import ANY_PREVIOUS
from stlwatch.explainer.formulas.verdicts import pack
from stlwatch.signals import Bits, Floats, Ints, Signal, Windows

DEEPEST_FOR_RTAMT = 8


class RtamtMonitor:
    """rtamt's text is generated from checked terms, with stand-in names: it misreads much that users write."""

    def __init__(self, formula: Formula, signals: Sequence[Signal]) -> None:
        self.depth, self.terms = formula.depth, [str(term) for term in formula.terms]
        self._table = term_table(formula.terms, signals, self.depth)
        columns = self._table["column"].tolist()
        self._columns = {f"v{column}": column for column in columns}
        terms = []
        for term, column in zip(formula.terms, columns, strict=True):
            # rtamt is slower over ">" than over "<".
            sides = f"v{column}", repr(float(term.threshold))
            comparison = "({} < {})".format(*(sides[::-1] if term.above else sides))
            operator = f"{'once' if term.once else 'historically'}[{term.lookback.newest},{term.lookback.oldest}]"
            terms.append(f"({operator}{comparison})" if term.lookback.oldest else comparison)
        self._text = " and ".join(terms) or "0 < 1"

    def specification(self) -> Any:
        """A new rtamt online monitor of the formula. Column i of a sample is its variable `vi`."""
        specification = rtamt.StlDiscreteTimeOnlineSpecification()
        for name in self._columns:
            specification.declare_var(name, "float")
        specification.spec = self._text
        specification.parse()
        return specification

    def feed(self, samples: Floats) -> Floats:
        """The robustness after each sample. It means something where the last `depth` were consecutive.

        Its operators are updated straight from one another: `update` spends most of its time walking the tree.
        """
        return np.fromiter(self._values(self._compiled[0], samples), float, len(samples))

    def _values(self, node: Any, samples: Floats) -> Iterable[float]:
        if isinstance(node, Predicate):
            # Each is a "<". rtamt would take a microsecond a sample to find that out again.
            low, high = (
                side.val if isinstance(side, Constant) else samples[:, self._columns[side.var]]
                for side in node.children
            )
            return (high - low).tolist() if self._columns else repeat(float(high - low))
        return map(self._compiled[1][node.name].update, *[self._values(child, samples) for child in node.children])

    @cached_property
    def _compiled(self) -> tuple[Any, dict[str, Any]]:
        """On first use: a short run needs few of a library's monitors."""
        specification = self.specification()
        specification.online_interpreter.set_ast(specification.ast)
        return specification.ast.specs[-1], specification.online_interpreter.online_operator_dict

    def weakest_terms(self, windows: Windows) -> list[str]:
        """Per window, the term with the least robustness."""
        weakest = table_robustness(self._table, windows.series, windows.ends).argmin(axis=0)
        return [self.terms[at] for at in weakest.tolist()]

    def robustness_of(self, windows: Windows) -> list[float]:
        """rtamt's time grows with the square of the depth, so a deep anchor's same number is computed in bulk."""
        if self.depth > DEEPEST_FOR_RTAMT:
            return table_robustness(self._table, windows.series, windows.ends).min(axis=0).tolist()
        # The monitor's memory is `depth` samples, so one serves every stream, with no reset.
        samples = windows.series.take(windows.rows().ravel(), axis=0)
        return self.feed(samples)[windows.length - 1 :: windows.length].tolist()


def screen_with_rtamt(
    monitors: Sequence[RtamtMonitor], scopes: Sequence[int], windows: Windows, previous: Ints
) -> Bits:
    """What the batched screen computes, with every sample put through every monitor."""
    held = np.zeros((len(windows), len(monitors)), bool)
    for rule, (monitor, scope) in enumerate(zip(monitors, scopes, strict=True)):
        robustness = monitor.feed(windows.series)
        held[:, rule] = (robustness[windows.ends] > 0) & ((previous == scope) | (scope == ANY_PREVIOUS))
    return pack(held)
