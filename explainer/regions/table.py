"""A table of inputs and goals, cut into ranked regions, and the rules that tell regions apart."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stlwatch.errors import InputError
from stlwatch.explainer.regions.ranges import Column, Range, decision_list
from stlwatch.explainer.regions.tree import Space, Tree, least_to_split
from stlwatch.signals import Floats, Ints

MAXIMISE, MINIMISE = 1, -1
Goals = dict[str, float | None]
"""Mean of each goal; None where no row has a value."""


@dataclass(frozen=True, slots=True)
class Table:
    inputs: tuple[Column, ...]
    goals: tuple[Column, ...]
    directions: tuple[int, ...]
    """MAXIMISE or MINIMISE, per goal."""
    classes: tuple[Column, ...] = ()
    """Outcomes with no better or worse: they shape the regions, and rank nothing."""

    def __post_init__(self) -> None:
        if not self.goals:
            raise InputError("no column is a goal; name some to maximise or minimise, or mark them > or <")
        if not self.inputs:
            raise InputError("every column is a goal or skipped, so there is nothing to make rules from")
        for goal in self.goals:
            if np.isnan(goal.values).all():
                raise InputError(f'the goal "{goal.name}" has no values')

    def __len__(self) -> int:
        return len(self.goals[0].values)

    def mean_goals(self, rows: Ints) -> Goals:
        known = {goal.name: (values := goal.values[rows])[~np.isnan(values)] for goal in self.goals}
        return {name: float(values.mean()) if len(values) else None for name, values in known.items()}


def domination(ours: Floats, theirs: Floats, directions: Floats) -> Floats:
    """Zitzler's continuous domination, on goals scaled to 0..1. Ours is better if this beats its reverse."""
    return np.exp(directions * (ours - theirs) / len(directions)).mean(axis=-1)


@dataclass(frozen=True, slots=True)
class Leaf:
    id: int
    members: Ints
    goals: Goals
    rank: float
    """The share of the other leaves that it beats."""


@dataclass(frozen=True, slots=True)
class Rule:
    """An entry of a decision list, described on all the table's rows that reach and match it."""

    condition: Range
    rows: int
    goals: Goals
    wanted_share: float
    unwanted_share: float


@dataclass(frozen=True, slots=True)
class DecisionList:
    rules: list[Rule]
    other_rows: int
    other_goals: Goals


class Scale:
    """Brings numeric columns to 0..1 by their least and greatest values; symbols stay codes."""

    def __init__(self, columns: Sequence[Column]) -> None:
        raw = np.column_stack([column.values for column in columns])
        symbols = np.array([column.symbols is not None for column in columns])
        least, most = (np.array([extreme.reduce(c.values) for c in columns]) for extreme in (np.fmin, np.fmax))
        self._least = np.where(symbols, 0.0, least)
        self._span = np.where(symbols | ~(most > least), 1.0, most - least)
        self.rows = self(raw)
        self.means = np.nansum(self.rows, axis=0) / np.maximum(1, (~np.isnan(raw)).sum(axis=0))
        self.space = Space(symbols, self.means)

    def __call__(self, raw: Floats) -> Floats:
        return (raw - self._least) / self._span


class Clustering:
    """A table's tree, grown on some of its columns, with the leaves ranked by their goals."""

    def __init__(self, table: Table, columns: Sequence[Column], seed: int) -> None:
        self.table, self.scale = table, Scale(columns)
        rng = np.random.default_rng(seed)
        self.tree, reached = Tree.seed(len(columns)).grown(
            0, self.scale.space, self.scale.rows, least_to_split(len(table)), rng
        )
        order = reached.argsort(kind="stable")
        members = np.split(order, reached[order].searchsorted(self.tree.leaves[1:]))
        goals = [table.mean_goals(rows) for rows in members]
        by_goal = Scale(table.goals)
        scaled = by_goal(np.array([list(means.values()) for means in goals], float))
        scaled = np.where(np.isnan(scaled), by_goal.means, scaled)
        strength = domination(scaled[:, None], scaled[None], np.array(table.directions, float))
        self._beats = strength > strength.T
        self._lead = (strength - strength.T).sum(axis=1)
        ranks = self._beats.sum(axis=1) / max(1, len(members) - 1)
        self.leaves = list(map(Leaf, self.tree.leaves.tolist(), members, goals, ranks.tolist()))

    @cached_property
    def _worst_to_best(self) -> Ints:
        return np.lexsort((self._lead, self._beats.sum(axis=1)))

    @property
    def best(self) -> Leaf:
        return self.leaves[self._worst_to_best[-1]]

    @property
    def worst(self) -> Leaf:
        return self.leaves[self._worst_to_best[0]]

    def beats(self, one: Leaf, other: Leaf) -> bool:
        return bool(self._beats[tuple(self.tree.leaves.searchsorted([one.id, other.id]))])

    def others(self, leaf: Leaf) -> Ints:
        return np.delete(np.arange(len(self.table)), leaf.members)


def contrast_rows(table: Table, wanted: Ints, unwanted: Ints) -> DecisionList:
    values = {column.name: column.values for column in table.inputs}
    left = np.ones(len(table), bool)
    rules = []
    for condition in decision_list(table.inputs, wanted, unwanted) if len(unwanted) else []:
        matched = left & condition.matches(values[condition.column])
        left &= ~matched
        shares = (float(matched[rows].mean()) for rows in (wanted, unwanted))
        rules.append(Rule(condition, int(matched.sum()), table.mean_goals(np.flatnonzero(matched)), *shares))
    return DecisionList(rules, int(left.sum()), table.mean_goals(np.flatnonzero(left)))
