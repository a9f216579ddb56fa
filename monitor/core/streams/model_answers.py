"""Runs a model that has continuous outputs or a state. It runs on every sample, held ones too."""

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
        samples = np.maximum(rows[:, None] + self._lags, self._starts[rows, None]) if self._lags[0] else rows[:, None]
        state = np.empty((len(rows), 0)) if state is None else state
        answers, reasons = self._caller.answer(self._traffic.values.take(samples, axis=0), state)
        self._decided[rows], self._outputs[rows] = answers.decisions, answers.outputs
        for at, reason in reasons.items():
            if self._traffic.held[row := int(rows[at])]:
                # No record is there to reject, so the outputs are held like the rest, and the state waits.
                self._outputs[row], answers.state[at] = self._outputs[row - 1], state[at]
            else:
                self.failed[row] = reason
        return answers.state * self._is_full[rows, None] if self._lags[0] else answers.state

    def in_turn(self, firsts: Ints, counts: Ints, states: Floats) -> None:
        """Moves each stream's state on over its run of rows, with one call for each step of all streams."""
        order = np.argsort(-counts, kind="stable")
        firsts, counts, own = firsts[order], counts[order], states[order]
        for offset, active in enumerate(np.searchsorted(-counts, -np.arange(counts.max(initial=0))).tolist()):
            rows = firsts[:active] + offset
            own[:active] = self.at_once(rows, own[:active] * self._continues[rows, None])
        states[order] = own
