"""Ranges of one column that hold many wanted rows and few unwanted ones, and lists of such ranges."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from stlwatch.signals import Bools, Floats, Ints, number_text

LEAST_SCORE = 0.05
MAX_BINS = 16
MAX_RULES = 4
LEAST_WANTED_LEFT = 10


@dataclass(frozen=True, slots=True)
class Column:
    name: str
    values: Floats
    """NaN is missing. For a symbolic column, positions in `symbols`."""
    symbols: tuple[str, ...] | None = None


@dataclass(frozen=True, slots=True)
class Range:
    """The values above `low`, up to and including `high`. A missing value is in no range."""

    column: str
    low: float
    high: float
    symbol: str | None = None

    def __str__(self) -> str:
        if self.symbol is not None:
            return f"{self.column} = {self.symbol}"
        low, high = number_text(self.low), number_text(self.high)
        if math.isinf(self.low):
            return f"{self.column} is any number" if math.isinf(self.high) else f"{self.column} <= {high}"
        return f"{self.column} > {low}" if math.isinf(self.high) else f"{low} < {self.column} <= {high}"

    def matches(self, values: Floats) -> Bools:
        return (values > self.low) & (values <= self.high)


def range_score(wanted_share: Floats, unwanted_share: Floats) -> Floats:
    """b² / (b + r) where b > r and that is over 0.05, else 0."""
    return np.where(wanted_share > unwanted_share, _support(wanted_share, unwanted_share), 0.0)


def _support(wanted_share: Floats, unwanted_share: Floats) -> Floats:
    score = wanted_share**2 / (wanted_share + unwanted_share + 1e-32)
    return np.where(score > LEAST_SCORE, score, 0.0)


def _edges(known: Floats, bin_count: int) -> Floats:
    """Upper ends of bins of about equal size. Equal values share a bin, and both extremes are open."""
    ordered = np.sort(known)
    inner = np.unique(ordered[np.arange(1, bin_count) * len(ordered) // bin_count - 1]) if len(known) else known
    return np.concatenate([[-np.inf], inner[inner < ordered[-1:]], [np.inf]])


def _shares_up_to(edges: Floats, values: Floats) -> Floats:
    return np.sort(values).searchsorted(edges, side="right") / max(1, len(values))


def _symbol_ranges(column: Column, wanted: Floats, unwanted: Floats) -> tuple[Floats, Floats]:
    edges = np.arange(-1.0, len(column.symbols or ()))
    return edges, range_score(np.diff(_shares_up_to(edges, wanted)), np.diff(_shares_up_to(edges, unwanted)))


def best_range(column: Column, wanted: Ints, unwanted: Ints, one_sided: bool = False) -> tuple[Range, float]:
    """The best symbol, or the best run of adjacent bins, with its score."""
    ours, theirs = column.values[wanted], column.values[unwanted]
    if column.symbols:
        _, scores = _symbol_ranges(column, ours, theirs)
        code = int(scores.argmax())
        return Range(column.name, code - 1, code, column.symbols[code]), float(scores[code])
    both = np.concatenate([ours, theirs])
    known, wanted_known = both[~np.isnan(both)], ours[~np.isnan(ours)]
    bin_count = min(MAX_BINS, max(2, math.isqrt(len(known))))
    # A small wanted group can sit within one bin of all the rows, so it gets edges of its own.
    edges = np.union1d(_edges(known, bin_count), _own_edges(wanted_known, known))
    b, r = _shares_up_to(edges, ours), _shares_up_to(edges, theirs)
    scores = np.triu(range_score(b - b[:, None], r - r[:, None]), 1)
    if one_sided:
        scores[1:, :-1] = 0
    # Of equal runs, one with an open end is the simpler rule.
    low, high = np.unravel_index(scores[:, ::-1].argmax(), scores.shape)
    return Range(column.name, float(edges[low]), float(edges[-1 - high])), float(scores[low, -1 - high])


def _own_edges(wanted: Floats, known: Floats) -> Floats:
    if not len(wanted):
        return wanted
    below, top = known[known < wanted.min()], wanted.max()
    return np.array([below.max(initial=-np.inf), top if top < known.max() else np.inf])


def merged_ranges(column: Column, wanted: Ints, unwanted: Ints) -> list[tuple[Range, float]]:
    """A readable summary of a column: neighbouring bins merge where telling them apart gains nothing."""
    ours, theirs = column.values[wanted], column.values[unwanted]
    if column.symbols:
        _, scores = _symbol_ranges(column, ours, theirs)
        return [
            (Range(column.name, code - 1, code, name), float(scores[code])) for code, name in enumerate(column.symbols)
        ]
    known = np.concatenate([ours, theirs])
    known = known[~np.isnan(known)]
    edges = _edges(known, max(1, math.isqrt(len(known))))
    b, r = _shares_up_to(edges, ours), _shares_up_to(edges, theirs)
    # Without "b > r", which would let chance keep two like bins apart.
    table = _support(b - b[:, None], r - r[:, None])
    kept, merged_any = list(range(len(edges))), True
    while merged_any:
        merged_any, at = False, 1
        while at < len(kept) - 1:
            low, middle, high = kept[at - 1 : at + 2]
            left, right = table[low, middle], table[middle, high]
            if abs(left - right) < LEAST_SCORE or table[low, high] >= max(left, right):
                del kept[at]
                merged_any = True
            at += 1
    return [
        (
            Range(column.name, float(edges[low]), float(edges[high])),
            float(range_score(b[high] - b[low], r[high] - r[low])),
        )
        for low, high in pairwise(kept)
    ]


def ranked_ranges(columns: Sequence[Column], wanted: Ints, unwanted: Ints, one_sided: bool = False) -> list[Range]:
    """Each column's best range, if it scores. The best comes first, and ties go to the earlier column."""
    scored = [best_range(column, wanted, unwanted, one_sided) for column in columns]
    return [found for found, score in sorted(scored, key=lambda pair: -round(pair[1], 12)) if score > 0]


def decision_list(columns: Sequence[Column], wanted: Ints, unwanted: Ints) -> list[Range]:
    """Each rule is the best range on the rows that the rules before it leave."""
    values = {column.name: column.values for column in columns}
    rules: list[Range] = []
    while len(rules) < MAX_RULES and (ranked := ranked_ranges(columns, wanted, unwanted)):
        rules.append(rule := ranked[0])
        wanted, unwanted = (rows[~rule.matches(values[rule.column][rows])] for rows in (wanted, unwanted))
        if len(wanted) < LEAST_WANTED_LEFT or not len(unwanted):
            break
    return rules
