"""What an explanation holds, and how a search for its anchor ends: with one, or with a plain statement of why not."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Literal

from stlwatch.explainer.anchors.anchor import Anchor, Kind, Ranges
from stlwatch.explainer.anchors.response import ResponseListing
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.explainer.anchors.wording import describe_anchor, floor_percent, percent
from stlwatch.explainer.causes.cause import Cause
from stlwatch.explainer.causes.flips import Flip
from stlwatch.explainer.formulas.parse import parse_formula
from stlwatch.explainer.formulas.robustness import column_of, term_robustness
from stlwatch.signals import Floats, Signal, Windows

Status = Literal["certified", "not-needed", "missed", "too-short"]
Source = Literal["known", "fleet", "local"]
"""An anchor of the baseline; a new one certified on the whole population; or one certified near the window."""

SOURCE_WORDS = {"known": "Known anchor", "fleet": "New anchor", "local": "Local anchor"}


@dataclass(frozen=True, slots=True)
class TermMargin:
    term: str
    margin: float
    """How far the explained window is from the rule's edge, which is not the decision's."""
    unit: str


@dataclass(frozen=True, kw_only=True)
class Explanation:
    status: Status
    decision: str
    summary: str
    """A line each for the cause, the flips, the anchor, the response rule and the proof, where there is one."""
    cause: Cause | None = None
    flips: list[Flip] = field(default_factory=list)
    proved: Ranges | None = None
    response: ResponseListing | None = None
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


def certified(anchor: Anchor, source: Source, window: Floats, signals: Sequence[Signal]) -> Explanation:
    terms = parse_formula(anchor.formula).terms
    margins = term_robustness(terms, signals, Windows.of(window[None]))[:, 0].tolist()
    record = f"at least {floor_percent(anchor.precision_lower)} of the time"
    if source == "local":
        record = f"on at least {floor_percent(anchor.precision_lower)} of draws there"
    else:
        record += f", against {percent(anchor.base_rate)} with no rule"
        record += f"; covers {percent(anchor.coverage)} of all windows" * (anchor.previous is None)
    summary = f"{SOURCE_WORDS[source]}: {describe_anchor(anchor, signals)}. Right {record}."
    if (formula := parse_formula(anchor.formula)).depth > 1:
        summary += f"\nAs a formula: {formula.short()}"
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


def not_needed(decision: str, base_rate: float, floor: float, previous: str | None = None) -> Explanation:
    windows = "all windows" if previous is None else f"the windows after {previous}"
    return Explanation(
        status="not-needed",
        decision=decision,
        summary=f"No condition is needed: {percent(base_rate)} of {windows} get {decision}.",
        previous=previous,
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
    elif best and best.precision >= settings.certified_precision and best.precision_lower > best.base_rate:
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


def no_traffic(decision: str) -> Explanation:
    summary = "There is no baseline to find an anchor in; learn one from a longer recording."
    return Explanation(status="missed", decision=decision, summary=summary)
