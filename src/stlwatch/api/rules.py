"""BnBAD on a table."""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal

from stlwatch.errors import InputError
from stlwatch.explainer.regions.plans import Adviser, Change, Hazard, Row, SafeRange
from stlwatch.explainer.regions.ranges import Range, merged_ranges
from stlwatch.explainer.regions.table import Clustering, DecisionList, Goals, Leaf, Table, contrast_rows
from stlwatch.explainer.regions.tree import LEAF
from stlwatch.monitor.inputs.tables import read_table

ClusterOn = Literal["goals", "inputs"]


class Rules:
    """A table's regions, ranked by its goals, and what tells the best and the worst from the others."""

    def __init__(self, table: Table, cluster_on: ClusterOn = "goals", seed: int = 0) -> None:
        if cluster_on not in ("goals", "inputs") or seed < 0:
            raise InputError('cluster on "goals" or "inputs", with a seed of 0 or more')
        self.table, self._seed = table, seed
        by_goals = cluster_on == "goals"
        self._regions = Clustering(table, table.goals + table.classes, seed) if by_goals else self._adviser.regions
        self.leaves: list[Leaf] = self._regions.leaves
        self.best_leaf, self.worst_leaf = self._regions.best, self._regions.worst

    @cached_property
    def best(self) -> DecisionList:
        """The best leaf against all other rows."""
        return contrast_rows(self.table, self.best_leaf.members, self._regions.others(self.best_leaf))

    @cached_property
    def worst(self) -> DecisionList:
        """The worst leaf against the best."""
        return contrast_rows(self.table, self.worst_leaf.members, self.best_leaf.members)

    def ranges(self) -> dict[str, list[tuple[Range, float]]]:
        """Each input cut into a few ranges, scored by how well they pick out the best leaf."""
        best, rest = self.best_leaf.members, self._regions.others(self.best_leaf)
        return {column.name: merged_ranges(column, best, rest) for column in self.table.inputs}

    def plan(self, row: Row, changeable: Collection[str] | None = None, to_best: bool = False) -> list[Change]:
        """What to change to reach the nearest better region. Later changes are alternatives; none is no plan."""
        return self._adviser.plan(row, changeable, to_best)

    def watch(self, row: Row, to_worst: bool = False) -> list[Hazard]:
        """The conditions that mark the nearest worse region."""
        return self._adviser.watch(row, to_worst)

    def safe_ranges(self, row: Row, to_worst: bool = False) -> dict[str, SafeRange]:
        return self._adviser.safe_ranges(row, to_worst)

    def tree(self) -> str:
        return "\n".join(self._lines(0, 0, {leaf.id: leaf for leaf in self.leaves}))

    @cached_property
    def _adviser(self) -> Adviser:
        return Adviser(self.table, self._seed)

    def _lines(self, node: int, depth: int, leaves: dict[int, Leaf]) -> Iterator[str]:
        if self._regions.tree.children[node, 0] == LEAF:
            leaf = leaves[node]
            note = "  <- best" if leaf is self.best_leaf else "  <- worst" if leaf is self.worst_leaf else ""
            yield f"{'|  ' * depth}{len(leaf.members)} rows: {goals_text(leaf.goals)}; rank {leaf.rank:.0%}{note}"
            return
        yield f"{'|  ' * depth}{self._size(node, leaves)} rows"
        for child in self._regions.tree.children[node].tolist():
            yield from self._lines(child, depth + 1, leaves)

    def _size(self, node: int, leaves: dict[int, Leaf]) -> int:
        if node in leaves:
            return len(leaves[node].members)
        return sum(self._size(child, leaves) for child in self._regions.tree.children[node].tolist())


def goals_text(goals: Goals, sign: str = "") -> str:
    return ", ".join(
        f"{name} {'?' if mean is None else format(float(f'{mean:.4g}'), sign + 'g')}" for name, mean in goals.items()
    )


def rules(
    path: str | Path,
    maximise: Sequence[str] = (),
    minimise: Sequence[str] = (),
    skip: Sequence[str] = (),
    cluster_on: ClusterOn = "goals",
    seed: int = 0,
) -> Rules:
    """From a CSV file whose goals are marked in its header (> or <) or named here."""
    named = ([names] if isinstance(names, str) else names for names in (maximise, minimise, skip))
    return Rules(read_table(Path(path), *named), cluster_on, seed)
