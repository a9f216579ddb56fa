"""Rules in plain words, with units."""

from collections.abc import Sequence

from stlwatch.explainer.anchors.anchor import Anchor
from stlwatch.explainer.anchors.formula import Formula, Term
from stlwatch.explainer.anchors.parse import parse_formula
from stlwatch.explainer.anchors.robustness import column_of
from stlwatch.signals import Signal

KIND_WORDS = {"holds": "why it holds", "changes": "why it changed", "either": "why it is taken"}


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
    *leading, last = [describe_term(term, signals) for term in formula.terms] or ["anything happens"]
    return f"{', '.join(leading)} and {last}" if leading else last


def describe_anchor(anchor: Anchor, signals: Sequence[Signal]) -> str:
    """Such as: "it changes from 2 to 3 when speed is above 41 mph and throttle is below 0.5"."""
    if anchor.previous is None:
        outcome = f"the decision is {anchor.decision}"
    elif anchor.kind == "holds":
        outcome = f"it stays {anchor.decision}"
    else:
        outcome = f"it changes from {anchor.previous} to {anchor.decision}"
    return f"{outcome} when {describe_formula(parse_formula(anchor.formula), signals)}"
