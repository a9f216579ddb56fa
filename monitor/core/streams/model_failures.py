"""Tells a sample that a user's model fails on, which is rejected, from a model that fails on all, which must stop."""

import numpy as np

from stlwatch.errors import ModelError
from stlwatch.signals import Floats, Ints
from stlwatch.system import System

STANDS = -1
"""In place of a decision: the one before goes on."""
PARTS = 16
"""A call that fails is cut into so many. Halves would double the calls where most samples fail."""
MOST_FAILURES_AT_START = 10_000
REASON_CHARACTERS = 500


class ModelCaller:
    """Calls a model that ignores its previous decision."""

    def __init__(self, system: System, witness: Floats | None = None) -> None:
        """`witness` is a window that the model is known to decide. With none, the first that it decides is one."""
        self._system, self._witness = system, witness
        self._first_failure: ModelError | None = None
        self._failures = 0

    def decide(self, windows: Floats) -> tuple[Ints, dict[int, str]]:
        """Each window's decision, or STANDS; and, by position, why the model failed."""
        decisions, reasons = np.full(len(windows), STANDS), dict[int, str]()
        self._fill(windows, np.arange(len(windows)), decisions, reasons)
        if reasons:
            self._check_still_works()
        return decisions, reasons

    def finish(self) -> None:
        """At a recording's end."""
        if self._first_failure and self._witness is None:
            raise self._first_failure

    def _fill(self, windows: Floats, chosen: Ints, decisions: Ints, reasons: dict[int, str]) -> None:
        own = windows[chosen[0] : chosen[-1] + 1]
        try:
            decisions[chosen] = self._call(own)
        except ModelError as error:
            if len(chosen) == 1:
                if not reasons:
                    self._check_still_works()
                reasons[int(chosen[0])] = " ".join(str(error).split())[:REASON_CHARACTERS]
                self._count(error)
                return
            known = len(reasons)
            for part in np.array_split(chosen, min(PARTS, len(chosen))):
                self._fill(windows, part, decisions, reasons)
            if len(reasons) == known:
                # No sample is to blame. Unless the fault has passed, the model cannot take batches.
                self._call(own)
        else:
            if self._witness is None:
                self._witness = own[0].copy()

    def _check_still_works(self) -> None:
        if self._witness is not None:
            self._call(self._witness[None])

    def _count(self, error: ModelError) -> None:
        self._first_failure, self._failures = self._first_failure or error, self._failures + 1
        if self._failures >= MOST_FAILURES_AT_START:
            self.finish()

    def _call(self, windows: Floats) -> Ints:
        return self._system.decide(windows, np.zeros(len(windows), np.int64))
