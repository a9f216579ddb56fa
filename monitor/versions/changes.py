"""For each change of decision, a few certified rules for where it happens. It is the anchor search, on other labels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from stlwatch.explainer.anchors.anchor import Anchor
from stlwatch.explainer.anchors.certify import measure
from stlwatch.explainer.anchors.fleet_search import FleetSearch
from stlwatch.explainer.anchors.search_data import Claim, SearchData
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.explainer.formulas.formula import Formula
from stlwatch.explainer.formulas.parse import parse_formula
from stlwatch.explainer.formulas.screen import ANY_PREVIOUS, holds
from stlwatch.explainer.formulas.verdicts import count
from stlwatch.monitor.versions.comparison import Comparison
from stlwatch.monitor.versions.extent import Extent, extent_of
from stlwatch.signals import Bools
from stlwatch.system import System

DIFF_TERMS = 8
"""A box on four signals."""
FEW_TERMS = 4
RULES_OF_A_CHANGE = 3
MOST_SEARCHED_CHANGES = 12
EXAMPLES = 3
GOALS = ((0.6, 1.5), (0.25, 1.0), (0.0, 0.0))
"""The last allows no miss, which finds the very edges of a box."""
LEAST_GAIN = 0.05
"""Of the change's windows, for each rule after its first."""
SEEDED_SEARCHES = 2
FIRST_RISK = 0.8
MISS_PRICE = 2.0
TERM_PRICE = 0.02
"""Of a rule's gain."""


@dataclass(frozen=True, slots=True)
class Example:
    stream: str | None
    time: float | None
    """Both are None for an input that was drawn."""
    previous: str | None
    """None if both models ignore it."""
    signals: dict[str, float]
    earlier: list[dict[str, float]]
    """The samples before, oldest first, if a model reads any."""


@dataclass(frozen=True, kw_only=True)
class Change:
    """Where `formula` holds, the old version decides `old` and the new one `new`. With none, it is all the rest."""

    old: str
    new: str
    share: float
    """Of all windows, those of this change that no broader entry has."""
    formula: str | None = None
    previous: str | None = None
    """The decision that the rule must follow; None is any."""
    precision: float | None = None
    precision_lower: float | None = None
    share_of_change: float = 1.0
    mostly: Extent | None = None
    """For an entry with no formula: where its windows mostly lie, among those with the same old decision."""
    examples: list[Example] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class _Trial:
    """A proposed rule, on the searched half."""

    formula: Formula
    scope: int
    matches: Bools
    gain: float
    floor: float


def find_changes(
    subject: System, comparison: Comparison, settings: SearchSettings, uses_previous: bool
) -> list[Change]:
    """The broadest first. Their shares add up to the share of windows that differ. `subject` decides by the labels."""
    finder, counts = _Finder(subject, comparison, settings, uses_previous), comparison.counts
    order = np.argsort(-counts, kind="stable")
    labels = order[(counts[order] > 0) & comparison.labels.differ(order)].tolist()
    found = (each for rank, label in enumerate(labels) for each in finder.changes(label, rank < MOST_SEARCHED_CHANGES))
    return sorted(found, key=lambda change: -change.share)


class _Finder:
    def __init__(self, subject: System, comparison: Comparison, settings: SearchSettings, uses_previous: bool) -> None:
        self._subject, self._comparison, self._settings = subject, comparison, settings
        self._windows, self._rng = comparison.windows, np.random.default_rng(settings.seed)
        self._uses_previous = uses_previous
        self._least_matches = math.log(settings.risk) / math.log(settings.certified_precision)

    @cached_property
    def _data(self) -> SearchData:
        comparison = self._comparison
        return SearchData(self._subject, self._windows[comparison.searched], self._windows[comparison.held_out])

    def changes(self, label: int, is_searched: bool) -> Iterator[Change]:
        comparison, signals = self._comparison, self._subject.all_signals
        (old, new), left = comparison.labels.change(label), self._windows.decisions == label
        share, kept = float(comparison.counts[label] / comparison.total), count(left)

        def entry(chosen: Bools) -> Change:
            part = count(chosen) / kept if kept else 1.0
            return Change(old=old, new=new, share=share * part, share_of_change=part, examples=self._examples(chosen))

        is_enough = count(left & comparison.held_out) >= self._least_matches and (left & comparison.searched).any()
        for rule in self._rules(label) if is_searched and is_enough else ():
            matches = left & holds(rule.condition, signals, self._windows.windows)
            if rule.previous is not None:
                matches &= self._windows.previous == self._subject.decisions.index(rule.previous)
            left = left & ~matches
            record = {name: getattr(rule, name) for name in ("formula", "previous", "precision", "precision_lower")}
            yield replace(entry(matches), **record)
        if left.any() or not kept:
            # Against all windows, the description would mostly say where the old decision is taken.
            alike = comparison.labels.old(self._windows.decisions) == comparison.labels.names.index(old)
            mostly = extent_of(self._windows.windows[alike], left[alike], signals, self._subject.relevant_columns)
            inside = left & holds(parse_formula(mostly.formula), signals, self._windows.windows) if mostly else left
            yield replace(entry(left), mostly=mostly, examples=self._examples(inside))

    def _rules(self, label: int) -> Iterator[Anchor]:
        """Greedily: the rule that adds most comes next."""
        data, searched = self._data, self._data.searched
        own = searched.decisions == label
        left = own.copy()
        for rank in range(RULES_OF_A_CHANGE):
            least = max(LEAST_GAIN * count(own) * bool(rank), self._least_matches / 4)
            if count(left) < least:
                return
            scopes = [ANY_PREVIOUS, *[int(np.bincount(searched.previous[left]).argmax())] * self._uses_previous]
            trials = [
                trial
                for scope in scopes
                for formula in self._proposals(Claim(scope, (label,)), left)
                if (trial := self._trial(formula, scope, own, left)).gain >= least
            ]
            if not trials:
                return
            # Only two are put to the test, and they share the risk: the best that is likely to pass, then the safest.
            target = self._settings.certified_precision
            best = max(trials, key=lambda trial: (min(trial.floor, target), trial.gain))
            for trial, share in ((best, FIRST_RISK), (max(trials, key=lambda trial: trial.floor), 1 - FIRST_RISK)):
                rule = data.score(trial.formula, label, trial.scope, share * self._settings.risk)
                if rule.precision_lower >= target:
                    left &= ~trial.matches
                    yield rule
                    break
            else:
                return

    def _proposals(self, claim: Claim, left: Bools) -> list[Formula]:
        formulas, most = list[Formula](), self._settings.terms
        for terms in sorted({min(FEW_TERMS, most), most}):
            fleet = FleetSearch(self._data, claim, self._settings.model_copy(update={"terms": terms}))
            if fleet.base_error < (1 - self._settings.certified_precision) / 10:
                return [Formula()]
            goals = fleet.goals(GOALS)
            formulas += fleet.propose(fleet.now & left, fleet.now & ~left, goals, goals[0], self._rng)[0]
        # A search that must cover one chosen window can find a small region that the others have missed.
        wanted = np.flatnonzero(fleet.now & left)
        for at in self._rng.choice(wanted, SEEDED_SEARCHES) if len(wanted) and not formulas else ():
            instance = self._data.searched.windows[at : at + 1].stacked()[0]
            formulas += fleet.propose(fleet.now & left, fleet.now & ~left, goals, goals[0], self._rng, instance)[0]
        return list(dict.fromkeys(formulas))

    def _trial(self, formula: Formula, scope: int, own: Bools, left: Bools) -> _Trial:
        searched = self._data.searched
        matches = holds(formula, self._subject.all_signals, searched.windows)
        if scope != ANY_PREVIOUS:
            matches &= searched.previous == scope
        gain = count(matches & left) - MISS_PRICE * count(matches & ~own)
        gain *= 1 - TERM_PRICE * (len(formula.terms) + (scope != ANY_PREVIOUS))
        floor = measure(matches, own, len(own), self._settings.risk, searched.clusters).precision_lower
        return _Trial(formula, scope, matches, gain, floor)

    def _examples(self, chosen: Bools) -> list[Example]:
        """Spread evenly over the chosen windows."""
        comparison, subject, rows = self._comparison, self._subject, np.flatnonzero(chosen)
        picked = self._windows[np.unique(rows[np.arange(EXAMPLES) * len(rows) // EXAMPLES]) if len(rows) else rows]
        names, examples = [signal.name for signal in subject.measured], []
        for end, previous, window in zip(picked.windows.ends, picked.previous, picked.windows.stacked(), strict=True):
            *earlier, newest = (dict(zip(names, sample, strict=False)) for sample in window.tolist())
            stream, time = comparison.place(end)
            before = subject.decisions[previous] if self._uses_previous else None
            examples.append(Example(stream, time, before, newest, earlier))
        return examples
