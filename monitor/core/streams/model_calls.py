"""The model's decisions on many streams at once, though each may depend on the one before."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from stlwatch.jit import kernel
from stlwatch.monitor.core.streams.model_answers import Answered, rows_of
from stlwatch.monitor.core.streams.model_failures import STANDS, ModelCaller
from stlwatch.monitor.core.streams.traffic import Traffic
from stlwatch.monitor.core.streams.watcher_state import StreamTable
from stlwatch.signals import Bools, Floats, Ints, Windows
from stlwatch.system import System

WIDE = 128
"""With fewer streams left, a model call per step costs more than guessing that each stream's decision holds."""
UNASKED = -2
MODEL_INPUT_CELLS = 1 << 18
"""Windows are copied twice on their way to the model, which is quick while they fit the processor's cache."""
LEAST_MODEL_INPUT_WINDOWS = 64


class StreamModel:
    """A system's model on its streams. Any state is a column of their table, so it is stored and moved with them."""

    def __init__(self, system: System, table: StreamTable, witness: Floats | None = None) -> None:
        """`witness` is a window that the model is known to decide."""
        self._system, self._table, self._caller = system, table, ModelCaller(system, witness)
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
        _follow(traffic.decisions, rows, answered.decisions[None, rows])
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
        table, failed = answered.decisions[None, rows], answered.failed
    else:
        table, failed = np.full((1, len(rows)), STANDS), {}
        for chosen, windows in _readable(system, traffic, rows):
            answers, reasons = caller.answer(windows, np.empty((len(windows), 0)))
            table[0, chosen] = answers.decisions
            failed |= {int(rows[chosen[at]]): reason for at, reason in reasons.items()}
    _follow(traffic.decisions, rows, table)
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
    decisions, step = traffic.decisions, 0
    if system.depth == 1 and len(counts):
        step, is_all, rows, ends = _steps_across(firsts, counts, len(system.decisions))
        for start, end in pairwise(ends.tolist()):
            previous = decisions[(own := rows[start:end]) - 1]
            decided = system.decide(traffic.values.take(own, axis=0)[:, None], previous)
            _set_unless_held(decisions, own, decided, traffic.held)
        if is_all:
            return
    rows = rows_of(firsts + step, np.maximum(0, counts - step))
    table = np.full((len(system.decisions), len(rows)), UNASKED)
    # Each round settles the rest of a run after one more previous decision, so there are no more rounds than those.
    while len(asked := np.flatnonzero((guesses := _follow(decisions, rows, table)) != UNASKED)):
        table[guesses[asked], asked] = STANDS
        for chosen, windows in _readable(system, traffic, rows[asked]):
            previous = guesses[asked[chosen]]
            table[previous, asked[chosen]] = system.decide(windows, previous)


@kernel
def _steps_across(firsts: Ints, counts: Ints, choices: int) -> tuple[int, bool, Ints, Ints]:
    """How many steps to take across the streams, whether those are all, and the rows, which `ends` cuts by step.

    All steps are taken so if they are fewer than the decisions, since guessing could take as many calls.
    """
    active = np.zeros(counts.max() + 1, np.int64)
    for count in counts:
        for step in range(count):
            active[step] += 1
    steps = len(active) - 1 if len(active) <= choices else int(np.count_nonzero(active >= WIDE))
    ends = np.zeros(steps + 1, np.int64)
    for step in range(steps):
        ends[step + 1] = ends[step] + active[step]
    rows, filled = np.empty(ends[-1], np.int64), ends.copy()
    for stream, first in enumerate(firsts):
        for step in range(min(steps, counts[stream])):
            rows[filled[step]] = first + step
            filled[step] += 1
    return steps, steps == len(active) - 1, rows, ends


@kernel
def _set_unless_held(decisions: Ints, rows: Ints, decided: Ints, held: Bools) -> None:
    for at, row in enumerate(rows):
        decisions[row] = decisions[row - 1] if held[row] else decided[at]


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
def _follow(decisions: Ints, rows: Ints, table: Ints) -> Ints:
    """Follows each run as far as `table` goes. From there on, returns the previous decision to ask the model about.

    `table` has shape (previous decision, row); one line serves a model that ignores the previous decision.
    """
    guesses = np.full(len(rows), UNASKED)
    for index, row in enumerate(rows):
        if index and rows[index - 1] == row - 1 and guesses[index - 1] != UNASKED:
            guesses[index] = guesses[index - 1]
            continue
        previous = decisions[row - 1]
        decision = table[min(previous, len(table) - 1), index]
        if decision == UNASKED:
            guesses[index] = previous
        else:
            decisions[row] = previous if decision == STANDS else decision
    return guesses
