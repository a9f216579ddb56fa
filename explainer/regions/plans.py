"""For one row: what to change to do better, what to watch lest it get worse, and where it is safe.

All three are associations in the table, not causes.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stlwatch.errors import InputError
from stlwatch.explainer.regions.ranges import Column, Range, decision_list, ranked_ranges
from stlwatch.explainer.regions.table import Clustering, Goals, Leaf, Table
from stlwatch.signals import Floats

Cell = float | str | None
Row = int | Mapping[str, Cell]
"""A position in the table, or inputs by name; those left out are missing."""


@dataclass(frozen=True, slots=True)
class Change:
    condition: Range
    current: Cell
    proposed: Cell
    """The nearest value in the better region that meets the condition."""
    expected: Goals
    """The change in each goal: the supporting rows' mean, less that of the row's own region."""
    support: int
    """Rows of the two regions that meet the condition."""


@dataclass(frozen=True, slots=True)
class Hazard:
    condition: Range
    met: bool
    distance: float | None
    """From the row's value to the condition's edge: 0 once it is met, None for a symbol or a missing value."""


SafeRange = list[tuple[float, float]] | list[str]
"""Stretches of a number, ends included; or symbols."""


class Adviser:
    def __init__(self, table: Table, seed: int) -> None:
        self.table, self.regions = table, Clustering(table, table.inputs, seed)

    def plan(self, row: Row, changeable: Collection[str] | None = None, to_best: bool = False) -> list[Change]:
        """The first change is the plan, and the rest are alternatives. Empty means no plan."""
        values = self._values(row)
        own = self._leaf_of(values)
        columns = [self._column(name) for name in changeable] if changeable is not None else self.table.inputs
        for target in self._neighbours(own, better=True, extreme=to_best):
            # A decision list alone can end with rules that the row meets already.
            listed = decision_list(columns, target.members, own.members)
            for conditions in (listed, ranked_ranges(columns, target.members, own.members)):
                changes = [
                    self._change(condition, values[condition.column], own, target)
                    for condition in conditions
                    if not condition.matches(np.array(values[condition.column]))
                ]
                if changes:
                    return changes
        return []

    def watch(self, row: Row, to_worst: bool = False) -> list[Hazard]:
        values = self._values(row)
        own = self._leaf_of(values)
        hazards = []
        for target in self._neighbours(own, better=False, extreme=to_worst)[:1]:
            for condition in decision_list(self.table.inputs, target.members, own.members):
                value = values[condition.column]
                measurable = condition.symbol is None and not np.isnan(value)
                distance = max(0.0, condition.low - value, value - condition.high)
                hazards.append(
                    Hazard(condition, bool(condition.matches(np.array(value))), distance if measurable else None)
                )
        return hazards

    def safe_ranges(self, row: Row, to_worst: bool = False) -> dict[str, SafeRange]:
        """Per input, the span of the row's region, less the ranges to watch."""
        own, hazards = self._leaf_of(self._values(row)), self.watch(row, to_worst)
        safe: dict[str, SafeRange] = {}
        for column in self.table.inputs:
            seen = np.unique(column.values[own.members])
            seen = seen[~np.isnan(seen)]
            watched = [hazard.condition for hazard in hazards if hazard.condition.column == column.name]
            for condition in watched:
                seen = seen[~condition.matches(seen)]
            if column.symbols is not None:
                safe[column.name] = [column.symbols[int(code)] for code in seen]
            else:
                stretches = np.split(seen, np.sort(seen.searchsorted([c.high for c in watched], side="right")))
                safe[column.name] = [(float(part[0]), float(part[-1])) for part in stretches if len(part)]
        return safe

    def _column(self, name: str) -> Column:
        for column in self.table.inputs:
            if column.name.casefold() == name.strip().casefold():
                return column
        raise InputError(f'no input is named "{name}"; there are {", ".join(c.name for c in self.table.inputs)}')

    def _values(self, row: Row) -> dict[str, float]:
        if not isinstance(row, Mapping):
            if not 0 <= row < len(self.table):
                raise InputError(f"no such row; the table has {len(self.table):,}")
            return {column.name: float(column.values[row]) for column in self.table.inputs}
        given = {(column := self._column(name)).name: _encoded(column, cell) for name, cell in row.items()}
        return {column.name: given.get(column.name, np.nan) for column in self.table.inputs}

    def _leaf_of(self, values: dict[str, float]) -> Leaf:
        scale = self.regions.scale
        reached = self.regions.tree.route(scale.space, scale(np.array([list(values.values())])))[0]
        return next(leaf for leaf in self.regions.leaves if leaf.id == reached)

    @cached_property
    def _centres(self) -> dict[int, Floats]:
        """Each leaf's most central row, among a few: symbols have no mean."""
        scale, centres = self.regions.scale, {}
        for leaf in self.regions.leaves:
            rows = scale.rows[leaf.members[:: -(-len(leaf.members) // 32)]]
            centres[leaf.id] = rows[np.argmin([scale.space.squared_distance(rows, row).sum() for row in rows])]
        return centres

    def _neighbours(self, own: Leaf, better: bool, extreme: bool) -> list[Leaf]:
        """The leaves that beat `own`, or that it beats, nearest first."""
        regions = self.regions
        candidates = [regions.best if better else regions.worst] if extreme else regions.leaves
        leaves = [leaf for leaf in candidates if (regions.beats(leaf, own) if better else regions.beats(own, leaf))]
        distance = regions.scale.space.squared_distance
        return sorted(leaves, key=lambda leaf: distance(self._centres[leaf.id][None], self._centres[own.id])[0])

    def _change(self, condition: Range, value: float, own: Leaf, target: Leaf) -> Change:
        column = self._column(condition.column)
        options = (theirs := column.values[target.members])[condition.matches(theirs)]
        proposed = np.median(options) if np.isnan(value) else options[np.abs(options - value).argmin()]
        both = np.concatenate([target.members, own.members])
        support = both[condition.matches(column.values[both])]
        expected = {
            name: None if after is None or (before := own.goals[name]) is None else after - before
            for name, after in self.table.mean_goals(support).items()
        }
        return Change(condition, _decoded(column, value), _decoded(column, proposed), expected, len(support))


def _encoded(column: Column, cell: Cell) -> float:
    if cell is None or cell == "?":
        return np.nan
    if column.symbols is not None:
        names = [symbol.casefold() for symbol in column.symbols]
        text = cell.strip().casefold() if isinstance(cell, str) else f"{cell:g}"
        return float(names.index(text)) if text in names else float(len(names))
    try:
        return float(cell)
    except ValueError:
        raise InputError(f'{column.name} must be a number, not "{cell}"') from None


def _decoded(column: Column, value: float) -> Cell:
    if np.isnan(value) or (column.symbols is not None and value >= len(column.symbols)):
        return None
    return float(value) if column.symbols is None else column.symbols[int(value)]
