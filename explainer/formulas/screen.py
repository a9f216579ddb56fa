"""Which of many rules hold, on many windows at once.

A term compares an extreme, a signal's highest or lowest value over a lookback, with a threshold. Rules share few
extremes, so each is found once, and a table gives the rules that pass between each two of its thresholds.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from stlwatch.explainer.formulas.formula import Formula
from stlwatch.explainer.formulas.robustness import term_table
from stlwatch.explainer.formulas.verdicts import pack
from stlwatch.jit import kernel
from stlwatch.signals import Bits, Bools, Floats, Ints, Signal, Windows

ANY_PREVIOUS = -1
BLOCK_WINDOWS = 256
SHORT_LOOKBACK = 4
"""Up to this many samples, reading them all is quicker than deciding which are needed."""
EXTREME_LAYOUT = np.dtype([(name, "i8") for name in ("column", "newest", "oldest", "highest", "first", "count")])
"""Its edges and its rows of the table are the `count` from `first` on."""


class Screen:
    """Formulas, each in force after one previous decision or after any."""

    def __init__(
        self, formulas: Sequence[Formula], previous: Sequence[int], signals: Sequence[Signal], length: int
    ) -> None:
        rules = [rule for rule, formula in enumerate(formulas) for _ in formula.terms]
        terms = term_table([term for formula in formulas for term in formula.terms], signals, length).tolist()
        comparisons = defaultdict(list)
        for rule, (column, newest, oldest, once, sign, threshold) in zip(rules, terms, strict=True):
            above = sign > 0
            # So that "above" is at or past the edge, and "below" is short of it.
            edge = math.nextafter(threshold, math.inf) if above else threshold
            comparisons[column, newest, oldest, once == above or newest == oldest].append((edge, above, rule))

        extremes, edges, passing = [], list[float](), [np.zeros((0, len(formulas)), bool)]
        for extreme in sorted(comparisons, key=lambda extreme: extreme[2] - extreme[1]):
            own = sorted(comparisons[extreme])
            extremes.append((*extreme, len(edges), len(own) + 1))
            edges += [*(edge for edge, _, _ in own), math.inf]
            passing.append(np.ones((len(own) + 1, len(formulas)), bool))
            for place, (_, above, rule) in enumerate(own, 1):
                passing[-1][slice(place) if above else slice(place, None), rule] = False
        self._tables = np.array(extremes, EXTREME_LAYOUT), np.array(edges), pack(np.concatenate(passing))
        # Row p has the rules in force after p. The last row serves every decision that no rule names.
        scopes = np.array(previous, np.int64)
        after = np.arange(scopes.max(initial=ANY_PREVIOUS) + 2)[:, None]
        self._in_force = pack((scopes == after) | (scopes == ANY_PREVIOUS))

    def __call__(self, windows: Windows, previous: Ints) -> Bits:
        """Which hold on each window, as `verdicts` lays them out."""
        verdicts = self._in_force.take(np.minimum(previous, len(self._in_force) - 1), axis=0)
        _strike_out(verdicts, windows.series, windows.ends, *self._tables)
        return verdicts


def holds(formula: Formula, signals: Sequence[Signal], windows: Windows, among: Bools | None = None) -> Bools:
    """Where one formula holds, of the windows that `among` flags. Each term sees only those that passed the last."""
    terms = sorted(formula.terms, key=lambda term: term.lookback.oldest - term.lookback.newest)
    held = np.ones(len(windows), bool) if among is None else among.copy()
    _keep_holding(held, windows.series, windows.ends, term_table(terms, signals, windows.length))
    return held


@kernel(nogil=True)
def _keep_holding(held: Bools, series: Floats, ends: Ints, terms: np.ndarray) -> None:
    left = np.empty(BLOCK_WINDOWS, np.uint64)
    for start in range(0, len(ends), BLOCK_WINDOWS):
        block, count, is_any = held[start : start + BLOCK_WINDOWS], 0, False
        for at in range(len(block)):
            is_any |= block[at]
        for window in range(start, start + len(block) * is_any):
            left[np.uint64(count)] = window
            count, held[window] = count + held[window], False
        for term in terms:
            column, sign, once = np.uint64(term["column"]), term["sign"], term["once"] != 0
            newest, oldest, level, kept = term["newest"], term["oldest"], sign * term["threshold"], 0
            for place in range(count):
                end = ends[left[place]]
                # One sample that passes settles "once", and one that fails settles "historically".
                is_settled = (sign * series[np.uint64(end - newest), column] > level) == once
                for lag in range(newest + 1, oldest + 1):
                    if oldest - newest >= SHORT_LOOKBACK and is_settled:
                        break
                    is_settled |= (sign * series[np.uint64(end - lag), column] > level) == once
                left[np.uint64(kept)] = left[place]
                kept += is_settled == once
            count = kept
        for place in range(count):
            held[left[place]] = True


@kernel(nogil=True)
def _strike_out(verdicts: Bits, series: Floats, ends: Ints, extremes: np.ndarray, edges: Floats, passing: Bits) -> None:
    values, places = np.empty(BLOCK_WINDOWS), np.empty(BLOCK_WINDOWS, np.uint64)
    for start in range(0, len(ends), BLOCK_WINDOWS):
        block, held = ends[start : start + BLOCK_WINDOWS], verdicts[start : start + BLOCK_WINDOWS]
        for extreme in extremes:
            column, newest, oldest, highest = (
                extreme["column"],
                extreme["newest"],
                extreme["oldest"],
                extreme["highest"],
            )
            first, last = extreme["first"], extreme["first"] + extreme["count"] - 1
            for window, end in enumerate(block):
                values[window] = series[end - newest, column]
            if oldest - newest < SHORT_LOOKBACK:
                for lag in range(newest + 1, oldest + 1):
                    for window, end in enumerate(block):
                        value = series[end - lag, column]
                        values[window] = max(values[window], value) if highest else min(values[window], value)
            else:
                for window, end in enumerate(block):
                    # A rule that passes in the first row and the last does not read this extreme.
                    is_needed = False
                    for word in range(held.shape[1]):
                        is_needed |= held[window, word] & ~(passing[first, word] & passing[last, word]) != 0
                    reached = values[window]
                    for row in range(end - oldest, end - newest if is_needed else 0):
                        reached = max(reached, series[row, column]) if highest else min(reached, series[row, column])
                        if reached >= edges[last - 1] if highest else reached < edges[first]:
                            break
                    values[window] = reached
            # A binary search, a step at a time for the whole block, so that the processor overlaps them.
            places[:] = first
            count = extreme["count"]
            while count > 1:
                half = np.uint64(count // 2)
                for window in range(len(block)):
                    places[window] += half * np.uint64(edges[places[window] + half - np.uint64(1)] <= values[window])
                count -= count // 2
            for word in range(held.shape[1]):
                for window in range(len(block)):
                    held[window, word] &= passing[places[window], word]
