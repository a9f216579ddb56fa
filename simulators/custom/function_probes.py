"""Tries a Python function on made-up rows, to see what it gives and whether the same row always gets the same."""

import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

import numpy as np

from stlwatch.errors import ModelError
from stlwatch.networks.agreement import agreeing_rows
from stlwatch.signals import Floats
from stlwatch.simulators.custom.predictor import Run

BOUNDARIES = 3
HALVINGS = 20
REPEATS = 100
MOST_SECONDS = 0.5
"""For the calls on single rows, so that a slow model does not hold up the start."""
UNSTEADY = (
    "it gave two results for the same row, so it is random or depends on earlier calls; take the likeliest action "
    "and not a drawn one, turn dropout off, and keep any memory in a state, as in f(state, rows) -> (state, outputs)"
)
MIXED = (
    "its result for a row depends on the rows that it was given before or with it, which may be of other streams; "
    'for the earlier samples of a stream, use input = "time,signal" or a state'
)


class ShapeError(ValueError):
    """The function's result has the wrong form, whichever rows it is given."""


@contextmanager
def quietly() -> Iterator[None]:
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        yield


def probe_function(run: Run, blocks: list[list[Floats]]) -> list[np.ndarray]:
    """Its outputs for those blocks of rows that it takes. Raises ValueError if they are not steady.

    A function may refuse made-up rows. Real ones will then tell whether it works.
    """
    with quietly():
        # A latch would be set by some row of the first block, and then look steady.
        before = _tried(run, first := [rows[:1] for rows in blocks[0]])
        tried = [(inputs, output) for inputs in blocks if (output := _tried(run, inputs)) is not None]
        for inputs, output in tried:
            _expect(run, inputs, output)
        if before is not None:
            _expect(run, first, before)
        deadline = time.process_time() + MOST_SECONDS
        for _ in _single_rows(run, tried):
            if time.process_time() > deadline:
                break
        for inputs, output in tried:
            fewer = slice(len(output) // 2, 0, -1)
            found = _tried(run, [rows[fewer] for rows in inputs])
            # One row may lie on a boundary, where the order of a sum decides.
            if found is not None and (~agreeing_rows(found, output[fewer])).sum() > 1:
                raise ValueError(MIXED)
    if len({output.shape[1] for _, output in tried}) > 1:
        raise ValueError("it gave more values for some rows than for others")
    return [output for _, output in tried]


def _tried(run: Run, inputs: list[Floats]) -> np.ndarray | None:
    try:
        # Copies, since a function may change its argument, or return the same buffer on each call.
        return run([rows.copy() for rows in inputs]).copy()
    except ShapeError:
        raise
    except (ModelError, ValueError):
        return None


def _expect(run: Run, inputs: list[Floats], expected: np.ndarray) -> None:
    found = _tried(run, inputs)
    if found is not None and not agreeing_rows(found, expected, tolerance=1e-6).all():
        raise ValueError(UNSTEADY)


def _single_rows(run: Run, tried: list[tuple[list[Floats], np.ndarray]]) -> Iterator[None]:
    """Yields between calls. It goes to where the output changes, since hysteresis and slight noise show only there."""
    for inputs, output in tried:
        changes = np.flatnonzero(~agreeing_rows(output[1:], output[:-1]))[:BOUNDARIES]
        for before, after in ((at, at + 1) for at in changes.tolist()):
            yield from _approach(run, [rows[[before]] for rows in inputs], [rows[[after]] for rows in inputs])
    for inputs, _ in tried[:1]:
        # A policy that explores may stray on few calls.
        few = [rows[:2] for rows in inputs]
        for first, again in pairwise(_tried(run, few) for _ in range(REPEATS)):
            if first is not None and again is not None and not agreeing_rows(again, first, tolerance=1e-6).all():
                raise ValueError(UNSTEADY)
            yield


def _approach(run: Run, low: list[Floats], high: list[Floats]) -> Iterator[None]:
    """Halves the way between two rows, and comes to each midpoint from both sides."""
    for _ in range(HALVINGS):
        middle = [(one + other) / 2 for one, other in zip(low, high, strict=True)]
        at_low, at_middle, at_high = (_tried(run, row) for row in (low, middle, high))
        if at_low is None or at_middle is None or at_high is None:
            return
        _expect(run, middle, at_middle)
        yield
        if agreeing_rows(at_middle, at_low).all():
            low = middle
        elif agreeing_rows(at_middle, at_high).all():
            high = middle
        else:
            return
