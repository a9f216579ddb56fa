"""A requirement's robustness on a series of samples.

Where a value is in doubt (a division by zero, or an unbounded operator after a gap), the formula is evaluated with
the doubt settled for it and against it. A verdict stands only if both agree.
"""

import sys
from collections.abc import Container, Iterable
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from stlwatch.monitor.core.requirements import tree
from stlwatch.monitor.core.requirements.operators import Batched, Rtamt, delayed
from stlwatch.monitor.core.requirements.tree import Join, Memory, Node, Not, Shift, Since, Window
from stlwatch.signals import Floats, Ints

TIE = sys.float_info.min
"""Stands in for a margin of zero, with the sign of the comparison's truth. So the sign is always the verdict."""
RTAMT_STEPS = 4096
"""The most steps that rtamt may spend on one operator for one event. It takes a wider one's value from the screen."""
BATCHED = Batched()


@dataclass(frozen=True, slots=True)
class Series:
    """A row per sample. Each stream's new samples follow those that it carried over."""

    lines: Floats
    """Of shape (line, row): the inputs, then each Memory's lower and upper value, then 1 if it is held."""
    places: Ints
    """Each row's place in the traffic, or -1 if it was carried over."""
    runs: Ints
    """How many samples in a row it ends, or 0 if it was carried over."""
    ages: Ints
    starts: Ints
    """Each stream's first row."""


def reported(robustness: Floats) -> Floats:
    return np.where(np.abs(robustness) == TIE, 0.0, robustness)


class Evaluation:
    def __init__(
        self, series: Series, memories: dict[Node, int], operators: Batched | Rtamt, measured: Container[int]
    ) -> None:
        """`memories` gives each Memory's first line, which is filled in. `measured` has the lines of signals."""
        self._series, self._memories, self._operators, self._measured = series, memories, operators, measured
        self._in_doubt = bool(memories)

    def robustness(self, root: Node) -> Floats:
        """Per row, of the sample `root.horizon` rows before it. NaN is unknown."""
        value = self._column(root, upper=True)
        if self._in_doubt:
            lower = self._column(root, upper=False)
            value = np.where(value < 0, value, np.where(lower > 0, lower, np.nan))
        return np.where(self._series.runs >= root.span, value, np.nan)

    def of_violations(self, node: Node, rows: Ints, monitors: Rtamt, upper: bool = True) -> Floats:
        """The same at a few rows, from monitors that are fed only the samples that those read."""
        reach = node.back + node.ahead
        steps = (reach + 1) ** (3 if isinstance(node, Since) else 2)
        if not isinstance(node, Not | Join | Window | Since) or steps > RTAMT_STEPS:
            return self._column(node, upper)[rows]
        read = np.unique(rows[:, None] - np.arange(reach + 1)) if reach else rows
        side = upper != isinstance(node, Not)
        operands = [self.of_violations(each, read - node.delay_of(each), monitors, side) for each in node.operands]
        if isinstance(node, Window):
            return monitors.window_at(node.every, node.newest, node.oldest, operands[0], read.searchsorted(rows))
        return _apply(node, operands, monitors)[read.searchsorted(rows)]

    def held_among(self, span: int, rows: Ints) -> Ints:
        """How many of the `span` samples up to each row are held."""
        so_far = np.append(0, self._series.lines[-1].cumsum()).astype(np.int64)
        return so_far[rows + 1] - so_far[rows + 1 - span]

    def _column(self, node: Node, upper: bool) -> Floats:
        side = upper != isinstance(node, Not)
        operands = (delayed(self._column(each, side), node.delay_of(each)) for each in node.operands)
        match node:
            case tree.Constant():
                return np.broadcast_to(float(node.value), len(self._series.runs))
            case tree.Reading():
                return self._series.lines[node.line]
            case tree.Calculation():
                with np.errstate(all="ignore"):
                    return node.function(*operands)
            case tree.Condition():
                return self._settled(next(operands), node.strict, upper)
            case Memory():
                return self._remembered(node, list(operands), upper)
            case Shift():
                return delayed(self._unless_held(node.operands[0], next(operands), upper), node.back)
        return _apply(node, operands, self._operators)

    def _unless_held(self, node: Node, column: Floats, upper: bool) -> Floats:
        """A step from or to a held value says nothing of the signal's real step."""
        if not self._series.lines[-1].any():
            return column
        below = list(tree.walk(node))
        if not any(isinstance(each, tree.Reading) and each.line in self._measured for each in below):
            return column
        self._in_doubt, is_number = True, not any(isinstance(each, tree.Condition) for each in below)
        doubt = np.nan if is_number else np.inf if upper else -np.inf
        return np.where(delayed(self._series.lines[-1], node.horizon) > 0, doubt, column)

    def _settled(self, margin: Floats, strict: bool, upper: bool) -> Floats:
        if not (finite := np.isfinite(margin)).all():
            self._in_doubt = True
            margin = np.where(finite, margin, np.inf if upper else -np.inf)
        return margin if margin.all() else np.where(margin == 0, -TIE if strict else TIE, margin)

    def _remembered(self, node: Node, operands: list[Floats], upper: bool) -> Floats:
        """One pass serves every stream: a row whose `held` is -inf sets the operator's value to its `found`."""
        series, line = self._series, self._series.lines[self._memories[node] + upper]
        found = operands[-1].copy()
        held = operands[0].copy() if len(operands) == 2 else np.full(len(found), np.inf)
        unbroken, unread = series.runs > series.ages, series.runs < node.span
        after_gap = ~unbroken & (unread | (series.runs == 1))
        found[unread] = -np.inf
        if upper:
            held[unread] = np.inf
            found[after_gap] = np.maximum(found, held)[after_gap]
        elif len(operands) == 2:
            held[after_gap] = -np.inf
        carried = series.places < 0
        found[carried] = line[carried]
        held[carried | (unbroken & (series.runs <= node.span))] = held[series.starts] = -np.inf
        line[:] = self._operators.ever_since(held, found)
        return line


def _apply(node: Node, operands: Iterable[Floats], operators: Batched | Rtamt) -> Floats:
    match node:
        case Join():
            return reduce(partial(operators.join, node.every), operands)
        case Not():
            return operators.negate(*operands)
        case Window():
            return operators.window(node.every, node.newest, node.oldest, *operands)
        case Since() if node.ahead:
            backwards = operators.since(node.first, node.last, *(column[::-1] for column in operands))
            return delayed(backwards[::-1], node.ahead)
    assert isinstance(node, Since)
    return operators.since(node.first, node.last, *operands)
