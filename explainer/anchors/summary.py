"""An explanation as a few short lines: the cause, what would have changed it, the anchor and the response rule."""

import math
import re
from dataclasses import replace

from stlwatch.explainer.anchors.explanation import Explanation
from stlwatch.explainer.anchors.wording import describe_box, describe_response, floor_percent, listed, percent
from stlwatch.explainer.causes.cause import Cause, SignalChange
from stlwatch.explainer.causes.flips import Flip
from stlwatch.explainer.formulas.robustness import column_of
from stlwatch.signals import Floats, Signal
from stlwatch.system import System

FLIPS_SHOWN = 3
CHANGES_SHOWN = 3


def summarised(
    explanation: Explanation, system: System, previous: str | None, newest: Floats, asked_for_proof: bool
) -> Explanation:
    """Its summary so far is the anchor's line. `newest` is the sample that was decided on."""
    lines = []
    if explanation.cause and previous:
        lines.append(describe_cause(explanation.cause, system, previous, explanation.decision))
    if explanation.flips:
        lines.append(_describe_flips(explanation.flips[:FLIPS_SHOWN], system, newest))
    lines.append(explanation.summary)
    # A response rule with the anchor's own premise would only repeat it.
    if (rule := explanation.response) and rule.formula != explanation.formula:
        lines.append(
            f"Response rule: {describe_response(rule, system.all_signals, system.period)}. Right at least "
            f"{floor_percent(rule.precision_lower)} of the time; "
            f"covers {percent(rule.firing_coverage)} of such changes."
        )
    if explanation.proved:
        lines.append(f"Proved: it is {explanation.decision} for all of {describe_box(explanation.proved)}.")
    elif asked_for_proof:
        lines.append("No tolerance was proved: the network's scores are tied here, or nearly.")
    return replace(explanation, summary="\n".join(lines))


def describe_cause(cause: Cause, system: System, previous: str, decision: str) -> str:
    old, new = (_decision(name, system) for name in (previous, decision))
    if cause.chatter:
        return f"{old} went straight back to {new}. This is chatter: the model does so even if no input moves."
    return f"{old} became {new} {cause_clause(cause, system)}."


def cause_clause(cause: Cause, system: System) -> str:
    if cause.kind == "start":
        return f"at the first {system.decision_noun} of the stream, or the first after a gap"
    if cause.kind == "memory":
        return f"because of the model's memory of its last {system.decision_noun}, even if no input had moved"
    changes = [_describe_change(change, system) for change in cause.signals[:CHANGES_SHOWN]]
    if others := len(cause.signals[CHANGES_SHOWN:]):
        changes.append(f"{others} more moved")
    return f"because {listed(changes)}" if changes else "on unchanged inputs"


def _describe_change(change: SignalChange, system: System) -> str:
    signal = _signal(change.signal, system)
    name = _described(signal.name, signal.description)
    if change.threshold is None and change.dropped is not None:
        digits = _digits(abs(change.now - change.dropped) or abs(change.now))
        left, newest = (_number(value, digits) for value in (change.dropped, change.now))
        entered = f"{name} read {newest} {signal.unit}".rstrip()
        return f"{entered}, and an older reading of {left} left the {system.depth} samples that the model reads"
    verb, step = "rose" if change.now > change.before else "fell", abs(change.now - change.before)
    if change.threshold is None:
        before, now = (_number(value, _digits(step)) for value in (change.before, change.now))
        return f"{name} {verb} from {before} to {now} {signal.unit}".rstrip()
    nearest = min(abs(change.threshold - change.before), abs(change.threshold - change.now))
    digits = max(_digits(step), min(_digits(nearest) - 2, _digits(step) + 3))
    before, threshold, now = (_number(value, digits) for value in (change.before, change.threshold, change.now))
    return f"{name} {verb} through {threshold} {signal.unit}".rstrip() + f" ({before} to {now})"


def _describe_flips(flips: list[Flip], system: System, newest: Floats) -> str:
    by_decision: dict[str, list[str]] = {}
    for flip in flips:
        column = column_of(flip.signal, system.signals)
        way = "up" if flip.value > newest[column] else "down"
        value = f"{flip.value:,.12g} {system.signals[column].unit}".rstrip()
        by_decision.setdefault(flip.decision, []).append(f"{flip.signal} {way} to {value}")
    others = [f"{decision} with {listed(changes, 'or')}" for decision, changes in by_decision.items()]
    return f"It would have been {'; '.join(others)}."


def _decision(name: str, system: System) -> str:
    """A bare number gets the system's word for a decision, as in "gear 2"."""
    description = system.decision_descriptions.get(name, "")
    if name.isdigit() and (not description or system.decision_noun in description.split()):
        return f"{system.decision_noun} {name}"
    return _described(name, description)


def _described(name: str, description: str) -> str:
    """A description that has the name as one of its words adds little."""
    repeats = name.casefold() in re.findall(r"\w+", description.casefold())
    return name if repeats or not description else f"{name} ({description})"


def _signal(name: str, system: System) -> Signal:
    return system.signals[column_of(name, system.signals)]


def _digits(step: float) -> int:
    """The decimals that show three digits of a step."""
    return 2 - math.floor(math.log10(step)) if step > 0 else 12


def _number(value: float, digits: int) -> str:
    """
    >>> _number(12798.6, 0), _number(0.63778, 4), _number(123456.0, -2)
    ('12,799', '0.6378', '123,456')
    """
    return f"{round(value, max(0, digits)) + 0.0:,.15g}"
