"""The precision and coverage of a rule that the user wrote."""

from dataclasses import asdict, dataclass, replace

from stlwatch.errors import InputError
from stlwatch.explainer.anchors.anchor import Anchor
from stlwatch.explainer.anchors.search_data import SearchData
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.explainer.anchors.wording import describe_anchor, floor_percent, percent
from stlwatch.explainer.formulas.formula import Formula
from stlwatch.explainer.formulas.parse import parse_formula
from stlwatch.explainer.formulas.robustness import column_of
from stlwatch.explainer.formulas.screen import ANY_PREVIOUS


@dataclass(frozen=True, kw_only=True)
class Score(Anchor):
    certified: bool
    """Whether `precision_lower` reaches the target."""
    matches: int
    summary: str

    def __str__(self) -> str:
        return self.summary


def score_rule(
    search_data: SearchData, text: str, decision: str, previous: str | None, settings: SearchSettings
) -> Score:
    """On the held-out half only: the rule may be an edit of one that the other half chose."""
    signals, decisions = search_data.subject.all_signals, search_data.subject.decisions
    terms = parse_formula(text).terms
    formula = Formula.of(replace(term, signal=signals[column_of(term.signal, signals)].name) for term in terms)
    scope = ANY_PREVIOUS if previous is None else _position(previous, decisions)
    rule = search_data.score(formula, _position(decision, decisions), scope, settings.risk)
    matches = round(rule.coverage * len(search_data.held_out))
    certified = rule.precision_lower >= settings.certified_precision
    record = (
        f"It is right on {percent(rule.precision)} of its {matches:,} windows (at least "
        f"{floor_percent(rule.precision_lower)}), against {percent(rule.base_rate)} with no rule, and covers "
        f"{percent(rule.coverage)} of all windows."
        if matches
        else f"It holds on none of {len(search_data.held_out):,} windows."
    )
    verdict = f"{'Certified' if certified else 'Not certified'} at {percent(settings.certified_precision)}"
    summary = f"{verdict}: {describe_anchor(rule, signals)}. {record}"
    return Score(**asdict(rule), certified=certified, matches=matches, summary=summary)


def _position(name: str, decisions: tuple[str, ...]) -> int:
    for options in (list(decisions), [decision.casefold() for decision in decisions]):
        for spelling in (name, name.casefold()):
            if spelling in options:
                return options.index(spelling)
    raise InputError(f'no decision is named "{name}"; there are {", ".join(decisions)}')
