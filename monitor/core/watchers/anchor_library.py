"""A set of anchors under watch: which hold on each window, and how often each has been right."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from stlwatch.explainer.anchors.anchor import Anchor, scope_of, screen_of
from stlwatch.explainer.formulas.verdicts import WORD, first_rule, pack, tally_rules, words_for
from stlwatch.monitor.core.settings import Evaluator
from stlwatch.monitor.core.watchers.rtamt_monitors import RtamtMonitor, screen_with_rtamt
from stlwatch.signals import Bits, Ints, Windows
from stlwatch.system import System

MOST_PROVISIONAL = WORD
"""So a library that grows by `put` keeps its verdicts in one word."""


class Library:
    """Bit i of a verdict stands for `anchors[i]`."""

    def __init__(self, system: System, anchors: Sequence[Anchor] = (), evaluator: Evaluator = "batched") -> None:
        self.system, self.evaluator = system, evaluator
        self.reset(anchors)

    def reset(self, anchors: Sequence[Anchor]) -> None:
        self.anchors = list(anchors)
        vars(self).pop("monitors", None)
        self.tallies = np.zeros((2, WORD * words_for(len(anchors))), np.int64)
        """Per anchor, the live windows that it held on with another decision, and with its own."""
        self._compile()

    def __len__(self) -> int:
        return len(self.anchors)

    @cached_property
    def monitors(self) -> list[RtamtMonitor]:
        return [RtamtMonitor(anchor.condition, self.system.all_signals) for anchor in self.anchors]

    def put(self, index: int, anchor: Anchor) -> None:
        """In place of the anchor at `index`, or after the last."""
        self.monitors[index : index + 1] = [RtamtMonitor(anchor.condition, self.system.all_signals)]
        self.anchors[index : index + 1] = [anchor]
        self.tallies[:, index] = 0
        self._compile()

    def verdicts(self, windows: Windows, previous: Ints) -> Bits:
        if self.evaluator == "batched":
            return self.screen(windows, previous)
        scopes = [scope_of(anchor.previous, self.system.decisions) for anchor in self.anchors]
        return screen_with_rtamt(self.monitors, scopes, windows, previous)

    def right(self, verdicts: Bits, decisions: Ints) -> Bits:
        """The anchors that hold and name the decision that was taken."""
        return verdicts & self._of_decision.take(decisions, axis=0)

    def cited(self, verdicts: Bits, decisions: Ints) -> Ints:
        """The broadest right anchor that names the previous decision, or -1. Any other may be poor at a change."""
        return first_rule(self.right(verdicts, decisions) & self._scoped)

    def count(self, verdicts: Bits, decisions: Ints) -> None:
        tally_rules(verdicts, decisions, self._of_decision, self.tallies)

    def _compile(self) -> None:
        system = self.system
        self.screen = screen_of(self.anchors, system.all_signals, system.decisions, system.window)
        decisions = np.array([system.decisions.index(anchor.decision) for anchor in self.anchors], np.int64)
        self._scoped = pack(np.array([anchor.previous is not None for anchor in self.anchors], bool))
        self._of_decision = pack(decisions == np.arange(max(1, len(system.decisions)))[:, None])
