"""A baseline for an assessor: the few rules that say most of each decision, and what they leave out."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stlwatch.errors import InputError, NoNetworkError
from stlwatch.explainer.anchors.anchor import Anchor, screen_of
from stlwatch.explainer.anchors.response import Response
from stlwatch.explainer.formulas.verdicts import count, unpack
from stlwatch.explainer.proofs import CounterExample, Proof
from stlwatch.monitor.core.baseline.baseline import Baseline
from stlwatch.monitor.versions.baseline_rules import RuleProver
from stlwatch.monitor.versions.extent import Extent, extent_of
from stlwatch.signals import Bools

MOST_RULES = 16
"""Shared among the decisions, so that the book stays a few pages long. Each gets at least two."""
MOST_OF_A_DECISION = 4
MOST_RESPONSES = 4
MOST_CHANGES = 6
MOST_REVERSALS = 3
LEAST_GAIN = 0.03
"""Of a decision's windows, or of the changes to it."""


@dataclass(frozen=True, slots=True)
class Rule:
    anchor: Anchor
    share: float
    """Of the windows with its decision or, for a rule of a change, of those changes."""
    proof: Proof


@dataclass(frozen=True, slots=True)
class Chapter:
    decision: str
    share: float
    rules: list[Rule]
    covered: float
    covered_by_all: float
    """Of its windows: by these rules, and by all of the baseline's."""


@dataclass(frozen=True, slots=True)
class Firings:
    """The changes from one decision to another."""

    previous: str
    decision: str
    count: int
    share: float
    """Those that no rule explains or, for reversals, that undo the change of one sample before."""
    mostly: Extent | None = None


class Rulebook:
    """Its shares are measured on the baseline's held-out half."""

    def __init__(self, baseline: Baseline) -> None:
        self.baseline, self.system, self.manifest = baseline, (system := baseline.system), baseline.manifest
        if not system.decisions:
            raise InputError(f"{system.name} takes no decisions, so its baseline has no rules")
        self.windows = windows = baseline.traffic.halves(system.window)[1]
        anchors, names = baseline.anchors, system.decisions
        screen = screen_of(anchors, system.all_signals, names, system.window)
        self._holds = np.ascontiguousarray(unpack(screen(windows.windows, windows.previous))[:, : len(anchors)].T)
        claimed = np.array([names.index(anchor.decision) for anchor in anchors], np.int64)
        self._right = self._holds & (claimed[:, None] == windows.decisions)
        self._fired = windows.decisions != windows.previous
        self._uncovered = np.asarray(~self._holds.any(axis=0))

    def chapters(self) -> list[Chapter]:
        taken = np.unique(self.windows.decisions).tolist()
        room = max(2, min(MOST_OF_A_DECISION, MOST_RULES // len(taken)))
        return [self._chapter(decision, room) for decision in taken]

    def never_taken(self) -> list[str]:
        return [name for at, name in enumerate(self.system.decisions) if not (self.windows.decisions == at).any()]

    def responses(self) -> list[Response]:
        """The best of each of the kinds of change that they cover most firings of."""
        best: dict[tuple[str, str], Response] = {}
        for rule in sorted(self.baseline.responses, key=lambda rule: -rule.firing_coverage * self._firings_of(rule)):
            best.setdefault((rule.previous, rule.decision), rule)
        return list(best.values())[:MOST_RESPONSES]

    def uncovered(self) -> tuple[float, Extent | None]:
        return float(self._uncovered.mean()), self._extent(self._uncovered)

    def unexplained(self) -> tuple[int, int, list[Firings]]:
        """The firings, those that no anchor of that very change holds on, and the changes with most of those."""
        is_scoped = np.array([anchor.previous is not None for anchor in self.baseline.anchors], bool)
        left = self._fired & ~self._right[is_scoped].any(axis=0)
        return count(self._fired), count(left), self._by_change(left, MOST_CHANGES, placed=False)

    def reversals(self) -> tuple[int, list[Firings]]:
        windows, traffic = self.windows, self.baseline.traffic
        ends = windows.windows.ends
        undoes = self._fired & traffic.is_full(2)[ends] & (windows.decisions == traffic.previous[ends - 1])
        return count(undoes), self._by_change(undoes, MOST_REVERSALS, placed=True)

    def ranges(self) -> list[tuple[float, float]]:
        values = self.baseline.traffic.values
        return list(zip(values.min(axis=0).tolist(), values.max(axis=0).tolist(), strict=True))

    def _chapter(self, decision: int, room: int) -> Chapter:
        anchors, own = self.baseline.anchors, self.windows.decisions == decision
        changes = [at for at, anchor in enumerate(anchors) if anchor.kind == "changes"]
        of_changes = self._greedy(changes, own & self._fired, room // 2)
        chosen = self._greedy([at for at in range(len(anchors)) if at not in changes], own, room - len(of_changes))
        rules = [Rule(anchors[at], self._share(at, own), self._proof(at)) for at in chosen + of_changes]
        covered, by_all = (
            count(own & each.any(axis=0)) / count(own) for each in (self._right[chosen + of_changes], self._right)
        )
        return Chapter(self.system.decisions[decision], float(own.mean()), rules, covered, by_all)

    def _greedy(self, candidates: Sequence[int], wanted: Bools, room: int) -> list[int]:
        chosen, left = list[int](), wanted.copy()
        while candidates and len(chosen) < room:
            gain, best = max((count(self._right[at] & left), -at) for at in candidates)
            if not gain or (chosen and gain < LEAST_GAIN * count(wanted)):
                break
            chosen.append(-best)
            left &= ~self._right[-best]
        return chosen

    def _share(self, at: int, own: Bools) -> float:
        anchor = self.baseline.anchors[at]
        if anchor.kind == "changes":
            own = own & (self.windows.previous == self.system.decisions.index(anchor.previous))
        return count(self._right[at] & own) / count(own)

    def _proof(self, at: int) -> Proof:
        """A counter-example from the traffic comes first, since it has really happened. It needs no network."""
        anchor, system = self.baseline.anchors[at], self.system
        if len(wrong := np.flatnonzero(self._holds[at] & ~self._right[at])):
            found, names = self.windows[wrong[:1]], [signal.name for signal in system.all_signals]
            window = [dict(zip(names, sample, strict=True)) for sample in found.windows.stacked()[0].tolist()]
            before = system.decisions[found.previous[0]] if system.model and system.model.uses_previous else None
            example = CounterExample(
                before, system.decisions[found.decisions[0]], window[-anchor.condition.depth :], "traffic"
            )
            return Proof("refuted", counter_example=example)
        return self._prover.prove(anchor) if self._prover else Proof("not-applicable")

    @cached_property
    def _prover(self) -> RuleProver | None:
        try:
            return RuleProver(self.system, self.baseline)
        except NoNetworkError:
            return None

    def _firings_of(self, rule: Response) -> int:
        names, windows = self.system.decisions, self.windows
        entered = np.isin(windows.decisions, [names.index(name) for name in rule.decisions])
        return count(entered & (windows.previous == names.index(rule.previous)))

    def _by_change(self, chosen: Bools, most: int, placed: bool) -> list[Firings]:
        names, found = self.system.decisions, []
        kinds = self.windows.previous * len(names) + self.windows.decisions
        counts = np.bincount(kinds[chosen])
        for kind in np.argsort(-counts, kind="stable")[: min(most, np.count_nonzero(counts))].tolist():
            own, (previous, decision) = kinds == kind, divmod(kind, len(names))
            mostly = self._extent(own & chosen) if placed else None
            found.append(Firings(names[previous], names[decision], count(own), counts[kind] / count(own), mostly))
        return found

    def _extent(self, chosen: Bools) -> Extent | None:
        return extent_of(self.windows.windows, chosen, self.system.all_signals, self.system.relevant_columns)
