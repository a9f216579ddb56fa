"""An anchor: a formula that implies a decision, with certified precision within its scope."""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Literal

from pydantic import TypeAdapter

from stlwatch.explainer.formulas.formula import Formula, Lookback, Term
from stlwatch.explainer.formulas.parse import parse_formula
from stlwatch.explainer.formulas.screen import ANY_PREVIOUS, Screen
from stlwatch.signals import Signal

Ranges = dict[str, tuple[float, float]]
Kind = Literal["holds", "changes", "either"]


@dataclass(frozen=True, kw_only=True)
class Measured:
    """A rule's record on windows that had no part in choosing it."""

    precision: float
    precision_lower: float
    coverage: float
    """The share of the population that is in scope and satisfies the rule."""
    base_rate: float
    """The decision's share within the scope, with no rule at all."""


@dataclass(frozen=True, kw_only=True)
class Anchor(Measured):
    decision: str
    formula: str
    previous: str | None = None
    """The decision that it must follow; None is any."""
    ranges: Ranges | None = None
    """A local anchor's scope: where each signal's newest sample must lie, ends included."""
    precision_on_change: float | None = None
    """With no `previous`: the precision where another decision came before. Held ones can hide a low one."""

    @classmethod
    def of(cls, fields: Mapping[str, object]) -> "Anchor":
        """From stored fields, validated."""
        return _validator().validate_python(fields)

    @cached_property
    def id(self) -> str:
        meaning = json.dumps([self.decision, self.previous, self.formula, self.ranges], sort_keys=True)
        return "a-" + hashlib.sha256(meaning.encode()).hexdigest()[:10]

    @property
    def kind(self) -> Kind:
        """Whether it tells why a decision holds, why it changes, or where it is taken after any decision."""
        if self.previous is None:
            return "either"
        return "holds" if self.previous == self.decision else "changes"

    @cached_property
    def condition(self) -> Formula:
        """All that a window must satisfy: the formula and the ranges."""
        return Formula.of([*parse_formula(self.formula).terms, *range_terms(self.ranges or {})])


@cache
def _validator() -> TypeAdapter[Anchor]:
    return TypeAdapter(Anchor)


def range_terms(ranges: Ranges) -> list[Term]:
    now = Lookback(0, 0)
    return [
        Term(signal, True, now, above, math.nextafter(edge, -math.inf if above else math.inf))
        for signal, (low, high) in ranges.items()
        for above, edge in ((True, low), (False, high))
    ]


def scope_of(previous: str | None, decisions: Sequence[str]) -> int:
    return ANY_PREVIOUS if previous is None else decisions.index(previous)


def screen_of(anchors: Sequence[Anchor], signals: Sequence[Signal], decisions: Sequence[str], length: int) -> Screen:
    scopes = [scope_of(anchor.previous, decisions) for anchor in anchors]
    return Screen([anchor.condition for anchor in anchors], scopes, signals, length)
