"""Rules in plain words."""

import math
from collections.abc import Sequence

from stlwatch.explainer.anchors.anchor import Anchor, Ranges
from stlwatch.explainer.anchors.response import Response, ResponseListing
from stlwatch.explainer.formulas.formula import Formula, Term
from stlwatch.explainer.formulas.parse import parse_formula
from stlwatch.explainer.formulas.robustness import column_of
from stlwatch.signals import Signal, number_text

KIND_WORDS = {"holds": "why it holds", "changes": "why it changed", "either": "where it is taken"}


def percent(share: float) -> str:
    return f"{100 * share:.3g} %"


def floor_percent(share: float) -> str:
    """Rounded down, as a lower bound must be."""
    return f"{math.floor(1000 * share) / 10:g} %"


def listed(parts: Sequence[str], word: str = "and") -> str:
    """
    >>> listed(["WL", "WR", "SL"], "or")
    'WL, WR or SL'
    """
    *leading, last = parts
    return f"{', '.join(leading)} {word} {last}" if leading else last


def describe_term(term: Term, signals: Sequence[Signal]) -> str:
    threshold = signals[column_of(term.signal, signals)].quantity(term.threshold, digits=15)
    side = f"{'above' if term.above else 'below'} {threshold}"
    newest, oldest = term.lookback.newest, term.lookback.oldest
    if oldest == 0:
        return f"{term.signal} is {side}"
    if newest == oldest:
        return f"{term.signal} {'one sample' if oldest == 1 else f'{oldest} samples'} ago was {side}"
    span = f"the last {oldest + 1} samples" if newest == 0 else f"the stretch from {oldest} to {newest} samples ago"
    return f"{term.signal} was {side} {'at some point in' if term.once else 'throughout'} {span}"


def describe_formula(formula: Formula, signals: Sequence[Signal]) -> str:
    return listed([describe_term(term, signals) for term in formula.terms] or ["anything happens"])


def describe_premise(formula: str, ranges: Ranges | None, signals: Sequence[Signal]) -> str:
    """Such as "1920 < rho < 3280". A local anchor says little without its box, so that always comes with it."""
    terms = parse_formula(formula).short(lambda term: describe_term(term, signals))
    return f"{terms}, but only within {describe_box(ranges)}" if ranges else terms


def describe_box(ranges: Ranges) -> str:
    return ", ".join(
        f"{name} {number_text(low)}" + f" to {number_text(high)}" * (high > low) for name, (low, high) in ranges.items()
    )


def describe_anchor(anchor: Anchor, signals: Sequence[Signal]) -> str:
    """Such as: "it changes from 2 to 3 when speed > 41 and throttle < 0.5"."""
    if anchor.previous is None:
        outcome = f"the decision is {anchor.decision}"
    elif anchor.kind == "holds":
        outcome = f"it stays {anchor.decision}"
    else:
        outcome = f"it changes from {anchor.previous} to {anchor.decision}"
    return f"{outcome} when {describe_premise(anchor.formula, anchor.ranges, signals)}"


def describe_response(rule: Response | ResponseListing, signals: Sequence[Signal], period: float) -> str:
    """Such as: "it goes from COC to WL or WR within 5 s when tca < 20"."""
    deadline = f"within {rule.within * period:g} s"
    premise = describe_premise(rule.formula, None, signals)
    return f"it goes from {rule.previous} to {listed(rule.decisions, 'or')} {deadline} when {premise}"


def listing_lines(rule: Anchor, signals: Sequence[Signal], period: float) -> list[str]:
    """An anchor or a response rule, with its record."""
    record = (
        f"precision {percent(rule.precision)} (at least {floor_percent(rule.precision_lower)}), "
        f"base rate {percent(rule.base_rate)}, coverage {percent(rule.coverage)}"
    )
    if isinstance(rule, Response):
        words = describe_response(rule, signals, period)
        record += f", or {percent(rule.firing_coverage)} of such changes"
    else:
        words = describe_anchor(rule, signals)
    if rule.precision_on_change is not None:
        record += "; it names no previous decision, so it explains no change"
    exact = [f"    {rule.condition.short()}"] * (rule.condition.depth > 1)
    return [f"{rule.id}  {words}", *exact, f"    {record}"]
