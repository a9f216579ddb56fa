"""The batched evaluator: robustness of terms, and which of many rules hold, on many windows at once."""

from collections.abc import Sequence

import numpy as np
from numba import njit

from stlwatch.errors import InputError
from stlwatch.explainer.anchors.formula import Formula, Term
from stlwatch.explainer.anchors.verdicts import WORD, any_rule, words_for
from stlwatch.signals import Bits, Bools, Floats, Ints, Signal, Windows

ANY_PREVIOUS = -1
TERM_LAYOUT = np.dtype(
    [
        ("column", "i8"),
        ("newest", "i8"),
        ("oldest", "i8"),
        ("once", "i8"),
        ("sign", "f8"),
        ("threshold", "f8"),
    ]
)


def column_of(name: str, signals: Sequence[Signal]) -> int:
    names = [signal.name.casefold() for signal in signals]
    if name.casefold() not in names:
        raise InputError(f'no signal is named "{name}"; there are {", ".join(s.name for s in signals)}')
    return names.index(name.casefold())


def _table(terms: Sequence[Term], signals: Sequence[Signal], length: int) -> np.ndarray:
    rows = []
    for term in terms:
        newest, oldest = term.lookback.newest, term.lookback.oldest
        if oldest >= length:
            raise InputError(f"{term} looks past a window of {length} samples; the last bound is {length - 1}")
        sign = 1.0 if term.above else -1.0
        rows.append((column_of(term.signal, signals), newest, oldest, term.once, sign, term.threshold))
    return np.array(rows, TERM_LAYOUT)


@njit(cache=True, inline="always")
def _robustness(series: Floats, end: int, term: np.void, sign_only: bool) -> float:
    column, sign = term["column"], term["sign"]
    reached, threshold = sign * series[end - term["newest"], column], sign * term["threshold"]
    for lag in range(term["newest"] + 1, term["oldest"] + 1):
        if sign_only and (reached > threshold) == term["once"]:
            break
        value = sign * series[end - lag, column]
        reached = max(reached, value) if term["once"] else min(reached, value)
    return reached - threshold


@njit(cache=True)
def _each_term(series: Floats, ends: Ints, terms: np.ndarray) -> Floats:
    result = np.empty((len(terms), len(ends)))
    for window in range(len(ends)):
        for index in range(len(terms)):
            result[index, window] = _robustness(series, ends[window], terms[index], False)
    return result


@njit(cache=True, nogil=True)
def _screen(
    series: Floats, ends: Ints, previous: Ints, terms: np.ndarray, bounds: Ints, scopes: Ints, verdicts: Bits
) -> None:
    for window in range(len(ends)):
        end = ends[window]
        for rule in scopes[min(previous[window], len(scopes) - 1)]:
            if rule < 0:
                break
            index = bounds[rule]
            while index < bounds[rule + 1] and _robustness(series, end, terms[index], True) > 0:
                index += 1
            verdicts[window, rule // WORD] |= np.uint64(index == bounds[rule + 1]) << np.uint64(rule % WORD)


def term_robustness(terms: Sequence[Term], signals: Sequence[Signal], windows: Windows) -> Floats:
    """Each term's signed distance to its threshold, of shape (term, window)."""
    return _each_term(windows.series, windows.ends, _table(terms, signals, windows.length))


def holds(formula: Formula, signals: Sequence[Signal], windows: Windows) -> Bools:
    anywhere = Screen([formula], [ANY_PREVIOUS], signals, windows.length)
    return any_rule(anywhere(windows, np.zeros(len(windows), np.int64)))


class Screen:
    """Formulas, each in force after one previous decision or after any."""

    def __init__(
        self, formulas: Sequence[Formula], previous: Sequence[int], signals: Sequence[Signal], length: int
    ) -> None:
        self._terms = _table([term for formula in formulas for term in formula.terms], signals, length)
        self._bounds = np.cumsum([0, *(len(formula.terms) for formula in formulas)])
        # Row p lists the rules in force after p. The last row serves every decision that no rule names.
        self._scopes = np.full((max(previous, default=ANY_PREVIOUS) + 2, len(formulas)), -1)
        for decision, row in enumerate(self._scopes):
            in_force = [rule for rule, scope in enumerate(previous) if scope in (decision, ANY_PREVIOUS)]
            row[: len(in_force)] = in_force

    def __call__(self, windows: Windows, previous: Ints) -> Bits:
        """Which hold on each window, as `verdicts` lays them out."""
        verdicts = np.zeros((len(windows), words_for(len(self._bounds) - 1)), np.uint64)
        _screen(windows.series, windows.ends, previous, self._terms, self._bounds, self._scopes, verdicts)
        return verdicts

    def weakest_terms(self, rule: int, windows: Windows) -> Ints:
        """Per window, which of one formula's terms has the least robustness."""
        terms = self._terms[self._bounds[rule] : self._bounds[rule + 1]]
        return _each_term(windows.series, windows.ends, terms).argmin(axis=0)
