"""Proofs that a rule gives its decision on every window, or a window on which it does not.

The terms that bound single samples make a box. A proof covers the whole box, and so every window of the rule. The
other terms can only shrink it: a counter-example counts only if it meets them too.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Literal

import numpy as np

from stlwatch.errors import InputError
from stlwatch.explainer.anchors.population import Population
from stlwatch.explainer.formulas.formula import Formula, Term
from stlwatch.explainer.formulas.robustness import column_of
from stlwatch.explainer.formulas.screen import holds
from stlwatch.networks.policy import Branch
from stlwatch.networks.verifier import DEFAULT_BUDGET, Polytopes, Verdict, Verifier
from stlwatch.signals import LARGEST_VALUE, Floats, Ints, Windows
from stlwatch.system import System

QUICK_BUDGET = 200
"""Every network gets this many boxes first, so that a hard proof does not hold up an easy counter-example."""
CANDIDATE_VALUES = 200_000
ROUND_DIGITS = 4


@dataclass(frozen=True, slots=True)
class CounterExample:
    """A window that meets the whole rule, and on which the model, run again, decides otherwise."""

    previous: str | None
    """None if the model ignores it."""
    decision: str
    window: list[dict[str, float]]
    """Oldest sample first."""
    source: Literal["traffic", "search"]
    """One from the search is a possible input, but the system may never reach it."""


@dataclass(frozen=True, slots=True)
class Proof:
    status: Literal["proved", "refuted", "unknown", "not-applicable"]
    reason: str = ""
    """Why it is neither proved nor refuted."""
    ignored: list[str] = field(default_factory=list)
    """Terms that a proof did without."""
    counter_example: CounterExample | None = None


class Prover:
    def __init__(
        self, subject: System, branches: Sequence[Branch], length: int, traffic: Sequence[Population] = ()
    ) -> None:
        """`length` is the window's. Counter-examples are sought in `traffic` first, since those really happen."""
        self._subject, self._branches, self._length, self._traffic = subject, branches, length, traffic
        self._verifier = cache(lambda at: Verifier(branches[at].network()))

    def prove(
        self, formula: Formula, decision: int, previous: int | None = None, budget: int = DEFAULT_BUDGET
    ) -> Proof:
        if formula.depth > self._length:
            raise InputError(f"the rule looks back {formula.depth - 1} samples; the last bound is {self._length - 1}")
        boxes = dict(self._boxes(formula, previous))
        if not boxes:
            return Proof("not-applicable", "its terms contradict each other, so no window meets it")
        if found := self._in_traffic(formula, decision, previous):
            return Proof("refuted", counter_example=found)
        read = {column for at in boxes for _, column in self._branches[at].inputs} | {
            *range(len(self._subject.signals))
        }
        ignored = [str(term) for term in formula.terms if not _bounds_samples(term) or self._column(term) not in read]

        for effort in (min(budget, QUICK_BUDGET), budget):
            unconfirmed = False
            for at, box in list(boxes.items()):
                lags, columns = np.array(self._branches[at].inputs).T
                answers = self._verifier(at).search(
                    Polytopes.of(*box[:, -1 - lags, columns]), decision, "loses", effort
                )
                if answers.verdicts[0] == Verdict.PROVED:
                    del boxes[at]
                elif answers.verdicts[0] == Verdict.WITNESS:
                    windows = self._windows_near(
                        self._modest(answers.witnesses[0], at, box, decision), at, box, formula
                    )
                    before = previous if self._branches[at].previous is None else self._branches[at].previous
                    if found := self._first_wrong(
                        windows, formula, decision, np.full(len(windows), before or 0), "search"
                    ):
                        return Proof("refuted", counter_example=found)
                    unconfirmed = True
                elif effort == budget:
                    return Proof("unknown", f"{budget:,} boxes did not settle it, or it turns on a tie")
            if unconfirmed:
                rest = f"a window that also meets {' and '.join(ignored)}" if ignored else "more than a tie"
                return Proof("unknown", f"another decision is taken within its box, but the search did not find {rest}")
        return Proof("proved", ignored=ignored)

    def _modest(self, witness: Floats, at: int, box: Floats, decision: int) -> Floats:
        """Where nothing limits an input, the search finds absurd values first. Smaller boxes may hold a witness too."""
        verifier, (lags, columns) = self._verifier(at), np.array(self._branches[at].inputs).T
        ends, network = box[:, -1 - lags, columns], verifier.network
        centre, radius = network.input_mean.clip(*ends), np.abs(network.input_range)
        while (np.abs(witness - centre) > radius).any():
            near = Polytopes.of(*np.array([centre - radius, centre + radius]).clip(*ends))
            if (found := verifier.search(near, decision, "loses", QUICK_BUDGET)).verdicts[0] == Verdict.WITNESS:
                return found.witnesses[0]
            radius = radius * 4
        return witness

    def _column(self, term: Term) -> int:
        return column_of(term.signal, self._subject.all_signals)

    def _boxes(self, formula: Formula, previous: int | None) -> Iterator[tuple[int, Floats]]:
        """Each branch that may decide, with the least and greatest values that it may see: (2, time, signal)."""
        whole = np.full((2, self._length, len(self._subject.all_signals)), LARGEST_VALUE) * [[[-1]], [[1]]]
        for term in formula.terms:
            column = self._column(term)
            if _bounds_samples(term):
                _tighten(whole, (-1 - np.arange(term.lookback.newest, term.lookback.oldest + 1), column), term)
        for at, branch in enumerate(self._branches):
            box = whole.copy()
            for column, (low, high) in branch.ranges.items():
                box[:, -1, column] = max(low, box[0, -1, column]), min(high, box[1, -1, column])
            if (previous is None or branch.previous in (None, previous)) and (box[0] <= box[1]).all():
                yield at, box

    def _in_traffic(self, formula: Formula, decision: int, previous: int | None) -> CounterExample | None:
        for part in self._traffic:
            other = part[(part.decisions != decision) & ((part.previous == previous) | (previous is None))]
            wrong = other[np.flatnonzero(holds(formula, self._subject.all_signals, other.windows))[:100]]
            if found := self._first_wrong(wrong.windows.stacked(), formula, decision, wrong.previous, "traffic"):
                return found
        return None

    def _windows_near(self, witness: Floats, at: int, box: Floats, formula: Formula) -> Floats:
        """Windows in the box, near the witness and far, that may meet the other terms too. Round ones first."""
        rng, network = np.random.default_rng(0), self._verifier(at).network
        (lags, columns), count = np.array(self._branches[at].inputs).T, max(64, CANDIDATE_VALUES // box[0].size)
        reach = np.array([network.input_low, network.input_high]).clip(*box[:, -1 - lags, columns])
        pull = np.append(np.zeros(16), np.geomspace(1e-5, 1, count - 16))[:, None]
        inputs = witness + pull * (rng.uniform(reach[0], reach[1], (count, len(witness))) - witness)
        # Samples that the network does not read repeat one that it does.
        windows = np.zeros((count, *box.shape[1:]))
        windows[:, :, columns] = inputs[:, None]
        windows[:, -1 - lags, columns] = inputs
        boxes = np.repeat(box[:, None], count, axis=1)
        for term in formula.terms:
            if not _bounds_samples(term):
                lag = rng.integers(term.lookback.newest, term.lookback.oldest + 1, count)
                _tighten(boxes, (np.arange(count), -1 - lag, self._column(term)), term)
        # Thresholds are strict, so a value must stand back from one before it is rounded.
        inset = (np.abs(boxes) + 1e-3) * 10.0 ** (1 - ROUND_DIGITS)
        raw, inner = (
            windows.clip(*ends)[:, :, : len(self._subject.signals)]
            for ends in (boxes, (boxes[0] + inset[0], boxes[1] - inset[1]))
        )
        distinct, places = np.unique(inner, return_inverse=True)
        rounded = np.array([float(f"{value:.{ROUND_DIGITS}g}") for value in distinct.tolist()])[places]
        return self._subject.with_derived(np.concatenate([rounded.reshape(raw.shape), raw]))

    def _first_wrong(
        self, windows: Floats, formula: Formula, decision: int, previous: Ints, source: Literal["traffic", "search"]
    ) -> CounterExample | None:
        subject = self._subject
        met = np.flatnonzero(
            holds(formula, subject.all_signals, Windows.of(windows)) & np.isfinite(windows).all(axis=(1, 2))
        )
        if not len(met) or ((decided := subject.decide(windows[met], previous[met])) == decision).all():
            return None
        first, names = (decided != decision).argmax(), [signal.name for signal in subject.all_signals]
        samples = windows[met[first], -max(formula.depth, subject.depth) :] + 0.0
        before = None if self._branches[0].previous is None else subject.decisions[previous[met[first]]]
        window = [dict(zip(names, sample, strict=True)) for sample in samples.tolist()]
        return CounterExample(before, subject.decisions[decided[first]], window, source)


def _bounds_samples(term: Term) -> bool:
    """False for `once` over several samples, which leaves each of them free."""
    return not term.once or term.lookback.newest == term.lookback.oldest


def _tighten(box: Floats, place: tuple[Ints | int, ...], term: Term) -> None:
    if term.above:
        box[0][place] = np.maximum(box[0][place], math.nextafter(term.threshold, math.inf))
    else:
        box[1][place] = np.minimum(box[1][place], math.nextafter(term.threshold, -math.inf))
