"""The cause of a change of decision: the signals that tipped it, or the model's memory of its last decision."""

import math
from dataclasses import dataclass, field
from itertools import combinations
from typing import Literal

import numpy as np

from stlwatch.explainer.causes.question import VALUES_A_CALL, Question
from stlwatch.signals import Bools, Floats

MOST_SUBSETS = 512
"""Of one size. With more, the set is shrunk one signal at a time."""


@dataclass(frozen=True, slots=True)
class SignalChange:
    signal: str
    before: float
    now: float
    threshold: float | None
    """Where the decision tips, with the other signals at their new values. None if the old value gives it too."""
    dropped: float | None = None
    """For a model that reads several samples: the value that has just left them."""


@dataclass(frozen=True, slots=True)
class Cause:
    kind: Literal["inputs", "memory", "start"]
    """`memory`: the inputs of one sample ago give the new decision too. `start`: no decision was taken then."""
    chatter: bool = False
    """The memory only undid the change of one sample ago."""
    signals: list[SignalChange] = field(default_factory=list)
    """The fewest whose change is enough."""


def find_cause(question: Question, earlier: Floats, chatter: bool | None) -> Cause:
    """`earlier` is what the model read one sample before. `chatter` is the engine's finding, where it made one."""
    if question.decide(earlier[None])[0] == question.decision:
        if chatter is None:
            undone = question.system.decide(earlier[None], np.array([question.decision]))[0]
            chatter = bool(undone == question.previous)
        return Cause("memory", chatter)
    columns = np.flatnonzero(_fewest_signals(question, earlier))
    before = earlier[-1, columns]
    needed = question.decide_with(columns, before) != question.decision
    thresholds = np.full(len(columns), np.nan)
    thresholds[needed] = question.nearest_change(columns[needed], before[needed])[0]
    changes = [
        SignalChange(
            signal=question.system.signals[column].name,
            before=float(earlier[-1, column]),
            now=float(question.window[-1, column]),
            threshold=None if math.isnan(threshold) else threshold,
            dropped=float(earlier[0, column]) if len(earlier) > 1 else None,
        )
        for column, threshold in zip(columns.tolist(), thresholds.tolist(), strict=True)
    ]
    return Cause("inputs", signals=changes)


def _fewest_signals(question: Question, earlier: Floats) -> Bools:
    """Among sets of one size, that with the most signals that the decision cannot do without."""
    width = earlier.shape[1]
    moved = (earlier != question.window).any(axis=0) & np.isin(np.arange(width), question.system.relevant_columns)

    def enough(sets: Bools) -> Bools:
        parts = np.array_split(sets, 1 + len(sets) * earlier.size // VALUES_A_CALL)
        decided = [question.decide(np.where(part[:, None], question.window, earlier)) for part in parts]
        return np.concatenate(decided) == question.decision

    each = np.eye(width, dtype=bool)
    needed = moved & ~enough(~each)
    for size in range(1, int(moved.sum())):
        if math.comb(int(moved.sum()), size) > MOST_SUBSETS:
            for column in np.flatnonzero(moved):
                moved[column] = not enough((moved & ~each[column])[None])[0]
            break
        sets = each[list(combinations(np.flatnonzero(moved), size))].max(axis=1)
        if len(sets := sets[enough(sets)]):
            return sets[(sets & needed).sum(axis=1).argmax()]
    return moved
