"""A fleet's traffic in two halves: one binned for searches, the other held out to certify what they find."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from functools import cache, cached_property

import numpy as np

from stlwatch.explainer.anchors.anchor import Anchor, Measured, scope_of
from stlwatch.explainer.anchors.certify import measure
from stlwatch.explainer.anchors.pool import Codes, Pool, every_lookback
from stlwatch.explainer.anchors.population import Population
from stlwatch.explainer.anchors.reading import Reading, what_is_read
from stlwatch.explainer.formulas.formula import Formula
from stlwatch.explainer.formulas.screen import ANY_PREVIOUS, holds
from stlwatch.explainer.formulas.verdicts import count
from stlwatch.signals import Bools, Floats
from stlwatch.system import System

POOL_VALUES = 1 << 26
"""Of long, wide windows, fewer are searched."""


@dataclass(frozen=True, slots=True)
class Claim:
    """What a rule promises after `previous`: one of `decisions`, now or within so many samples."""

    previous: int
    decisions: tuple[int, ...]
    within: int = 0

    @property
    def is_change(self) -> bool:
        return self.previous not in (ANY_PREVIOUS, *self.decisions)


@dataclass(frozen=True, slots=True)
class Drawn:
    """Simulated windows that all follow one decision."""

    searched: Population
    held_out: Population
    share: float
    """Of all windows, those that follow it."""


Draw = Callable[[int], Iterable[tuple[int, Drawn]]]
"""From a length of window to more traffic, each part with its previous decision."""


class SearchData:
    def __init__(self, subject: System, searched: Population, held_out: Population, draw: Draw | None = None) -> None:
        self.subject, self.held_out, self._draw = subject, held_out, draw
        self._share, self.is_drawn = 1.0, False
        values_per_window = searched.windows.length * len(subject.all_signals)
        # In random order within each previous decision, so that a scope is one stretch of the pool's bits.
        shuffled = np.random.default_rng(0).permutation(len(searched))[: POOL_VALUES // values_per_window]
        self.searched = searched[shuffled[np.argsort(searched.previous[shuffled], kind="stable")]]
        self._held_out_after = cache(self._held_out_after_uncached)
        self._outcomes = cache(
            lambda claim: self._held_out_after(claim.previous).outcomes(claim.decisions, claim.within)
        )

    def for_claim(self, claim: Claim) -> "SearchData":
        """Changes are rare, so they get more traffic where it can be drawn."""
        return self._drawn.get(claim.previous, self) if claim.is_change else self

    @cached_property
    def swapped(self) -> "SearchData":
        """With the halves exchanged.

        One rare stream can miss a rule on every window. If it is held out, it sinks every rule that a search finds, and
        only a search that sees it can steer round it.
        """
        other = SearchData(self.subject, self.held_out, self.searched)
        other._share, other.is_drawn, other.reading = self._share, self.is_drawn, self.reading
        return other

    @cached_property
    def reading(self) -> Reading:
        return what_is_read(self.subject, self.searched)

    @cached_property
    def pool(self) -> Pool:
        signals = self.subject.all_signals
        return Pool(self.searched.windows, signals, every_lookback(self.reading.depth, len(signals)))

    @cached_property
    def newest(self) -> Floats:
        """Each searched window's newest raw sample."""
        windows = self.searched.windows
        return windows.series[windows.ends, : len(self.subject.signals)]

    @cached_property
    def newest_bins(self) -> Codes:
        """Its bins, of shape (signal, window). A signal's first feature in the pool is its newest sample."""
        return np.ascontiguousarray(self.pool.codes[:, : len(self.subject.signals)].T)

    @cached_property
    def spread(self) -> Floats:
        return self.newest.std(axis=0)

    @cached_property
    def recorded_range(self) -> tuple[Floats, Floats]:
        return self.newest.min(axis=0), self.newest.max(axis=0)

    @cached_property
    def spans(self) -> Floats:
        """Each signal's range, derived ones too, which a margin is a share of."""
        windows = self.searched.windows
        return np.ptp(windows.series[windows.ends], axis=0)

    def classes(self, claim: Claim) -> tuple[Bools, Bools, Bools]:
        """The searched windows in scope on which the claim is met now, met later, and missed."""
        searched = self.searched
        met, judged = searched.outcomes(claim.decisions, claim.within)
        judged &= (searched.previous == claim.previous) | (claim.previous == ANY_PREVIOUS)
        now = searched.outcomes(claim.decisions, 0)[0] if claim.within else met
        return judged & now, judged & met & ~now, judged & ~met

    def ceiling(self, claim: Claim, risk: float) -> float:
        """The bound on precision of a rule that holds just where the claim is met."""
        return self.measure(self._outcomes(claim)[0], claim, risk).precision_lower

    def matches(self, formula: Formula, previous: int) -> Bools:
        """On the held-out windows that follow `previous`."""
        return holds(formula, self.subject.all_signals, self._held_out_after(previous).windows)

    def searched_matches(self, rule: Anchor) -> Bools:
        """The searched windows on which the rule is in force and holds."""
        previous = scope_of(rule.previous, self.subject.decisions)
        in_force = None if previous == ANY_PREVIOUS else self.searched.previous == previous
        return holds(rule.condition, self.subject.all_signals, self.searched.windows, in_force)

    def measure(self, matches: Bools, claim: Claim, risk: float) -> Measured:
        """A rule's record on the held-out half, from its `matches`."""
        clusters, (met, judged) = self._held_out_after(claim.previous).clusters, self._outcomes(claim)
        return measure(matches, met, len(self.held_out) / self._share, risk, clusters, judged)

    def share_of_firings(self, matches: Bools, claim: Claim) -> float:
        """Of the held-out windows on which one of the claim's decisions is taken, those that match."""
        taken = self._outcomes(Claim(claim.previous, claim.decisions))[0]
        return count(matches & taken) / max(1, count(taken))

    def score(self, formula: Formula, decision: int, previous: int, risk: float) -> Anchor:
        """The rule's record on the held-out half. It is certified if `precision_lower` reaches the target."""
        scope, names = self._held_out_after(previous), self.subject.decisions
        matches, on_change = self.matches(formula, previous), None
        if previous == ANY_PREVIOUS:
            changes = scope.decisions[matches & (scope.previous != decision) & (scope.previous != ANY_PREVIOUS)]
            on_change = float((changes == decision).mean()) if len(changes) else None
        return Anchor(
            decision=names[decision],
            previous=None if previous == ANY_PREVIOUS else names[previous],
            formula=str(formula),
            precision_on_change=on_change,
            **asdict(self.measure(matches, Claim(previous, (decision,)), risk)),
        )

    def _held_out_after_uncached(self, previous: int) -> Population:
        in_scope = (self.held_out.previous == previous) | (previous == ANY_PREVIOUS)
        return self.held_out if in_scope.all() else self.held_out[in_scope]

    @cached_property
    def _drawn(self) -> dict[int, "SearchData"]:
        """By previous decision."""
        found = {}
        for previous, drawn in self._draw(self.reading.depth) if self._draw else ():
            found[previous] = more = SearchData(self.subject, drawn.searched, drawn.held_out)
            more._share, more.is_drawn, more.reading = drawn.share, True, self.reading
        return found
