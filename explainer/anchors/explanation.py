"""What a search ends with: a certified anchor, or a plain statement of why there is none."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Literal

from stlwatch.explainer.anchors.anchor import Anchor, Kind, Ranges
from stlwatch.explainer.anchors.parse import parse_formula
from stlwatch.explainer.anchors.robustness import column_of, term_robustness
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.explainer.anchors.wording import KIND_WORDS, describe_anchor
from stlwatch.signals import Floats, Signal, Windows

Status = Literal["certified", "not-needed", "missed", "too-short"]
Source = Literal["known", "fleet", "local"]
"""An anchor of the baseline; a new one certified on the whole population; or one certified near the window."""

SOURCE_WORDS = {"known": "Known anchor", "fleet": "New fleet-wide anchor", "local": "Local anchor"}


@dataclass(frozen=True, slots=True)
class TermMargin:
    term: str
    margin: float
    """How far past its threshold the explained window is."""
    unit: str


@dataclass(frozen=True, kw_only=True)
class Explanation:
    status: Status
    decision: str
    summary: str
    source: Source | None = None
    anchor: str | None = None
    """The anchor's id."""
    kind: Kind | None = None
    formula: str | None = None
    previous: str | None = None
    ranges: Ranges | None = None
    precision: float | None = None
    precision_lower: float | None = None
    coverage: float | None = None
    base_rate: float | None = None
    precision_on_change: float | None = None
    margins: tuple[TermMargin, ...] = ()

    def __str__(self) -> str:
        return self.summary

    def as_anchor(self) -> Anchor | None:
        """None unless it is certified: nothing else may become a monitor."""
        if self.status != "certified":
            return None
        return Anchor(**{name: getattr(self, name) for name in Anchor.__dataclass_fields__})


def percent(share: float) -> str:
    return f"{100 * share:.3g} %"


def floor_percent(share: float) -> str:
    """Rounded down, as a lower bound must be."""
    return f"{math.floor(1000 * share) / 10:g} %"


def certified(anchor: Anchor, source: Source, window: Floats, signals: Sequence[Signal]) -> Explanation:
    terms = parse_formula(anchor.formula).terms
    margins = term_robustness(terms, signals, Windows.of(window[None]))[:, 0].tolist()
    population = "draws near this window" if source == "local" else "all windows"
    summary = (
        f"{SOURCE_WORDS[source]}, {KIND_WORDS[anchor.kind]}: {describe_anchor(anchor, signals)}. "
        f"It is right at least {floor_percent(anchor.precision_lower)} of the time, against "
        f"{percent(anchor.base_rate)} with no rule, and covers {percent(anchor.coverage)} of {population}."
    )
    if anchor.precision_on_change is not None:
        summary += f" Just after another decision, it is right {percent(anchor.precision_on_change)} of the time."
    return Explanation(
        status="certified",
        summary=summary,
        source=source,
        anchor=anchor.id,
        kind=anchor.kind,
        margins=tuple(
            TermMargin(str(term), margin, signals[column_of(term.signal, signals)].unit)
            for term, margin in zip(terms, margins, strict=True)
        ),
        **asdict(anchor),
    )


def not_needed(decision: str, base_rate: float, floor: float) -> Explanation:
    return Explanation(
        status="not-needed",
        decision=decision,
        summary=f"No condition is needed: {percent(base_rate)} of all windows get {decision}.",
        precision=base_rate,
        precision_lower=floor,
        coverage=1.0,
        base_rate=base_rate,
    )


def missed(
    decision: str,
    base_rate: float,
    settings: SearchSettings,
    remedy: str = "raise the budget or the term limit, or lower the target precision",
) -> Explanation:
    summary = f"No anchor for {decision} was certified at {percent(settings.certified_precision)}; {remedy}."
    return Explanation(status="missed", decision=decision, summary=summary, base_rate=base_rate)


def unproven(
    plain: Anchor, best: Anchor | None, ceiling: float, settings: SearchSettings, signals: Sequence[Signal]
) -> Explanation:
    """With no model to ask. `plain` is the record of no rule, and `ceiling` the bound of a faultless one."""
    if ceiling < settings.certified_precision:
        why = f"the recording holds too little of it: even a faultless rule would reach only {floor_percent(ceiling)}"
    elif best and best.precision >= settings.certified_precision:
        why = "the best rule met too little held-out traffic to prove itself"
    else:
        why = f"no rule of up to {settings.terms} terms on these signals tells it apart well enough"
    remedy = f"{why}. Record more traffic, give the model, or lower the target precision"
    if best:
        remedy += (
            f". The best guess, not certified: {describe_anchor(best, signals)}, which was right on "
            f"{percent(best.precision)} of its held-out windows, against {percent(best.base_rate)} with no rule"
        )
    return missed(plain.decision, plain.base_rate, settings, remedy)


def too_short(decision: str, length: int) -> Explanation:
    summary = f"{decision} fired before the stream had {length} samples in a row, so there is no window to explain."
    return Explanation(status="too-short", decision=decision, summary=summary)
