"""The model's decisions on many streams at once, though each may depend on the one before."""

from collections.abc import Iterator

import numpy as np
from numba import njit

from stlwatch.monitor.core.streams.model_failures import STANDS, ModelCaller
from stlwatch.monitor.core.streams.traffic import Traffic
from stlwatch.signals import Floats, Ints, Windows
from stlwatch.system import System

WIDE = 128
"""With fewer streams left, a model call per step costs more than guessing that each stream's decision holds."""
UNASKED = -2
MODEL_INPUT_CELLS = 1 << 18
"""Windows are copied twice on their way to the model, which is quick while they fit the processor's cache."""
LEAST_MODEL_INPUT_WINDOWS = 64


def decide_runs(
    system: System, traffic: Traffic, firsts: Ints, counts: Ints, model_caller: ModelCaller
) -> dict[int, str]:
    """Fills in `traffic.decisions` for runs of rows. The row before each run holds the decision so far.

    Returns the rows to reject because the model failed on them, with the reasons.
    """
    if system.model is not None and system.model.uses_previous:
        _decide_in_turn(system, traffic, firsts, counts)
        return {}
    rows = _rows_of(firsts, counts)
    table, failed, last = np.full((1, len(rows)), STANDS), {}, -system.depth
    for chosen, windows in _readable(system, traffic, rows):
        table[0, chosen], reasons = model_caller.decide(windows)
        for at, reason in reasons.items():
            # A rejected row leaves a gap, so the model is never given the windows that hold it.
            if (row := int(rows[chosen[at]])) >= last + system.depth:
                failed[row], last = reason, row
    _follow(traffic.decisions, rows, table)
    return failed


def _decide_in_turn(system: System, traffic: Traffic, firsts: Ints, counts: Ints) -> None:
    decisions, step = traffic.decisions, 0
    brief = 0 < counts.max(initial=0) < len(system.decisions)
    if system.depth == 1 and (brief or len(counts) >= WIDE):
        order = np.argsort(-counts, kind="stable")
        firsts, counts = firsts[order], counts[order]
        step = int(counts[0 if brief else WIDE - 1])
        for offset, active in enumerate(np.searchsorted(-counts, -np.arange(step)).tolist()):
            rows = firsts[:active] + offset
            decisions[rows] = system.decide(traffic.values.take(rows, axis=0)[:, None], decisions[rows - 1])
        if brief:
            return
    rows = _rows_of(firsts + step, np.maximum(0, counts - step))
    table = np.full((len(system.decisions), len(rows)), UNASKED)
    # Each round settles the rest of a run after one more previous decision, so there are no more rounds than those.
    while len(asked := np.flatnonzero((guesses := _follow(decisions, rows, table)) != UNASKED)):
        table[guesses[asked], asked] = STANDS
        for chosen, windows in _readable(system, traffic, rows[asked]):
            previous = guesses[asked[chosen]]
            table[previous, asked[chosen]] = system.decide(windows, previous)


def _rows_of(firsts: Ints, counts: Ints) -> Ints:
    return np.repeat(firsts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())


def _readable(system: System, traffic: Traffic, rows: Ints) -> Iterator[tuple[Ints, Floats]]:
    """In blocks: the positions in `rows` that have all the samples that the model reads, and those samples."""
    readable = np.flatnonzero(traffic.is_full(system.depth)[rows])
    size = max(LEAST_MODEL_INPUT_WINDOWS, MODEL_INPUT_CELLS // (system.depth * traffic.values.shape[1]))
    for start in range(0, len(readable), size):
        chosen = readable[start : start + size]
        yield chosen, Windows(traffic.values, rows[chosen], system.depth).stacked()


@njit(cache=True)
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
