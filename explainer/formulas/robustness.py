"""The robustness of terms, on many windows at once."""

from collections.abc import Sequence

import numpy as np

from stlwatch.errors import InputError
from stlwatch.explainer.formulas.formula import Term
from stlwatch.jit import kernel
from stlwatch.signals import Floats, Ints, Signal, Windows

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


def term_table(terms: Sequence[Term], signals: Sequence[Signal], length: int) -> np.ndarray:
    rows = []
    for term in terms:
        newest, oldest = term.lookback.newest, term.lookback.oldest
        if oldest >= length:
            raise InputError(f"{term} looks past a window of {length} samples; the last bound is {length - 1}")
        sign = 1.0 if term.above else -1.0
        rows.append((column_of(term.signal, signals), newest, oldest, term.once, sign, term.threshold))
    return np.array(rows, TERM_LAYOUT)


@kernel
def table_robustness(terms: np.ndarray, series: Floats, ends: Ints) -> Floats:
    """`terms` is a `term_table`."""
    result = np.empty((len(terms), len(ends)))
    for window, end in enumerate(ends):
        for index, term in enumerate(terms):
            column, sign = term["column"], term["sign"]
            reached = sign * series[end - term["newest"], column]
            for lag in range(term["newest"] + 1, term["oldest"] + 1):
                value = sign * series[end - lag, column]
                reached = max(reached, value) if term["once"] else min(reached, value)
            result[index, window] = reached - sign * term["threshold"]
    return result


def term_robustness(terms: Sequence[Term], signals: Sequence[Signal], windows: Windows) -> Floats:
    """Each term's signed distance to its threshold, of shape (term, window)."""
    return table_robustness(term_table(terms, signals, windows.length), windows.series, windows.ends)
