"""STL's operators on columns of robustness, twice over: batched, and by rtamt's online monitors.

A result means something wherever the rows that it reads are consecutive samples of one stream.
"""

from functools import cached_property
from typing import Any

import numpy as np

from stlwatch.jit import kernel
from stlwatch.signals import Floats, Ints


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
    """rtamt's monitor of each operator, called directly: a parsed specification spends most of its time on its tree."""

    @cached_property
    def _rtamt(self) -> Any:
        # `check` needs no monitor unless it is asked for one, and this import is slow.
        from rtamt.semantics.stl.discrete_time.online import ast_visitor

        return ast_visitor

    def negate(self, column: Floats) -> Floats:
        return _fed(self._rtamt.NotOperation(), column)

    def join(self, every: bool, left: Floats, right: Floats) -> Floats:
        return _fed(self._rtamt.AndOperation() if every else self._rtamt.OrOperation(), left, right)

    def window(self, every: bool, newest: int, oldest: int, column: Floats) -> Floats:
        return _fed(self._window(every, newest, oldest), column)

    def window_at(self, every: bool, newest: int, oldest: int, column: Floats, rows: Ints) -> Floats:
        """An update reads the whole buffer, so the samples before each row go straight into that."""
        monitor, samples, values = self._window(every, newest, oldest), column.tolist(), []
        for row in rows.tolist():
            monitor.buffer.extend(samples[row - oldest : row])
            values.append(monitor.update(samples[row]))
        return np.array(values)

    def since(self, first: int, last: int, held: Floats, found: Floats) -> Floats:
        return _fed(self._rtamt.SinceTimedOperation(first, last), held, found)

    def ever_since(self, held: Floats, found: Floats) -> Floats:
        return _fed(self._rtamt.SinceOperation(), held, found)

    def _window(self, every: bool, newest: int, oldest: int) -> Any:
        return (self._rtamt.HistoricallyTimedOperation if every else self._rtamt.OnceTimedOperation)(newest, oldest)


def _fed(monitor: Any, *columns: Floats) -> Floats:
    return np.fromiter(map(monitor.update, *(column.tolist() for column in columns)), float, len(columns[0]))


@kernel(nogil=True)
def _ever_since(held: Floats, found: Floats) -> Floats:
    result, value = np.empty(len(held)), -np.inf
    for row in range(len(held)):
        result[row] = value = max(found[row], min(held[row], value))
    return result
