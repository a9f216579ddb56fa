"""The region tree: rows are halved again and again, along the line between two far-apart rows."""

from dataclasses import dataclass, replace

import numpy as np

from stlwatch.signals import Bools, Floats, Ints

LEAF = -1
POLE_CANDIDATES = 256
POLE_RANK = 0.9
"""Far, but not an outlier."""


@dataclass(frozen=True, slots=True)
class Space:
    """How rows are compared. Numbers come scaled; symbols are codes; NaN is missing."""

    symbols: Bools | None = None
    means: Floats | None = None
    """Both None for rows that are complete and all numbers."""

    def squared_distance(self, rows: Floats, pole: Floats) -> Floats:
        gaps = rows - pole
        if self.symbols is not None and self.means is not None:
            gaps[:, self.symbols] = gaps[:, self.symbols] != 0
            row, column = np.divmod(np.flatnonzero(np.isnan(gaps)), gaps.shape[1])
            # A missing number is taken to be at the far end from the one that is known.
            known = np.fmax(rows[row, column], pole[column])
            gaps[row, column] = np.nan_to_num(np.where(known > self.means[column], known, 1 - known), nan=1.0)
        return np.einsum("ij,ij->i", gaps, gaps)

    def position(self, rows: Floats, poles: Floats) -> Floats:
        """Rises from the first pole to the second."""
        if self.symbols is None:
            return rows @ (poles[1] - poles[0])
        return self.squared_distance(rows, poles[0]) - self.squared_distance(rows, poles[1])


@dataclass(frozen=True, slots=True)
class Tree:
    """Node 0 is the root. A node's number is its id, which growing other nodes never changes."""

    children: Ints
    """Of shape (node, 2); LEAF where there are none."""
    poles: Floats
    cuts: Floats

    @classmethod
    def seed(cls, width: int) -> "Tree":
        return cls(np.full((1, 2), LEAF), np.zeros((1, 2, width)), np.zeros(1))

    @property
    def leaves(self) -> Ints:
        return np.flatnonzero(self.children[:, 0] == LEAF)

    def route(self, space: Space, rows: Floats) -> Ints:
        """The leaf that each row reaches."""
        reached = np.zeros(len(rows), np.int64)
        pending = [(0, np.arange(len(rows)))]
        while pending:
            node, members = pending.pop()
            reached[members] = node
            if self.children[node, 0] != LEAF and len(members):
                beyond = space.position(rows[members], self.poles[node]) > self.cuts[node]
                pending += zip(self.children[node], (members[~beyond], members[beyond]), strict=True)
        return reached

    def grown(
        self, node: int, space: Space, rows: Floats, least: float, rng: np.random.Generator
    ) -> tuple["Tree", Ints]:
        """A tree in which leaf `node` is split until its leaves hold under `least` of `rows`, and each row's leaf."""
        children, poles, cuts = self.children.tolist(), list(self.poles), self.cuts.tolist()
        reached = np.full(len(rows), node)
        pending = [(node, np.arange(len(rows)))]
        while pending:
            node, members = pending.pop(0)
            reached[members] = node
            if len(members) < max(2, least):
                continue
            own = rows.take(members, axis=0)
            pair = _far_apart(space, own, rng)
            positions = space.position(own, pair)
            if (cut := _median_cut(positions)) is None:
                continue
            children[node], poles[node], cuts[node] = [len(cuts), len(cuts) + 1], pair, cut
            pending += [(len(cuts), members[positions <= cut]), (len(cuts) + 1, members[positions > cut])]
            children += [[LEAF, LEAF], [LEAF, LEAF]]
            poles += [np.zeros_like(pair)] * 2
            cuts += [0.0, 0.0]
        return replace(self, children=np.array(children), poles=np.array(poles), cuts=np.array(cuts)), reached


def least_to_split(row_count: int) -> float:
    return 2 * row_count**0.5


def _far_apart(space: Space, rows: Floats, rng: np.random.Generator) -> Floats:
    candidates = rows[rng.choice(len(rows), min(len(rows), POLE_CANDIDATES), replace=False)]
    poles = [candidates[0]]
    for _ in range(2):
        distances = space.squared_distance(candidates, poles[-1])
        order = distances.argsort(kind="stable")
        far = order[int(POLE_RANK * len(order))]
        # Where nearly all rows are equal, only the farthest can tell the rest apart.
        poles.append(candidates[far if distances[far] > 0 else order[-1]])
    return np.array(poles[1:])


def _median_cut(positions: Floats) -> float | None:
    """Between two different positions, as near the middle as ties allow. None if all are equal."""
    ordered = np.sort(positions)
    gaps = np.flatnonzero(np.diff(ordered) > 1e-9 * (1 + np.abs(ordered[1:])))
    if not len(gaps):
        return None
    below = gaps[np.abs(gaps + 1 - len(ordered) / 2).argmin()]
    return float((ordered[below] + ordered[below + 1]) / 2)
