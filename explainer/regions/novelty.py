"""Is this window like any seen before? Regions of known windows, and the distance to the nearest."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from stlwatch.explainer.regions.features import LOGGED, STATISTICS, STILLNESS, window_features
from stlwatch.explainer.regions.tree import LEAF, Space, Tree, least_to_split
from stlwatch.jit import kernel
from stlwatch.signals import Bools, Floats, Ints

Singles = NDArray[np.float32]
NOVELTY_RATE = 0.01
LEAST_HELD_OUT = math.ceil(2 / NOVELTY_RATE) - 1
ROWS_PER_LEAF = 512
LEAST_DEVIATION = 0.02
MAX_LEAVES = 1024
FARTHEST = 1e12
"""Keeps squared features within float32."""


@dataclass(frozen=True, slots=True)
class Novelty:
    region: int
    novel: bool | None
    """None while the regions are uncalibrated."""
    distances: tuple[float, float]
    """To the nearest known window: plain, and in the region's own deviations."""
    limits: tuple[float, float] | None
    nearest: list[list[float]]
    """That window, as (time, signal)."""
    differences: list[tuple[int, str, float]]
    """The three features farthest from it: signal, statistic, and the gap in deviations."""


@dataclass(frozen=True)
class Regions:
    tree: Tree
    stillness: Floats
    centre: Floats
    span: Floats
    least_to_split: float
    known: Singles
    """The windows kept, sorted by leaf."""
    rows: Singles
    """Their features, scaled."""
    starts: Ints
    """Node i keeps `known[starts[i]:starts[i + 1]]`."""
    deviations: Singles
    limits: Floats
    """A window is novel past either. Infinite while uncalibrated."""

    @classmethod
    def learn(cls, windows: Floats, held_out: Floats, rng: np.random.Generator) -> "Regions":
        spread = windows.std(axis=(0, 1))
        stillness = STILLNESS * np.where(spread > 0, spread, 1.0)
        low, centre, high = np.quantile(_logged_features(windows, stillness), [0.05, 0.5, 0.95], axis=0)
        width = len(centre)
        bare = cls(
            tree=Tree.seed(width),
            stillness=stillness,
            centre=centre,
            span=np.where(high - low > 1e-9 * np.abs(centre), high - low, 1.0),
            least_to_split=least_to_split(len(windows)),
            known=np.empty((0, *windows.shape[1:]), np.float32),
            rows=np.empty((0, width), np.float32),
            starts=np.zeros(2, np.int64),
            deviations=np.ones((1, width), np.float32),
            limits=np.full(2, np.inf),
        )
        return bare.regrown(windows, np.zeros(len(windows), np.int64), rng).calibrated(held_out)

    @property
    def is_calibrated(self) -> bool:
        return bool(np.isfinite(self.limits).all())

    def features(self, windows: Floats) -> Singles:
        features = _logged_features(windows, self.stillness)
        features -= self.centre
        features *= 1 / self.span
        return np.maximum(np.minimum(features, FARTHEST, out=features), -FARTHEST, out=features).astype(np.float32)

    def calibrated(self, held_out: Floats) -> "Regions":
        """With limits that a share NOVELTY_RATE of windows like `held_out` would pass."""
        if len(held_out) < LEAST_HELD_OUT:
            return replace(self, limits=np.full(2, np.inf))
        _, distances, _ = self._nearest(self.features(held_out), np.full(2, -1.0))
        rank = math.ceil((len(held_out) + 1) * (1 - NOVELTY_RATE / 2))
        return replace(self, limits=np.sort(distances, axis=0)[min(rank, len(held_out)) - 1])

    def screen(self, windows: Floats) -> tuple[Ints, Bools]:
        """Each window's leaf, and whether it is novel."""
        leaves, distances, _ = self._nearest(self.features(windows), self.limits)
        return leaves, (distances[:, 0] > self.limits[0]) | (distances[:, 1] > self.limits[1])

    def judge(self, window: Floats) -> Novelty:
        features = self.features(window[None])
        (leaf,), (distances,), (nearest,) = self._nearest(features, np.full(2, -1.0))
        gaps = (features[0] - self.rows[nearest]) / self.deviations[leaf]
        farthest = np.argsort(-np.abs(gaps))[:3].tolist()
        return Novelty(
            region=int(leaf),
            novel=bool((distances > self.limits).any()) if self.is_calibrated else None,
            distances=(float(distances[0]), float(distances[1])),
            limits=(float(self.limits[0]), float(self.limits[1])) if self.is_calibrated else None,
            nearest=self.known[nearest].astype(str).astype(float).tolist(),
            differences=[(at // len(STATISTICS), STATISTICS[at % len(STATISTICS)], float(gaps[at])) for at in farthest],
        )

    def regrown(self, windows: Floats, leaves: Ints, rng: np.random.Generator) -> "Regions":
        """Each leaf named grows a subtree from what it keeps and its new windows. No other node changes."""
        known = np.concatenate([self.known, windows.astype(np.float32)])
        rows = np.concatenate([self.rows, self.features(windows)])
        region_of = np.concatenate([np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts)), leaves])
        tree, kept, deviations = self.tree, np.ones(len(rows), bool), dict(enumerate(self.deviations))
        for leaf in np.unique(leaves).tolist():
            members = np.flatnonzero(region_of == leaf)
            larger, reached = tree.grown(leaf, Space(), rows[members].astype(float), self.least_to_split, rng)
            if len(larger.leaves) <= MAX_LEAVES:
                tree, region_of[members] = larger, reached
            for region in np.unique(region_of[members]).tolist():
                own = rng.permutation(members[region_of[members] == region])
                kept[own[ROWS_PER_LEAF:]] = False
                deviations[region] = np.maximum(LEAST_DEVIATION, rows[own].std(axis=0, dtype=float))
        order = np.flatnonzero(kept)[region_of[kept].argsort(kind="stable")]
        nodes = range(len(tree.cuts))
        return replace(
            self,
            tree=tree,
            known=known[order],
            rows=rows[order],
            starts=region_of[order].searchsorted(np.arange(len(nodes) + 1)),
            deviations=np.array([deviations.get(node, self.deviations[0]) for node in nodes], np.float32),
        )

    @cached_property
    def _tables(self) -> tuple[Ints, Floats, Floats, Singles, Ints, Singles]:
        tree, directions = self.tree, self.tree.poles[:, 1] - self.tree.poles[:, 0]
        tables = (tree.children, directions, tree.cuts, self.rows, self.starts, self.deviations**-2)
        # An array that was read from a file may be read-only, for which the kernel would be compiled again.
        return tuple(np.require(table, requirements=["C", "W"]) for table in tables)  # type: ignore[return-value]

    def _nearest(self, features: Singles, enough: Floats) -> tuple[Ints, Floats, Ints]:
        """Each window's leaf, both distances and the nearest row. A scan stops once both are within `enough`."""
        leaves, distances, nearest = (
            np.empty(len(features), int),
            np.empty((len(features), 2)),
            np.zeros(len(features), int),
        )
        _find_nearest(features, *self._tables, enough[0], enough[1], leaves, distances, nearest)
        return leaves, distances, nearest


def _logged_features(windows: Floats, stillness: Floats) -> Floats:
    features = window_features(windows)
    features[:, :, -len(LOGGED) :] = np.log(features[:, :, -len(LOGGED) :] + stillness[:, None])
    return features.reshape(len(windows), len(stillness) * len(STATISTICS))


@kernel(nogil=True, _nrt=False, fastmath={"reassoc", "contract"})
def _find_nearest(
    features: Singles,
    children: Ints,
    directions: Floats,
    cuts: Floats,
    rows: Singles,
    starts: Ints,
    weights: Singles,
    enough_plain: float,
    enough_scaled: float,
    leaves: Ints,
    distances: Floats,
    nearest: Ints,
) -> None:
    for window in range(len(features)):
        node = 0
        while children[node, 0] != LEAF:
            position = 0.0
            for at in range(features.shape[1]):
                position += features[window, at] * directions[node, at]
            node = children[node, 1 if position > cuts[node] else 0]
        least_plain = least_scaled = np.inf
        for row in range(starts[node], starts[node + 1]):
            plain = scaled = np.float32(0)
            for at in range(features.shape[1]):
                gap = features[window, at] - rows[np.uint64(row), at]
                plain += gap * gap
                scaled += gap * gap * weights[np.uint64(node), at]
            if scaled < least_scaled:
                nearest[window] = row
            least_plain, least_scaled = min(least_plain, float(plain)), min(least_scaled, float(scaled))
            if np.sqrt(least_plain) <= enough_plain and np.sqrt(least_scaled) <= enough_scaled:
                break
        leaves[window], distances[window, 0], distances[window, 1] = node, np.sqrt(least_plain), np.sqrt(least_scaled)
