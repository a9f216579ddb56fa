"""Runs a model that has continuous outputs or a state. It runs on every sample, held ones too."""

from itertools import pairwise

import numpy as np

from stlwatch.monitor.core.streams.model_failures import STANDS, ModelCaller
from stlwatch.monitor.core.streams.traffic import Traffic
from stlwatch.signals import Floats, Ints
from stlwatch.system import System


class Answered:
    """Writes the model's outputs into some traffic, and gathers its decisions and failures.

    Until a stream has all the samples that the model reads, its first one stands in for the earlier ones. That keeps
    the outputs plausible for the drift watcher, but they take no decision and leave no state.
    """

    def __init__(self, system: System, traffic: Traffic, caller: ModelCaller) -> None:
        assert system.model
        self._traffic, self._caller = traffic, caller
        self._outputs = traffic.values[:, len(system.measured) : len(system.signals)]
        self._lags = np.arange(1 - system.model.depth, 1)
        self._continues, self._is_full = traffic.is_full(2), traffic.is_full(system.model.depth)
        self._starts = np.maximum.accumulate(np.where(self._continues, 0, np.arange(len(traffic))))
        self._decided = np.full(len(traffic), STANDS)
        self.failed: dict[int, str] = {}

    @property
    def decisions(self) -> Ints:
        """Per row of the traffic, or STANDS."""
        return np.where(self._is_full & ~self._traffic.held, self._decided, STANDS)

    def at_once(self, rows: Ints, state: Floats | None = None) -> Floats:
        """Returns the state after each row."""
        state = np.empty((len(rows), 0)) if state is None else state
        answers, reasons = self._caller.answer(self._windows(rows), state)
        self._decided[rows], self._outputs[rows] = answers.decisions, answers.outputs
        for at, reason in reasons.items():
            if self._traffic.held[row := int(rows[at])]:
                # No record is there to reject, so the outputs are held like the rest, and the state waits.
                self._outputs[row], answers.state[at] = self._outputs[row - 1], state[at]
            else:
                self.failed[row] = reason
        return answers.state * self._is_full[rows, None]

    def in_turn(self, firsts: Ints, counts: Ints, states: Floats, block: int) -> None:
        """Moves each stream's state on over its run of rows. A call has at most `block` rows, or else one step."""
        order = np.argsort(-counts, kind="stable")
        firsts, counts, own = firsts[order], counts[order], states[order]
        for start, stop in pairwise(self._breaks(firsts, counts)):
            active = int(np.count_nonzero(counts > start))
            state = own[:active] * self._continues[firsts[:active] + start, None]
            for offset in range(start, stop, most := max(1, block // active)):
                state = self._steps(firsts[:active] + np.arange(offset, min(stop, offset + most))[:, None], state)
            own[:active] = state
        states[order] = own

    def _breaks(self, firsts: Ints, counts: Ints) -> list[int]:
        """The steps at which some stream's run ends or its state starts afresh. Between them, steps share a call."""
        rows = rows_of(firsts, counts)
        offsets = rows - firsts.repeat(counts)
        afresh = offsets[~self._continues[rows]], offsets[~self._is_full[rows]] + 1
        return np.unique(np.concatenate([[0], counts, *afresh])).tolist()

    def _steps(self, rows: Ints, state: Floats) -> Floats:
        """`rows` is (step, stream)."""
        if len(rows) > 1 and (answers := self._caller.answer_steps(self._windows(flat := rows.ravel()), state)):
            self._decided[flat], self._outputs[flat] = answers.decisions, answers.outputs
            return answers.state * self._is_full[rows[-1], None]
        for step in rows:
            state = self.at_once(step, state)
        return state

    def _windows(self, rows: Ints) -> Floats:
        return self._traffic.values.take(np.maximum(rows[:, None] + self._lags, self._starts[rows, None]), axis=0)


def rows_of(firsts: Ints, counts: Ints) -> Ints:
    return np.repeat(firsts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
