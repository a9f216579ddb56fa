"""The explanation of one decision: a known anchor, else a fleet-wide one, else a local one."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from stlwatch.explainer.anchors.anchor import Anchor, screen_of
from stlwatch.explainer.anchors.explanation import Explanation, certified, missed, not_needed, too_short, unproven
from stlwatch.explainer.anchors.formula import Formula
from stlwatch.explainer.anchors.local import find_local
from stlwatch.explainer.anchors.parse import parse_formula
from stlwatch.explainer.anchors.propose import propose
from stlwatch.explainer.anchors.robustness import column_of, term_robustness
from stlwatch.explainer.anchors.screen import ANY_PREVIOUS
from stlwatch.explainer.anchors.search import Search
from stlwatch.explainer.anchors.search_data import SearchData
from stlwatch.explainer.anchors.search_problem import Goal, SearchProblem
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.explainer.anchors.verdicts import unpack
from stlwatch.signals import Floats, Windows

GOALS = ((0.7, 1.7), (0.35, 1.3))
"""A ladder of (share of the allowed miss rate, caution), broadest first."""
GUESS_GOALS = ((1.0, 0.0),)
"""On a short recording, caution leaves no rule at all. What this finds is never certified."""


class Explainer:
    """An explanation depends on its arguments and what is given here, never on earlier calls."""

    def __init__(self, search_data: SearchData, known: Sequence[Anchor], settings: SearchSettings) -> None:
        self.search_data, self.known, self.settings = search_data, known, settings
        subject = search_data.subject
        self._signals = subject.all_signals
        self._screen = screen_of(known, self._signals, subject.decisions, search_data.searched.windows.length)
        self._risk = settings.risk / (2 * len(GOALS))
        self._unconditional: dict[int, Anchor] = {}

    def explain(self, raw: Floats, previous: int, decision: int) -> tuple[Explanation, list[Search]]:
        """`raw` is the window (time, signal), with NaN for samples that the stream lacks."""
        name, settings = self.search_data.subject.decisions[decision], self.settings
        if np.isnan(raw).any():
            return too_short(name, len(raw)), []
        window = self.search_data.subject.with_derived(raw)
        if anchor := self._cite(window, previous, name):
            return certified(anchor, "known", window, self._signals), []
        if decision not in self._unconditional:
            self._unconditional[decision] = self.search_data.score(Formula(), decision, ANY_PREVIOUS, self._risk)
        plain = self._unconditional[decision]
        if plain.precision_lower >= settings.certified_precision:
            return not_needed(name, plain.base_rate, plain.precision_lower), []

        digest = hashlib.sha256(np.ascontiguousarray(raw, "<f8").tobytes()).digest()
        rng = np.random.default_rng([settings.seed, previous + 1, decision, *digest[:8]])
        searches, tried = [], []
        for scope in dict.fromkeys((previous, ANY_PREVIOUS)):
            candidates, search = self._search_fleet(window, scope, decision, GOALS, rng)
            searches.append(search)
            for candidate in candidates:
                if candidate.precision_lower >= settings.certified_precision:
                    return certified(candidate, "fleet", window, self._signals), searches
                tried.append(candidate)
        if not self.search_data.subject.has_model:
            useful = _useful(tried) or _useful(self._search_fleet(window, ANY_PREVIOUS, decision, GUESS_GOALS, rng)[0])
            best = max(useful, key=lambda each: each.precision_lower, default=None)
            return unproven(
                plain, best, self.search_data.ceiling(decision, self._risk), settings, self._signals
            ), searches
        anchor, local_searches = find_local(self.search_data, window, previous, decision, settings, rng)
        outcome = (
            certified(anchor, "local", window, self._signals) if anchor else missed(name, plain.base_rate, settings)
        )
        return outcome, searches + local_searches

    def _cite(self, window: Floats, previous: int, decision: str) -> Anchor | None:
        """The broadest known anchor that holds and meets the settings; one with a scope comes first."""
        windows = Windows.of(window[None])
        held = unpack(self._screen(windows, np.array([previous])))[0]
        for index, anchor in sorted(enumerate(self.known), key=lambda entry: entry[1].previous is None):
            if held[index] and anchor.decision == decision:
                terms = parse_formula(anchor.formula).terms
                spans = self.search_data.spans[[column_of(term.signal, self._signals) for term in terms]]
                clears = term_robustness(terms, self._signals, windows)[:, 0] >= self.settings.margin * spans
                precise = anchor.precision_lower >= self.settings.certified_precision
                if clears.all() and precise and len(terms) <= self.settings.terms:
                    return anchor
        return None

    def _search_fleet(
        self, window: Floats, scope: int, decision: int, rungs: Sequence[tuple[float, float]], rng: np.random.Generator
    ) -> tuple[Iterator[Anchor], Search]:
        search_data, settings = self.search_data, self.settings
        hits, misses = search_data.hits_and_misses(decision, scope)
        goals = [Goal(share * (1 - settings.precision), caution) for share, caution in rungs]
        margins = settings.margin * search_data.spans
        problem = SearchProblem.of(
            search_data.pool, (hits, np.zeros_like(hits), misses), goals[0], rng, window, margins
        )
        ladder, search = propose(problem, goals, settings, rng)
        return (search_data.score(formula, decision, scope, self._risk) for formula in ladder if formula.terms), search


def _useful(rules: Iterable[Anchor]) -> list[Anchor]:
    return [rule for rule in rules if rule.precision > rule.base_rate]
