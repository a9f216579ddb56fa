"""The explanation of one decision: its cause, what would have changed it, an anchor and a response rule."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from typing import TYPE_CHECKING

import numpy as np

from stlwatch.errors import ModelError
from stlwatch.explainer.anchors.anchor import Anchor
from stlwatch.explainer.anchors.explanation import (
    Explanation,
    certified,
    missed,
    no_traffic,
    not_needed,
    too_short,
    unproven,
)
from stlwatch.explainer.anchors.fleet_search import FleetSearch, Rungs, is_certified, response_claim
from stlwatch.explainer.anchors.local import find_local
from stlwatch.explainer.anchors.response import Response, ResponseListing
from stlwatch.explainer.anchors.search import Search
from stlwatch.explainer.anchors.search_data import Claim, SearchData
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.explainer.anchors.summary import summarised
from stlwatch.explainer.causes.cause import Cause, find_cause
from stlwatch.explainer.causes.flips import Flip, find_flips
from stlwatch.explainer.causes.question import Question
from stlwatch.explainer.formulas.formula import Formula
from stlwatch.explainer.formulas.parse import parse_formula
from stlwatch.explainer.formulas.robustness import column_of, term_robustness
from stlwatch.explainer.formulas.screen import ANY_PREVIOUS
from stlwatch.signals import Floats, Windows
from stlwatch.system import System

if TYPE_CHECKING:
    from stlwatch.explainer.causes.tolerance import ToleranceProver

GOALS = ((0.7, 1.7), (0.35, 1.3))
GUESS_GOALS = ((1.0, 0.0),)
"""On a short recording, caution leaves no rule at all. What this finds is never certified."""
EXACT_GOALS = ((0.01, 0.0),)
Try = tuple[Rungs, bool]
"""A ladder of goals, and whether the halves of the traffic are swapped. The tries for one rule share the risk."""
ONE_TRY: Sequence[Try] = ((GOALS, False),)
SCARCE_TRIES: Sequence[Try] = ((GOALS, False), (EXACT_GOALS, True), (EXACT_GOALS, False))
"""A recording holds few changes of each kind, so a rule that just misses its certificate is often bad luck."""
RESPONSE_TRIES: Sequence[Try] = ((GOALS, False), (GOALS[::-1], True), (GOALS[::-1], False))
UNRECORDED_REACH = 4.0
"""A signal with no known range is varied by up to this many times its size."""


class Explainer:
    """An explanation depends on its arguments and what is given here, never on earlier calls."""

    def __init__(
        self, system: System, search_data: SearchData | None, known: Sequence[Anchor], settings: SearchSettings
    ) -> None:
        """`known` may include response rules. With no `search_data`, only the model is asked."""
        self.system, self.settings, self._search_data = system, settings, search_data
        self._risk = settings.risk / len(GOALS)
        self._known: defaultdict[tuple[str | None, bool], list[Anchor]] = defaultdict(list)
        for rule in known:
            self._known[rule.previous, isinstance(rule, Response)].append(rule)
        self._fleet: Callable[[Claim], FleetSearch] = cache(
            lambda claim: FleetSearch(self.search_data, claim, settings)
        )
        self._base_record = cache(self._measure_no_rule)

    @property
    def search_data(self) -> SearchData:
        assert self._search_data is not None
        return self._search_data

    def explain(
        self,
        raw: Floats,
        previous: int,
        decision: int,
        *,
        after_gap: bool = False,
        chatter: bool | None = None,
        prove: bool = False,
    ) -> tuple[Explanation, list[Search]]:
        """`raw` is the stream's newest samples (time, signal), with NaN for those that it lacks.

        The cause needs one sample more than the model reads. The searches returned are those for the anchor.
        """
        system, name = self.system, self.system.decisions[decision]
        prover = self._prover if prove else None
        had = raw[np.flatnonzero(np.isnan(raw).any(axis=1)).max(initial=-1) + 1 :]
        if len(had) < system.depth:
            return too_short(name, system.depth), []
        window = system.with_derived(had[-system.window :])
        is_change = previous not in (ANY_PREVIOUS, decision)
        digest = hashlib.sha256(np.ascontiguousarray(had[-system.depth :], "<f8").tobytes()).digest()
        rng = np.random.default_rng([self.settings.seed, previous + 1, decision, *digest[:8]])

        explanation, searches, response = no_traffic(name), list[Search](), None
        if self._search_data is not None:
            explanation, searches = self._anchor(window, previous, decision, rng)
            response = self._response(window, previous, decision, rng) if is_change else None
        cause, flips, proved = None, list[Flip](), None
        if system.can_ask_model:
            question = Question(system, had[-system.depth :], previous, decision)
            # A model may refuse inputs that it has never met. The rest of the explanation still stands.
            with suppress(ModelError):
                if is_change and len(raw) > system.depth:
                    is_start = after_gap or len(had) == system.depth
                    cause = Cause("start") if is_start else find_cause(question, had[-system.depth - 1 : -1], chatter)
                flips = find_flips(question, *self._ranges(had))
        if prover:
            spans = np.zeros(window.shape[1]) if self._search_data is None else self.search_data.spans
            proved = prover.prove(
                window, previous, decision, np.where(spans > 0, spans, np.maximum(1, abs(window[-1])))
            )
        listed = ResponseListing.of(response) if response else None
        whole = replace(explanation, cause=cause, flips=flips, proved=proved, response=listed)
        before = None if previous == ANY_PREVIOUS else system.decisions[previous]
        return summarised(whole, system, before, had[-1], asked_for_proof=prove), searches

    @cached_property
    def _prover(self) -> "ToleranceProver":
        # The verifier brings in onnx and onnxruntime, which are slow to import.
        from stlwatch.explainer.causes.tolerance import ToleranceProver

        return ToleranceProver(self.system)

    def _ranges(self, had: Floats) -> tuple[Floats, Floats]:
        """Where to look for flips: what the model was made for, or else what was recorded."""
        low, high = (had[-1], had[-1]) if self._search_data is None else self.search_data.recorded_range
        reach = np.where(low < high, 0.0, UNRECORDED_REACH * np.maximum(1.0, np.abs(had[-1])))
        ends = np.array([low - reach, high + reach])
        for column, signal in enumerate(self.system.signals):
            declared = np.array(self.system.model_ranges.get(signal.name, (-np.inf, np.inf)))
            ends[:, column] = np.where(np.isfinite(declared), declared, ends[:, column])
        return np.minimum(ends[0], had.min(axis=0)), np.maximum(ends[1], had.max(axis=0))

    def _anchor(
        self, window: Floats, previous: int, decision: int, rng: np.random.Generator
    ) -> tuple[Explanation, list[Search]]:
        """A known anchor, else a fleet-wide one, else a local one. Each must hold after this previous decision."""
        system, settings, claim = self.system, self.settings, Claim(previous, (decision,))
        name = system.decisions[decision]
        if anchor := self._cite(window, previous, name, response=False):
            return certified(anchor, "known", window, system.all_signals), []
        plain = self._base_record(claim)
        if plain.precision_lower >= settings.certified_precision and previous != decision:
            return not_needed(name, plain.base_rate, plain.precision_lower, plain.previous), []
        tries = SCARCE_TRIES if claim.is_change and not self._fleet(claim).data.is_drawn else ONE_TRY
        tried, searches = [], list[Search]()
        for candidate in self._candidates(claim, window, tries, rng, searches):
            if is_certified(candidate, settings):
                return certified(candidate, "fleet", window, system.all_signals), searches
            tried.append(candidate)
        if not system.can_ask_model:
            useful = _useful(tried) or _useful(self._candidates(claim, window, [(GUESS_GOALS, False)], rng, []))
            best = max(useful, key=lambda each: each.precision_lower, default=None)
            ceiling = self._fleet(claim).data.ceiling(claim, self._risk)
            return unproven(plain, best, ceiling, settings, system.all_signals), searches
        anchor, local_searches = find_local(self.search_data, window, previous, decision, settings, rng)
        outcome = (
            certified(anchor, "local", window, system.all_signals)
            if anchor
            else missed(name, plain.base_rate, settings)
        )
        return outcome, searches + local_searches

    def _response(self, window: Floats, previous: int, decision: int, rng: np.random.Generator) -> Response | None:
        rule = self._cite(window, previous, self.system.decisions[decision], response=True)
        claim = response_claim(self.system, previous, decision)
        if not rule and self._fleet(claim).base_error > 1 - self.settings.certified_precision:
            tries = self._candidates(claim, window, RESPONSE_TRIES, rng, [])
            rule = next((each for each in tries if is_certified(each, self.settings)), None)
        return rule if isinstance(rule, Response) else None

    def _cite(self, window: Floats, previous: int, decision: str, response: bool) -> Anchor | None:
        """The first known rule for this very change that holds and meets the settings."""
        system, settings, windows = self.system, self.settings, Windows.of(window[None])
        for rule in self._known[None if previous == ANY_PREVIOUS else system.decisions[previous], response]:
            promised = rule.decisions if isinstance(rule, Response) else (rule.decision,)
            if decision not in promised or rule.condition.depth > len(window):
                continue
            if (term_robustness(rule.condition.terms, system.all_signals, windows) > 0).all():
                terms = parse_formula(rule.formula).terms
                spans = self.search_data.spans[[column_of(term.signal, system.all_signals) for term in terms]]
                clears = term_robustness(terms, system.all_signals, windows)[:, 0] >= settings.margin * spans
                precise = rule.precision_lower >= settings.certified_precision
                if clears.all() and precise and len(terms) <= settings.terms:
                    return rule
        return None

    def _measure_no_rule(self, claim: Claim) -> Anchor:
        return self._fleet(claim).data.score(Formula(), claim.decisions[0], claim.previous, self._risk)

    def _candidates(
        self, claim: Claim, window: Floats, tries: Sequence[Try], rng: np.random.Generator, searches: list[Search]
    ) -> Iterator[Anchor]:
        """Each search aims at the first of its goals, and is added to `searches`. The broadest rule comes first."""
        margins = self.settings.margin * self.search_data.spans
        for rungs, swap in tries:
            fleet = self._fleet(claim).swapped if swap else self._fleet(claim)
            goals, aim = fleet.goals(sorted(rungs, reverse=True)), fleet.goals(rungs)[0]
            ladder, search = fleet.propose(fleet.now, fleet.later, goals, aim, rng, window, margins)
            searches.append(search)
            yield from fleet.scored(ladder, self.settings.risk / (len(tries) * len(rungs)))


def _useful(rules: Iterable[Anchor]) -> list[Anchor]:
    return [rule for rule in rules if rule.precision > rule.base_rate]
