"""Which rules of the old version's baseline the new version no longer meets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stlwatch.errors import NoNetworkError
from stlwatch.explainer.anchors.anchor import Anchor
from stlwatch.explainer.formulas.screen import holds
from stlwatch.explainer.proofs import CounterExample, Proof, Prover
from stlwatch.monitor.core.baseline.baseline import Baseline
from stlwatch.monitor.core.batch import Batch
from stlwatch.monitor.versions.closed_loop import ClosedLoop
from stlwatch.monitor.versions.comparison import Comparison
from stlwatch.monitor.versions.pair import Pair
from stlwatch.system import System

PROOF_BUDGET = 5000
"""Boxes for each network. `stlwatch verify` takes more."""


@dataclass(frozen=True, slots=True)
class Precisions:
    windows: int
    old: float
    new: float

    def has_fallen(self, target: float) -> bool:
        """Below the target, and below the old version's by more than two standard errors."""
        return self.new < min(target, self.old - 2 * math.sqrt(self.old * (1 - self.old) / self.windows))


@dataclass(frozen=True, slots=True)
class LostRule:
    id: str
    decision: str
    previous: str | None
    formula: str
    precision: Precisions | None
    """Where the new version is right less often than the rule was certified at, and than the old one."""
    proof: str | None
    """Where it was proved of the old version: what the verifier says of the new one."""
    counter_example: CounterExample | None
    within: int = 0
    """A response rule's deadline, in samples."""


@dataclass(frozen=True, slots=True)
class RuleCheck:
    checked: int
    """Those that some window met, or that were proved."""
    proved_before: int | None
    """None unless the verifier reads both models."""
    lost: list[LostRule]


class RuleProver:
    """Proves a baseline's anchors of one version."""

    def __init__(self, system: System, baseline: Baseline | None = None) -> None:
        """Raises NoNetworkError. Counter-examples are sought in the baseline's traffic first."""
        traffic = baseline.traffic.halves(system.window) if baseline else ()
        self._system, self._prover = system, Prover(system, system.branches(), system.window, traffic)

    def prove(self, anchor: Anchor) -> Proof:
        names, signals = self._system.decisions, {signal.name for signal in self._system.all_signals}
        is_readable = {term.signal for term in anchor.condition.terms} <= signals
        if not is_readable or anchor.condition.depth > self._system.window:
            return Proof("not-applicable", "it reads what this version lacks")
        if anchor.decision not in names or anchor.previous not in (None, *names):
            return Proof("not-applicable", "it names a decision that this version lacks")
        previous = None if anchor.previous is None else names.index(anchor.previous)
        return self._prover.prove(anchor.condition, names.index(anchor.decision), previous, PROOF_BUDGET)


def stored_samples(baseline: Baseline) -> Batch:
    """The baseline's traffic, to be read again."""
    system, traffic = baseline.system, baseline.traffic[np.flatnonzero(~baseline.traffic.held)]
    numbers, streams = np.unique(traffic.streams, return_inverse=True)
    names, values = [f"baseline-{at}" for at in range(len(numbers))], traffic.values[:, : len(system.signals)].copy()
    return Batch(
        names,
        streams,
        traffic.ages.astype(float) * system.period,
        values,
        traffic.decisions,
        lambda row: f"row {row + 1}",
    )


def check_rules(
    pair: Pair, baseline: Baseline, comparisons: Sequence[Comparison], flown: ClosedLoop | None
) -> RuleCheck:
    """A rule is lost if it fails on any of the traffic, or if it was proved and no longer is.

    A response rule depends on what the decisions lead to, so only the closed loop can judge it.
    """
    try:
        provers = RuleProver(pair.old, baseline), RuleProver(pair.new)
    except NoNetworkError:
        provers = None
    target, lost, proved, checked = baseline.manifest.settings.certified_precision, [], 0, 0
    for anchor in baseline.anchors:
        measured = [own for each in comparisons if (own := _precisions(anchor, pair.reader, each))]
        fallen = min((own for own in measured if own.has_fallen(target)), key=lambda own: own.new, default=None)
        proof = None
        if provers and provers[0].prove(anchor).status == "proved":
            proved, proof = proved + 1, provers[1].prove(anchor)
        checked += bool(measured or proof)
        if fallen or (proof and proof.status != "proved"):
            status, example = (proof.status, proof.counter_example) if proof else (None, None)
            lost.append(LostRule(anchor.id, anchor.decision, anchor.previous, anchor.formula, fallen, status, example))
    judged = [
        rule for rule in baseline.responses if flown and rule.id in flown.old.responses.keys() & flown.new.responses
    ]
    for rule in judged:
        assert flown
        (before, old), (now, new) = flown.old.responses[rule.id], flown.new.responses[rule.id]
        if (own := Precisions(min(before, now), old, new)).has_fallen(target):
            lost.append(LostRule(rule.id, rule.decision, rule.previous, rule.formula, own, None, None, rule.within))
    return RuleCheck(checked + len(judged), proved if provers else None, lost)


def _precisions(anchor: Anchor, system: System, comparison: Comparison) -> Precisions | None:
    windows, labels, signals = comparison.windows, comparison.labels, system.all_signals
    is_readable = {term.signal for term in anchor.condition.terms} <= {signal.name for signal in signals}
    if not is_readable or anchor.condition.depth > windows.windows.length:
        return None
    matches = holds(anchor.condition, signals, windows.windows)
    if anchor.previous is not None:
        matches &= windows.previous == labels.names.index(anchor.previous)
    if not len(own := windows.decisions[matches]):
        return None
    decision = labels.names.index(anchor.decision)
    return Precisions(len(own), *(float((each == decision).mean()) for each in (labels.old(own), labels.new(own))))
