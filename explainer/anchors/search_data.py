"""A fleet's traffic in two halves: one binned for searches, the other held out to certify what they find."""

from dataclasses import asdict
from functools import cached_property

import numpy as np

from stlwatch.explainer.anchors.anchor import Anchor
from stlwatch.explainer.anchors.certify import measure
from stlwatch.explainer.anchors.formula import Formula
from stlwatch.explainer.anchors.pool import Pool, every_lookback, recent_lookbacks
from stlwatch.explainer.anchors.population import Population, Subject
from stlwatch.explainer.anchors.screen import ANY_PREVIOUS, holds
from stlwatch.signals import Bools, Floats

POOL_VALUES = 1 << 26
"""Of long, wide windows, fewer are searched."""


class SearchData:
    def __init__(self, subject: Subject, searched: Population, held_out: Population) -> None:
        self.subject, self.held_out = subject, held_out
        values_per_window = searched.windows.length * len(subject.all_signals)
        # In random order within each previous decision, so that a scope is one stretch of the pool's bits.
        shuffled = np.random.default_rng(0).permutation(len(searched))[: POOL_VALUES // values_per_window]
        self.searched = searched[shuffled[np.argsort(searched.previous[shuffled], kind="stable")]]
        self._held_out_after = {ANY_PREVIOUS: held_out} | {
            previous: held_out[held_out.previous == previous] for previous in range(len(subject.decisions))
        }

    @cached_property
    def pool(self) -> Pool:
        return self.pool_within(self.searched.windows.length)

    def pool_within(self, recent: int) -> Pool:
        """If the model reads only the newest sample, terms look back over at most `recent` samples."""
        windows, signals = self.searched.windows, self.subject.all_signals
        if self.subject.depth > 1:
            return Pool(windows, signals, every_lookback(windows.length, len(signals)))
        return Pool(windows, signals, recent_lookbacks(min(recent, windows.length)))

    @cached_property
    def newest(self) -> Floats:
        """Each searched window's newest raw sample."""
        windows = self.searched.windows
        return windows.series[windows.ends, : len(self.subject.signals)]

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

    def hits_and_misses(self, decision: int, previous: int) -> tuple[Bools, Bools]:
        """The searched windows in scope that have the decision, and those that have another."""
        in_scope = (self.searched.previous == previous) | (previous == ANY_PREVIOUS)
        agrees = self.searched.decisions == decision
        return in_scope & agrees, in_scope & ~agrees

    def ceiling(self, decision: int, risk: float) -> float:
        """The bound on precision of a rule that holds just where the decision is taken."""
        agrees = self.held_out.decisions == decision
        return measure(agrees, agrees, len(agrees), risk, self.held_out.clusters).precision_lower

    def score(self, formula: Formula, decision: int, previous: int, risk: float) -> Anchor:
        """The rule's record on the held-out half. It is certified if `precision_lower` reaches the target."""
        scope, names = self._held_out_after[previous], self.subject.decisions
        matched = holds(formula, self.subject.all_signals, scope.windows)
        measured = measure(matched, scope.decisions == decision, len(self.held_out), risk, scope.clusters)
        changes = scope.decisions[matched & (scope.previous != decision) & (scope.previous != ANY_PREVIOUS)]
        return Anchor(
            decision=names[decision],
            previous=None if previous == ANY_PREVIOUS else names[previous],
            formula=str(formula),
            precision_on_change=float((changes == decision).mean())
            if previous == ANY_PREVIOUS and len(changes)
            else None,
            **asdict(measured),
        )
