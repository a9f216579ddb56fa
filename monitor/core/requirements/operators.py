"""STL's operators on columns of robustness, twice over: batched, and by rtamt's online monitors.

A result means something wherever the rows that it reads are consecutive samples of one stream.
"""

from typing import Any

import numpy as np
from numba import njit

from stlwatch.signals import Floats


def delayed(column: Floats, steps: int) -> Floats:
    if not steps:
        return column
    later = np.zeros_like(column)
    later[steps:] = column[:-steps]
    return later


class Batched:
    def negate(self, column: Floats) -> Floats:
        return -column

    def join(self, every: bool, left: Floats, right: Floats) -> Floats:
        return np.minimum(left, right) if every else np.maximum(left, right)

    def window(self, every: bool, newest: int, oldest: int, column: Floats) -> Floats:
        width, covered = oldest - newest + 1, 1
        while covered < width:
            stride = min(covered, width - covered)
            column, covered = self.join(every, column, delayed(column, stride)), covered + stride
        return delayed(column, newest)

    def since(self, first: int, last: int, held: Floats, found: Floats) -> Floats:
        """The unbounded operator, and a `found` within the bounds. Its time hardly grows with them."""
        recent = np.minimum(self.window(False, 0, last - first, found), self.ever_since(held, found))
        return np.minimum(delayed(recent, first), self.window(True, 0, first - 1, held)) if first else recent

    def ever_since(self, held: Floats, found: Floats) -> Floats:
        return _ever_since(np.ascontiguousarray(held), np.ascontiguousarray(found))


class Rtamt:
    """A monitor per operator, on text made here, so that rtamt meets no repeated term, arithmetic or user's name."""

    def __init__(self) -> None:
        self._monitors: dict[str, Any] = {}

    def negate(self, column: Floats) -> Floats:
        return self._run("not v0", column)

    def join(self, every: bool, left: Floats, right: Floats) -> Floats:
        return self._run("v0 and v1" if every else "v0 or v1", left, right)

    def window(self, every: bool, newest: int, oldest: int, column: Floats) -> Floats:
        return self._run(f"{'historically' if every else 'once'}[{newest},{oldest}] v0", column)

    def since(self, first: int, last: int, held: Floats, found: Floats) -> Floats:
        return self._run(f"v0 since[{first},{last}] v1", held, found)

    def ever_since(self, held: Floats, found: Floats) -> Floats:
        return self._run("v0 since v1", held, found)

    def _run(self, text: str, *columns: Floats) -> Floats:
        names = [f"v{index}" for index in range(len(columns))]
        if text not in self._monitors:
            self._monitors[text] = _monitor(text, names)
        update = self._monitors[text].update
        pairs = ([(name, value) for value in column.tolist()] for name, column in zip(names, columns, strict=True))
        return np.fromiter(map(update, range(len(columns[0])), zip(*pairs, strict=True)), float, len(columns[0]))


def _monitor(text: str, names: list[str]) -> Any:
    # `check` needs no monitor unless it is asked for one, and this import is slow.
    import rtamt

    monitor = rtamt.StlDiscreteTimeOnlineSpecification()
    for name in names:
        monitor.declare_var(name, "float")
    monitor.spec = text
    monitor.parse()
    return monitor


@njit(cache=True, nogil=True)
def _ever_since(held: Floats, found: Floats) -> Floats:
    result, value = np.empty(len(held)), -np.inf
    for row in range(len(held)):
        result[row] = value = max(found[row], min(held[row], value))
    return result
