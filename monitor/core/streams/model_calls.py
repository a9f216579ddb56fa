"""The model's decisions on many streams at once, though each may depend on the one before."""

import math
from collections.abc import Iterator

import numpy as np

from stlwatch.jit import helper, kernel
from stlwatch.monitor.core.streams.model_answers import Answered, rows_of
from stlwatch.monitor.core.streams.model_failures import STANDS, ModelCaller
from stlwatch.monitor.core.streams.traffic import Traffic
from stlwatch.monitor.core.streams.watcher_state import StreamTable
from stlwatch.signals import Bools, Floats, Ints, Windows
from stlwatch.system import System

FEW_STREAMS = 16
AHEAD_FOR_ONE = 80
"""A call of the model costs as much as hundreds of rows, so it is also asked about rows ahead, as if each stream's
decision held. Calls and wasted rows balance at this many, over the root of the number of streams.
Few streams go to their ends."""
UNASKED = -2
MODEL_INPUT_CELLS = 1 << 18
"""Windows are copied twice on their way to the model, which is quick while they fit the processor's cache."""
LEAST_MODEL_INPUT_WINDOWS = 64


class StreamModel:
    """A system's model on its streams. Any state is a column of their table, so it is stored and moved with them."""

    def __init__(self, system: System, table: StreamTable, good_window: Floats | None = None) -> None:
        """`good_window` is a window that the model is known to decide."""
        self._system, self._table, self._caller = system, table, ModelCaller(system, good_window)
        self._column = ""
        if system.model and system.model.has_state:
            self._column = f"model-state-{system.model.state_key}"
            table.add_column(self._column, np.zeros(system.model.state_size))

    def run(self, traffic: Traffic, slots: Ints, firsts: Ints, counts: Ints) -> dict[int, str]:
        """Fills in the decisions and outputs of each stream's run of rows. The row before holds the decision so far.

        Returns the rows to reject because the model failed on them, with the reasons. If there are any, no state has
        moved on, and it must be run again without them.
        """
        if not self._column:
            return _run_without_state(self._system, traffic, firsts, counts, self._caller)
        states = self._table[self._column][slots]
        rows, answered = rows_of(firsts, counts), Answered(self._system, traffic, self._caller)
        answered.in_turn(firsts, counts, states, _block_size(self._system, traffic))
        _follow(traffic.decisions, rows, answered.decisions[rows])
        if not answered.failed:
            self._table[self._column][slots] = states
        return _first_failures(self._system, answered.failed)

    def finish(self) -> None:
        """At a recording's end. Raises the model's error if it has decided nothing."""
        self._caller.finish()


def _run_without_state(
    system: System, traffic: Traffic, firsts: Ints, counts: Ints, caller: ModelCaller
) -> dict[int, str]:
    if system.model is not None and system.model.uses_previous:
        _decide_in_turn(system, traffic, firsts, counts)
        return {}
    rows = rows_of(firsts, counts)
    if system.output_count:
        answered = Answered(system, traffic, caller)
        for start in range(0, len(rows), size := _block_size(system, traffic)):
            answered.at_once(rows[start : start + size])
        decided, failed = answered.decisions[rows], answered.failed
    else:
        decided, failed = np.full(len(rows), STANDS), {}
        for chosen, windows in _readable(system, traffic, rows):
            answers, reasons = caller.answer(windows, np.empty((len(windows), 0)))
            decided[chosen] = answers.decisions
            failed |= {int(rows[chosen[at]]): reason for at, reason in reasons.items()}
    _follow(traffic.decisions, rows, decided)
    return _first_failures(system, failed)


def _first_failures(system: System, failed: dict[int, str]) -> dict[int, str]:
    """A rejected row leaves a gap, so the model will not be given the later windows that hold it."""
    assert system.model
    kept, last = {}, -system.model.depth
    for row in sorted(failed):
        if row >= last + system.model.depth:
            kept[row], last = failed[row], row
    return kept


def _decide_in_turn(system: System, traffic: Traffic, firsts: Ints, counts: Ints) -> None:
    """In rounds. Each follows every stream as far as the answers go, and asks the model about what comes next."""
    answers = np.full((len(traffic.ages), len(system.decisions)), UNASKED, np.int16)
    rows, previous = np.empty(len(answers), np.int64), np.empty(len(answers), np.int64)
    streams = (firsts.copy(), firsts + counts, traffic.ages, traffic.held, traffic.decisions)
    size = _block_size(system, traffic)
    while asked := _follow_answers(*streams, system.depth, answers, rows, previous):
        for start in range(0, asked, size):
            own, before = rows[start : min(asked, start + size)], previous[start : min(asked, start + size)]
            answers[own, before] = system.decide(Windows(traffic.values, own, system.depth).stacked(), before)


@kernel
def _follow_answers(
    fronts: Ints,
    ends: Ints,
    ages: Ints,
    held: Bools,
    decisions: Ints,
    depth: int,
    answers: np.ndarray,
    rows: Ints,
    previous: Ints,
) -> int:
    """Moves each stream's front past the rows that it can settle. `answers` has shape (row, previous decision).

    The rows to ask about next go to `rows`, each with its `previous` decision. Returns how many there are.
    """
    unfinished = asked = 0
    for stream in range(len(fronts)):
        row = fronts[stream]
        while row < ends[stream]:
            before = decisions[row - 1]
            decision = answers[row, before] if _is_readable(ages, held, row, depth) else before
            if decision == UNASKED:
                unfinished += 1
                break
            decisions[row], row = decision, row + 1
        fronts[stream] = row
    ahead = len(ages) if unfinished < FEW_STREAMS else 1 + int(AHEAD_FOR_ONE / math.sqrt(unfinished))
    for stream in range(len(fronts)):
        before = decisions[fronts[stream] - 1]
        for row in range(fronts[stream], min(ends[stream], fronts[stream] + ahead)):
            if answers[row, before] == UNASKED and _is_readable(ages, held, row, depth):
                rows[asked], previous[asked], asked = row, before, asked + 1
    return asked


@helper
def _is_readable(ages: Ints, held: Bools, row: int, depth: int) -> bool:
    return ages[row] - ages[row - depth + 1] == depth - 1 and not held[row]


def _readable(system: System, traffic: Traffic, rows: Ints) -> Iterator[tuple[Ints, Floats]]:
    """In blocks: the positions in `rows` that take a decision, and the samples that the model reads there."""
    readable = np.flatnonzero((traffic.is_full(system.depth) & ~traffic.held)[rows])
    for start in range(0, len(readable), size := _block_size(system, traffic)):
        chosen = readable[start : start + size]
        yield chosen, Windows(traffic.values, rows[chosen], system.depth).stacked()


def _block_size(system: System, traffic: Traffic) -> int:
    depth = system.model.depth if system.model else 1
    return max(LEAST_MODEL_INPUT_WINDOWS, MODEL_INPUT_CELLS // (depth * traffic.values.shape[1]))


@kernel
def _follow(decisions: Ints, rows: Ints, decided: Ints) -> None:
    for at, row in enumerate(rows):
        decisions[row] = decisions[row - 1] if decided[at] == STANDS else decided[at]
