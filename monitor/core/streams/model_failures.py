"""Tells a sample that a user's model fails on, which is rejected, from a model that fails on all, which must stop."""

from itertools import pairwise

import numpy as np

from stlwatch.errors import ModelError
from stlwatch.signals import Floats
from stlwatch.system import Answers, System

STANDS = -1
"""In place of a decision: the one before goes on."""
PARTS = 16
"""A call that fails is cut into so many. Halves would double the calls where most samples fail."""
MOST_FAILURES_AT_START = 10_000
REASON_CHARACTERS = 500


class ModelTimeout(ModelError):
    """A call was given up. It may only have had too many windows for a slow model."""


class ModelCaller:
    """Calls a model that ignores its previous decision."""

    def __init__(self, system: System, good_window: Floats | None = None) -> None:
        """`good_window` is a window that the model is known to decide. With none, the first that it decides is one."""
        self._system = system
        self._good_window: tuple[Floats, Floats] | None = None
        if system.model and good_window is not None:
            self._good_window = good_window[None, -system.model.depth :], np.zeros((1, system.model.state_size))
        self._first_failure: ModelError | None = None
        self._failures = 0

    def answer(self, windows: Floats, state: Floats) -> tuple[Answers, dict[int, str]]:
        """Also gives, by position, why the model failed. Such a window gets STANDS, and zeros for the rest."""
        reasons: dict[int, str] = {}
        answers = self._answers(windows, state, 0, reasons)
        if reasons:
            self._check_still_works()
        return answers, reasons

    def answer_steps(self, windows: Floats, state: Floats) -> Answers | None:
        """For several steps of a model with state. None if it fails on any, so that each must be tried alone."""
        try:
            return self._answered(windows, state)
        except ModelError:
            return None

    def finish(self) -> None:
        """At a recording's end."""
        if self._first_failure and self._good_window is None:
            raise self._first_failure

    def _answers(self, windows: Floats, state: Floats, start: int, reasons: dict[int, str]) -> Answers:
        try:
            return self._answered(windows, state)
        except ModelError as error:
            if len(windows) == 1:
                if not reasons:
                    self._check_still_works()
                reasons[start] = " ".join(str(error).split())[:REASON_CHARACTERS]
                self._count(error)
                return Answers(np.array([STANDS]), np.zeros((1, self._system.output_count)), np.zeros_like(state))
            known, cuts = len(reasons), np.linspace(0, len(windows), min(PARTS, len(windows)) + 1).round().astype(int)
            parts = [self._answers(windows[a:b], state[a:b], start + a, reasons) for a, b in pairwise(cuts.tolist())]
            # If no sample is to blame, then either the fault has passed or the model cannot take batches.
            if len(reasons) == known and not isinstance(error, ModelTimeout):
                return self._call(windows, state)
            return Answers(*map(np.concatenate, zip(*parts, strict=True)))

    def _answered(self, windows: Floats, state: Floats) -> Answers:
        answers = self._call(windows, state)
        if self._good_window is None:
            self._good_window = windows[:1].copy(), state[:1].copy()
        return answers

    def _check_still_works(self) -> None:
        if self._good_window is not None:
            self._call(*self._good_window)

    def _count(self, error: ModelError) -> None:
        self._first_failure, self._failures = self._first_failure or error, self._failures + 1
        if self._failures >= MOST_FAILURES_AT_START:
            self.finish()

    def _call(self, windows: Floats, state: Floats) -> Answers:
        assert self._system.model
        raw = windows[:, :, : len(self._system.signals)]
        return self._system.model.answers(raw, np.zeros(len(windows), np.int64), state)
