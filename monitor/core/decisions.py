"""The model's decisions on many streams at once, though each may depend on the one before."""

import numpy as np
from numba import njit

from stlwatch.monitor.core.traffic import Traffic
from stlwatch.signals import Ints, Windows
from stlwatch.simulators.system import System

WIDE = 96
"""With fewer streams left, a model call per step costs more than trying every previous decision at once."""
STANDS = -1
MODEL_INPUT_CELLS = 1 << 22


def decide_runs(system: System, traffic: Traffic, firsts: Ints, counts: Ints) -> None:
    """Fills in `traffic.decisions` for runs of rows. The row before each run holds the decision so far."""
    decisions, step = traffic.decisions, 0
    uses_previous = system.model is not None and system.model.uses_previous
    brief = 0 < counts.max(initial=0) < len(system.decisions)
    if uses_previous and system.depth == 1 and (brief or len(counts) >= WIDE):
        order = np.argsort(-counts, kind="stable")
        firsts, counts = firsts[order], counts[order]
        step = int(counts[0 if brief else WIDE - 1])
        for offset, active in enumerate(np.searchsorted(-counts, -np.arange(step)).tolist()):
            rows = firsts[:active] + offset
            decisions[rows] = system.decide(traffic.values.take(rows, axis=0)[:, None], decisions[rows - 1])
        if brief:
            return
    left = np.maximum(0, counts - step)
    rows = np.repeat(firsts + step - (np.cumsum(left) - left), left) + np.arange(left.sum())
    if len(rows):
        _follow(
            decisions, rows, _after_each_decision(system, traffic, rows, len(system.decisions) if uses_previous else 1)
        )


def _after_each_decision(system: System, traffic: Traffic, rows: Ints, options: int) -> Ints:
    """Of shape (previous decision, row); one line serves a model that ignores the previous decision."""
    table = np.full((options, len(rows)), STANDS)
    readable = np.flatnonzero(traffic.is_full(system.depth)[rows])
    size = max(1, MODEL_INPUT_CELLS // (system.depth * traffic.values.shape[1]))
    for start in range(0, len(readable), size):
        chosen = readable[start : start + size]
        windows = Windows(traffic.values, rows[chosen], system.depth).stacked()
        for previous in range(options):
            table[previous, chosen] = system.decide(windows, np.full(len(chosen), previous))
    return table


@njit(cache=True)
def _follow(decisions: Ints, rows: Ints, table: Ints) -> None:
    for index, row in enumerate(rows):
        previous = decisions[row - 1]
        decision = table[min(previous, len(table) - 1), index]
        decisions[row] = previous if decision == STANDS else decision
